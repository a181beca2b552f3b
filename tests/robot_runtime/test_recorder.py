import errno
import os

import numpy as np
import pytest

from evorl.spec.control import EpisodeKind, Event, Outcome
from tests.episodes.takes import (
    SIZE_PX,
    brightness,
    corrected_take,
    feed,
    published,
    record,
    recorder_for,
)
from tests.robot_runtime.bench import Bench


def shown(dataset, camera):
    return [image.mean() for image in dataset.images(0, camera)]


def test_rows_are_the_ticks_and_each_has_its_own_images(tmp_path):
    bench = corrected_take()
    dataset = record(bench, tmp_path)
    ticks, columns = [tick for tick in bench.ticks if tick.take], dataset.columns(0)
    sources = [tick.source.value for tick in ticks]
    assert columns["control_source"].tolist() == sources
    assert columns["intervention"].tolist() == [source == "human" for source in sources]
    assert columns["policy_target_valid"].tolist() == [source == "policy" for source in sources]
    assert (columns["action"] == np.float32([tick.action for tick in ticks])).all()
    assert (columns["observation.state"] == np.float32([tick.state for tick in ticks])).all()
    assert (columns["leader_target"][:, 1] - columns["action"][:, 1]).max() == 16  # unlimited
    for camera in bench.rig.cameras:
        assert shown(dataset, camera) == pytest.approx([brightness(t.index) for t in ticks], abs=3)
    (card,) = dataset.episodes()
    assert (card.kind, card.outcome, card.checkpoint) == (
        EpisodeKind.INTERVENTION,
        "success",
        "first",
    )
    assert (card.takeovers, card.human_frames) == (1, 9)


def test_a_demonstration_is_human_but_no_intervention(tmp_path):
    bench = Bench(has_policy=False, size_px=SIZE_PX).reach("reset")
    bench.step(Event.START)
    bench.step(Event.FAILURE)
    dataset = record(bench, tmp_path, policy=None)
    assert (dataset.episode(0).kind, dataset.episode(0).checkpoint) == ("demonstration", None)
    columns = dataset.columns(0)
    assert (columns["control_source"].tolist(), columns["intervention"].tolist()) == (
        ["human"],
        [False],
    )


@pytest.mark.parametrize("lost_by", ["camera", "transport"])
def test_a_100_ms_gap_is_marked_and_the_take_goes_on(tmp_path, lost_by):
    bench = Bench(size_px=SIZE_PX).reach("policy")
    bench.silent = {"camera_top"} if lost_by == "camera" else set()
    gap = bench.run(3)
    bench.silent = set()
    bench.run(3)
    bench.step(Event.SUCCESS)
    feed(
        recorder_for(bench, tmp_path),
        bench.ticks,
        lambda t, camera: t in gap and camera == "camera_top",
    )
    dataset = published(tmp_path)
    columns, rows = dataset.columns(0), [tick.take.frame for tick in gap]
    assert np.flatnonzero(columns["image_repeated.camera_top"]).tolist() == rows
    assert columns["image_age.camera_top"][rows] * 30 == pytest.approx([1, 2, 3])
    assert np.take(shown(dataset, "camera_top"), rows) == pytest.approx(
        brightness(gap[0].index - 1), abs=3
    )
    assert not columns["image_repeated.camera_wrist_left"].any()
    assert dataset.episode(0).outcome is Outcome.SUCCESS


def test_a_1_s_loss_ends_the_take_and_keeps_it(tmp_path):
    bench = Bench(size_px=SIZE_PX).reach("policy")
    bench.silent.add("camera_top")
    bench.run(40)
    (card,) = record(bench, tmp_path).episodes()
    assert (card.outcome, card.end_reason) == (Outcome.ABORTED, "camera_top: no image for 1 s")
    assert card.frames == bench.tick.last_ending.frames


def test_a_take_with_missed_ticks_is_never_passed_off_as_whole(tmp_path):
    bench = corrected_take()
    recorder = recorder_for(bench, tmp_path)
    feed(recorder, bench.ticks[:20] + bench.ticks[22:-1])
    assert "missed frames" in recorder.problem
    feed(recorder, bench.ticks[-1:])
    assert not recorder.problem
    (card,) = published(tmp_path).episodes()
    assert (card.outcome, card.frames) == (Outcome.ABORTED, 19)


def test_a_discarded_take_is_kept_apart_from_its_retake(tmp_path):
    bench = corrected_take(Event.DISCARD)
    bench.step(Event.START)
    bench.run(4)
    bench.step(Event.SUCCESS)
    discarded, retake = record(bench, tmp_path).episodes()
    assert (discarded.discarded, discarded.outcome) == (True, None)
    assert (retake.discarded, retake.frames) == (False, 5)


def test_a_full_disk_is_reported_and_what_was_written_is_kept(tmp_path, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    bench = corrected_take(ending=None)
    recorder = recorder_for(bench, tmp_path)
    feed(recorder, bench.ticks[:20])
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", full)
        patch.setattr("evorl.episodes.journal.SYNC_PERIOD_NS", -1)
        feed(recorder, bench.ticks[20:])
    assert "No space left" in recorder.problem
    (card,) = published(tmp_path).episodes()
    assert (card.outcome, card.frames) == (Outcome.ABORTED, 20)
