import json

import numpy as np
import pytest

from evorl.episodes.annotations import EpisodeCard
from evorl.episodes.dataset import Dataset
from evorl.episodes.journal import Row, read_journal
from evorl.episodes.spans import runs_of
from evorl.episodes.summary import summarise
from evorl.spec.control import ControlSource, Outcome
from tests.episodes.takes import (
    brightness,
    corrected_take,
    feed,
    jpeg_of,
    published,
    record,
    recorder_for,
    stock_reader,
)


def saved_journal(root, **changes):
    bench = corrected_take()
    feed(recorder_for(bench, root, **changes), bench.ticks)
    return Dataset(root).layout.unpublished()[-1]


def test_stock_lerobot_reads_each_frame_with_its_prompt_label_and_image(tmp_path):
    tasks = ["Insert the screw", '把螺丝 "in", =1+1', "Insert the screw"]
    bench = corrected_take()
    for number, task in enumerate(tasks):
        record(bench, tmp_path, id=f"run{number}", task=task)
    ticks, theirs = [tick for tick in bench.ticks if tick.take], stock_reader(tmp_path)
    assert (theirs.num_episodes, len(theirs), theirs.meta.robot_type) == (
        3,
        3 * len(ticks),
        "bi_piperx",
    )
    assert theirs.features["action"]["names"][6:8] == ["left_gripper.pos", "right_joint_1.pos"]
    for index in range(len(theirs)):
        item, (episode, frame) = theirs[index], divmod(index, len(ticks))
        assert (item["task"], item["episode_index"], item["frame_index"]) == (
            tasks[episode],
            episode,
            frame,
        )
        assert item["control_source"] == ticks[frame].source.value
        assert item["action"].tolist() == pytest.approx(ticks[frame].action)
        seen = 255 * item["observation.images.camera_top"].mean().item()
        assert seen == pytest.approx(brightness(ticks[frame].index), abs=3)


def test_statistics_equal_those_of_all_frames_together(demonstrations):
    actions = np.concatenate([demonstrations.columns(i)["action"] for i in range(3)], dtype=float)
    stats = json.loads(demonstrations.layout.stats.read_text())["action"]
    assert stats["count"] == [len(actions)]
    for figure in ("min", "max", "mean", "std"):
        assert stats[figure] == pytest.approx(getattr(actions, figure)(axis=0), abs=1e-4)


def test_an_open_take_is_left_alone(tmp_path):
    bench = corrected_take(ending=None)
    recorder = recorder_for(bench, tmp_path)
    feed(recorder, bench.ticks)
    assert not published(tmp_path).episodes()
    recorder.abort("stopped")
    assert published(tmp_path).episode(0).end_reason == "stopped"


@pytest.mark.parametrize("tail", [b"", bytes(4096)], ids=["cut", "zero-filled"])
def test_a_journal_cut_anywhere_gives_its_whole_entries(tmp_path, tail):
    path = saved_journal(tmp_path)
    content = path.read_bytes()
    with path.open("rb") as file:
        rows = [entry for entry in read_journal(file) if isinstance(entry, Row)]
    counts = []
    for size in [*range(0, 700, 7), *range(700, len(content), 997)]:
        path.write_bytes(content[:size] + tail)
        with path.open("rb") as file:
            kept = [entry for entry in read_journal(file) if isinstance(entry, Row)]
        assert kept == rows[: len(kept)]
        counts.append(len(kept))
    assert counts == sorted(counts)
    assert counts[-1] >= len(rows) - 1


def test_a_dead_recorders_take_is_recovered_as_aborted(tmp_path):
    path = saved_journal(tmp_path)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    (card,) = published(tmp_path).episodes()
    assert (card.outcome, card.end_reason) == (Outcome.ABORTED, "the recorder stopped")
    assert len(stock_reader(tmp_path)) == card.frames > 10


def test_a_damaged_jpeg_is_marked_as_a_repeat(tmp_path):
    bench = corrected_take()
    feed(
        recorder_for(bench, tmp_path),
        bench.ticks,
        image=lambda index: bytes(99) if index == 6 else jpeg_of(index),
    )
    columns = published(tmp_path).columns(0)
    assert np.flatnonzero(columns["image_repeated.camera_top"]).tolist() == [5]


def test_a_damaged_journal_is_set_aside_and_holds_up_no_other(tmp_path, capfd):
    saved_journal(tmp_path).with_name("a.mcap").write_bytes(b"not a journal")
    assert len(published(tmp_path).episodes()) == 1
    assert (tmp_path / "journal/a.damaged").read_bytes() == b"not a journal"
    assert "a.damaged" in summarise(Dataset(tmp_path))


@pytest.mark.parametrize("damage", ["a row", "a length"])
def test_a_saved_journal_that_is_damaged_inside_is_kept_and_never_passes_for_whole(
    tmp_path, damage
):
    path = saved_journal(tmp_path)
    content = bytearray(path.read_bytes())
    row = content.index(b'{"stamp_ns"', len(content) // 2)
    content[row if damage == "a row" else row - 28] = 0x7F
    path.write_bytes(content)
    (card,) = published(tmp_path).episodes()
    assert (card.outcome, card.end_reason) == ("aborted", "its journal is damaged from here on")
    assert 10 < card.frames < 40
    assert path.with_suffix(".damaged").read_bytes() == content


def test_a_long_take_is_published_in_blocks_to_the_same_episode(tmp_path, monkeypatch):
    whole = record(corrected_take(), tmp_path / "whole")
    monkeypatch.setattr("evorl.episodes.publish.ROWS_PER_BLOCK", 5)
    blocks = record(corrected_take(), tmp_path / "blocks")
    assert blocks.episodes() == whole.episodes()
    np.testing.assert_equal(blocks.columns(0), whole.columns(0))
    ours, theirs = (json.loads(it.layout.stats.read_text())["action"] for it in (blocks, whole))
    assert ours == {name: pytest.approx(it, abs=1e-6) for name, it in theirs.items()}


@pytest.mark.parametrize(
    ("letters", "takeovers"), [("PPHHP-H-HPPH", 3), ("HHPP", 0), ("-H", 0), ("--", 0)]
)
def test_takeovers_are_counted_across_holds(letters, takeovers):
    names = {"P": "policy", "H": "human", "-": "hold"}
    sources = np.array([names[letter] for letter in letters])
    control = [(ControlSource(name), *span) for name, *span in runs_of(sources)]
    assert EpisodeCard.model_construct(control=control).takeovers == takeovers
