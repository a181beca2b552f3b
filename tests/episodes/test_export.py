from unittest.mock import create_autospec

import huggingface_hub
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from evorl.episodes.dataset import Dataset
from evorl.spec.control import Event
from evorl.spec.errors import EvorlError
from tests.episodes.takes import brightness, contents, corrected_take, record, stock_reader

FIRST_TICK = 1  # of each take, on the bench


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    """A success, a discard, a failure, and a relabelled success with cuts."""
    root = tmp_path_factory.mktemp("days") / "day1"
    for number, event in enumerate((Event.SUCCESS, Event.DISCARD, Event.FAILURE, Event.FAILURE)):
        dataset = record(corrected_take(event), root, id=str(number))
    dataset.label(
        3, outcome="success", instruction="Reworded", trim=(3, 50), excluded=[(26, 29)], round=2
    )
    return dataset


@pytest.mark.parametrize(
    ("words", "parts"),
    [
        ("", [(0, 0, 54), (2, 0, 54), (3, 3, 26), (3, 29, 50)]),
        ("--only successes --round 2", [(3, 3, 26), (3, 29, 50)]),
        ("--only corrections", [(0, 25, 34), (3, 25, 26), (3, 29, 34)]),
        ("--outcome failure --episode 0-2", [(2, 0, 54)]),
        ("--only selected --scores {2}", [(0, 5, 6), (3, 21, 26), (3, 29, 31)]),
    ],
)
def test_stock_lerobot_reads_exactly_the_subsets_frames(cli, dataset, tmp_path, words, parts):
    scored = [
        ("day1", 0, 5),
        ("day1", 1, 7),
        ("day2", 0, 9),
        *(("day1", 3, it) for it in range(21, 31)),
    ]
    columns = dict(
        zip(
            ("dataset", "episode_index", "frame_index"),
            zip(*scored, ("day1", 0, 6), strict=True),
            strict=True,
        )
    )
    pq.write_table(
        pa.table(columns | {"selected": [True] * len(scored) + [False]}),
        tmp_path / "scores.parquet",
    )
    before = contents(dataset.layout.root)
    cli(
        f"export {{0}} {{1}} {words}",
        dataset.layout.root,
        tmp_path / "out",
        tmp_path / "scores.parquet",
    )
    theirs, index, actions = stock_reader(tmp_path / "out"), 0, []
    for number, (episode, start, end) in enumerate(parts):
        source = dataset.columns(episode)
        actions.append(source["action"][start:end])
        for frame in range(start, end):
            item, index = theirs[index], index + 1
            assert (item["episode_index"], item["frame_index"], item["task"]) == (
                number,
                frame - start,
                dataset.episode(episode).instruction,
            )
            assert item["action"].tolist() == source["action"][frame].tolist()
            assert item["control_source"] == source["control_source"][frame]
            seen = 255 * item["observation.images.camera_top"].mean().item()
            assert seen == pytest.approx(brightness(FIRST_TICK + frame), abs=3)
    assert len(theirs) == index
    for name, share in (("q01", 0.01), ("q99", 0.99)):
        expected = np.quantile(np.concatenate(actions), share, axis=0)
        assert theirs.meta.stats["action"][name] == pytest.approx(expected, abs=1e-4)
    assert sorted(it.name for it in (tmp_path / "out").iterdir()) == ["data", "meta", "videos"]
    assert contents(dataset.layout.root) == before


def test_an_export_imports_again_with_no_question_but_its_units(cli, dataset, tmp_path):
    cli("export {} {} --episode 0,2", dataset.layout.root, tmp_path / "out")
    cli("import {} {} --units degrees", tmp_path / "out", tmp_path / "back")
    back = Dataset(tmp_path / "back").episodes()
    assert [(it.control, it.outcome) for it in back] == [
        (it.control, it.outcome) for it in dataset.episodes()[:3:2]
    ]


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("{0} {0}", "already exists"),
        ("{0} {0}/in", "inside the dataset"),
        ("{0} {1} --round 7", "No frame"),
        ("{0} {1} --push no", "not a Hub id"),
    ],
)
def test_a_refused_export_writes_nothing(cli, dataset, tmp_path, words, cause):
    before = contents(dataset.layout.root)
    with pytest.raises(EvorlError, match=cause):
        cli(f"export {words}", dataset.layout.root, tmp_path / "out")
    assert (contents(dataset.layout.root), contents(tmp_path)) == (before, {})


def test_it_pushes_only_when_asked_and_privately(cli, dataset, tmp_path, monkeypatch):
    hub = create_autospec(huggingface_hub.HfApi)
    monkeypatch.setattr(huggingface_hub, "HfApi", hub)
    api, command = hub.return_value, "export {} {} --only corrections"
    api.list_repo_files.return_value = [".gitattributes"]
    cli(command, dataset.layout.root, tmp_path / "a")
    hub.assert_not_called()
    api.dataset_info.return_value.private = False
    with pytest.raises(EvorlError, match="lab/day1 is public"):
        cli(command + " --push lab/day1", dataset.layout.root, tmp_path / "b")
    api.upload_folder.assert_not_called()
    api.dataset_info.return_value.private = True
    cli(command + " --push lab/day1", dataset.layout.root, tmp_path / "c")
    assert api.create_repo.call_args.kwargs["private"] is True
    assert api.upload_folder.call_args.kwargs["folder_path"] == tmp_path / "c"
    assert api.create_tag.call_args.kwargs["tag"] == "v3.0"


def test_a_part_whose_ending_is_excluded_is_no_success(cli, tmp_path):
    record(corrected_take(), tmp_path / "day").label(0, excluded=[(25, 54)])
    cli("export {} {}", tmp_path / "day", tmp_path / "out")
    rows = pq.read_table(tmp_path / "out/meta/episodes/chunk-000/file-000.parquet")
    assert rows["episode_success"].to_pylist() == ["unlabelled"]


def test_a_part_that_stops_before_the_ending_is_no_success(cli, dataset, tmp_path):
    cli("export {} {} --episode 3", dataset.layout.root, tmp_path / "out")
    rows = pq.read_table(tmp_path / "out/meta/episodes/chunk-000/file-000.parquet")
    assert rows["episode_success"].to_pylist() == ["unlabelled", "success"]
    assert rows["source_outcome"].to_pylist() == ["success"] * 2
