import shutil
from pathlib import Path

import pytest

from evorl.episodes.claim import claim_dataset
from evorl.episodes.dataset import Dataset
from evorl.episodes.reader import FrameReader
from evorl.episodes.summary import summarise
from evorl.spec.control import Event
from evorl.spec.errors import DatasetError
from tests.episodes.takes import (
    brightness,
    contents,
    corrected_take,
    feed,
    record,
    recorder_for,
    stock_reader,
)
from tests.rigs import card_for, sim_rig


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"fps": 15}, "runs at 15 fps, not 30"),
        ({"size_px": (640, 480)}, "camera_top at 640×480, not 320×240"),
        ({"robot": "so101"}, r"has no joint left_joint_1.pos \(and 11 more\);"),
        ({"cameras": {"side": {"source": "sim"}}}, "extra camera side"),
    ],
)
def test_resuming_with_another_set_up_is_refused_and_changes_no_byte(tmp_path, change, cause):
    claim_dataset(tmp_path, card_for(sim_rig())).close()
    before = contents(tmp_path)
    with pytest.raises(DatasetError, match=cause):
        claim_dataset(tmp_path, card_for(sim_rig(**change)))
    assert contents(tmp_path) == before


def test_two_runs_cannot_record_into_one_dataset(tmp_path):
    card = card_for(sim_rig())
    with claim_dataset(tmp_path, card), pytest.raises(DatasetError, match="Another run"):
        claim_dataset(tmp_path, card)
    claim_dataset(tmp_path, card).close()


def test_a_folder_of_other_things_is_left_alone(tmp_path):
    (tmp_path / "thesis.tex").write_text("mine")
    with pytest.raises(DatasetError, match="not an evorl dataset"):
        claim_dataset(tmp_path, card_for(sim_rig()))
    assert contents(tmp_path) == {tmp_path / "thesis.tex": b"mine"}


@pytest.mark.parametrize(
    ("text", "cause"), [('{"format_version": 2}', "upgrade"), ("{", "damaged")]
)
def test_a_later_or_damaged_card_is_explained(tmp_path, text, cause):
    claim_dataset(tmp_path, card_for(sim_rig())).close()
    Dataset(tmp_path).layout.card.write_text(text)
    with pytest.raises(DatasetError, match=cause):
        Dataset(tmp_path)


def test_the_summary_leaves_discarded_takes_out_of_its_figures(tmp_path):
    for number, event in enumerate((Event.SUCCESS, Event.DISCARD, Event.FAILURE)):
        dataset = record(corrected_take(event), tmp_path, id=str(number))
    assert summarise(dataset).splitlines() == [
        f"Dataset: {tmp_path}",
        "  2 episodes, 108 frames, 0:04 (and 1 discarded)",
        "  intervention: 1 success, 1 failure",
        "  with a policy: 2 takeovers, 17% of frames under human control",
        "  checkpoints: first",
    ]


def test_a_changed_unit_is_named(tmp_path):
    card = card_for(sim_rig())
    units = card.interface.joint_units | {"left_gripper.pos": "percent"}
    claim_dataset(tmp_path, card).close()
    changed = card.model_copy(
        update={"interface": card.interface.model_copy(update={"joint_units": units})}
    )
    with pytest.raises(DatasetError, match=r"left_gripper\.pos in percent, not mm"):
        claim_dataset(tmp_path, changed)


def test_full_chunks_open_from_an_index_that_can_be_lost_and_made_again(cli, tmp_path, monkeypatch):
    for module in ("layout", "dataset", "totals"):
        monkeypatch.setattr(f"evorl.episodes.{module}.EPISODES_PER_CHUNK", 2)
    for number in range(5):
        dataset = record(corrected_take(), tmp_path, id=str(number))
    dataset.label(1, quality=3)
    cards, layout = [dataset.episode(it) for it in range(5)], dataset.layout
    layout.index(0).write_text("[")
    layout.index(2).unlink()
    assert dataset.episodes() == cards
    cli("publish {}", tmp_path)
    layout.episode_card(2).write_text("not read")
    assert dataset.episodes() == cards


def test_a_dataset_of_format_1_opens_whole_and_its_waiting_journal_is_published(cli, tmp_path):
    """It was written by version 0.1.0. Never write it again."""
    shutil.unpack_archive(Path(__file__).with_name("format_1.zip"), tmp_path)
    cli("publish {}", tmp_path)
    dataset = Dataset(tmp_path)
    assert (dataset.card.robot_type, dataset.card.difficulty) == ("bi_piperx", "easy")
    assert [(it.outcome, it.discarded, it.frames, it.corrections) for it in dataset.episodes()] == [
        (outcome, outcome is None, 54, [(25, 34)]) for outcome in ("success", None, "failure")
    ]
    first = dataset.episode(0)
    assert (first.quality, first.usable(), first.subtasks[0].instruction) == (
        4,
        [(2, 10), (12, 50)],
        "reach",
    )
    assert len(dataset.history()) == 2
    frame = FrameReader([dataset])[54 + 54 + 30]
    assert (frame.source, frame.action[:3].tolist()) == (
        "human",
        pytest.approx([12.0, 90.0, -60.0]),
    )
    assert frame.images["camera_top"].mean() == pytest.approx(brightness(31), abs=3)
    assert "No damage" in cli("check {}", tmp_path)
    assert len(stock_reader(tmp_path)) == 3 * 54


def three_takes(root):
    for number in range(3):
        dataset = record(corrected_take(), root, id=str(number))
    return dataset


@pytest.mark.parametrize("name", ["info", "stats"])
@pytest.mark.parametrize("spoil", [Path.unlink, lambda path: path.write_text("")])
def test_lost_totals_are_made_again_as_they_were(cli, tmp_path, name, spoil):
    path = getattr(three_takes(tmp_path).layout, name)
    before = contents(tmp_path)
    spoil(path)
    if name == "info":
        with pytest.raises(DatasetError, match=r"info\.json .* publish` makes it again"):
            record(corrected_take(), tmp_path, id="next")
    cli("publish {}", tmp_path)
    assert contents(tmp_path).items() >= {it for it in before.items() if it[1]}


def test_a_copys_journal_is_neither_dropped_too_soon_nor_published_twice(cli, tmp_path):
    bench = corrected_take()
    feed(recorder_for(bench, tmp_path, id="early"), bench.ticks)
    (journal,) = Dataset(tmp_path).layout.unpublished()
    saved, table = journal.read_bytes(), three_takes(tmp_path).layout.data(3)
    journal.write_bytes(saved)
    table.rename(tmp_path / "on its way")
    with pytest.raises(DatasetError, match=r"file-003\.parquet is missing"):
        cli("publish {}", tmp_path)
    assert journal.exists()
    (tmp_path / "on its way").rename(table)
    cli("publish {}", tmp_path)
    assert (len(Dataset(tmp_path)), journal.exists()) == (4, False)


def test_recording_goes_on_once_an_episode_with_a_lost_file_is_discarded(cli, tmp_path):
    three_takes(tmp_path).layout.video("camera_top", 2).unlink()
    with pytest.raises(DatasetError, match="discard episode 2"):
        record(corrected_take(), tmp_path, id="next")
    cli("label {} --episode 2 --discard", tmp_path)
    dataset = record(corrected_take(), tmp_path, id="next")
    assert [it.discarded for it in dataset.episodes()] == [False, False, True, False]


@pytest.mark.parametrize("spoil", [Path.unlink, lambda path: path.write_text("{")])
def test_a_lost_card_costs_only_its_own_episode_and_only_while_it_is_lost(
    cli, tmp_path, monkeypatch, spoil
):
    dataset = three_takes(tmp_path)
    dataset.label(1, quality=2, trim=(5, 40))
    before, path = dataset.episodes(), dataset.layout.episode_card(1)
    last_frame, whole = FrameReader([dataset])[3 * before[0].frames - 1], path.read_bytes()
    spoil(path)
    assert "2 episodes" in (told := cli("info {}", tmp_path))
    assert ("1 episode left out for a lost card" in told, "discarded" in told) == (True, False)
    assert str(path) in cli("check {}", tmp_path, status=1)
    assert [it[0] for it in cli("info {} --csv", tmp_path).splitlines()[1:]] == ["0", "2"]
    reader = FrameReader([Dataset(tmp_path)])
    assert reader.episodes_in(reader.select()) == [0, 2]
    assert reader[len(reader) - 1].action.tolist() == last_frame.action.tolist()
    with pytest.raises(DatasetError, match=f"takes no labels: {path}"):
        dataset.label(1, outcome="failure")
    for module in ("layout", "dataset", "totals"):
        monkeypatch.setattr(f"evorl.episodes.{module}.EPISODES_PER_CHUNK", 3)
    cli("publish {}", tmp_path)
    path.write_bytes(whole)
    assert dataset.episodes() == before


def test_recording_goes_on_once_the_last_episode_is_given_up_for_its_lost_card(cli, tmp_path):
    three_takes(tmp_path).layout.episode_card(2).unlink()
    cli("label {} --episode 2 --discard", tmp_path)
    dataset = record(corrected_take(), tmp_path, id="next")
    assert [it.is_lost for it in dataset.episodes()] == [False, False, True, False]


def test_a_workspace_is_told_from_a_dataset(tmp_path):
    (tmp_path / "datasets/day1").mkdir(parents=True)
    with pytest.raises(DatasetError, match=f"workspace. Name one of {tmp_path}/datasets/day1$"):
        Dataset(tmp_path)


def test_the_next_take_waits_for_no_encoding_and_reads_no_other_episode(tmp_path, monkeypatch):
    """So it is as quick at episode 500 as at episode 1. Nor is the network needed."""
    layout = three_takes(tmp_path).layout
    for episode in range(3):
        for path in (layout.episode_card, layout.episode_row, layout.data):
            path(episode).write_text("not to be read")
    monkeypatch.delattr("socket.socket")
    bench = corrected_take()
    recorder = recorder_for(bench, tmp_path, id="next")
    bench.step(Event.START)
    feed(recorder, bench.ticks)
    assert (recorder.is_recording, len(layout.unpublished()), len(Dataset(tmp_path))) == (
        True,
        2,
        3,
    )
