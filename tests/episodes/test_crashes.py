"""The recorder's promise, after a stop or a failure at each step of recording and publishing.

An episode that was reported as saved survives whole. The open one loses at most its last second.
"""

import errno
import shutil
from contextlib import closing, suppress
from itertools import count
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from evorl.episodes.check import check_dataset
from evorl.episodes.claim import claim_dataset
from evorl.episodes.dataset import Dataset
from evorl.episodes.publish import publish_all
from evorl.episodes.video import VideoWriter
from evorl.robot_runtime.recorder import IMAGE_WAIT_S, Recorder
from evorl.spec.control import Event
from evorl.spec.errors import DatasetError
from evorl.spec.images import encode_jpeg
from tests.episodes.crashes import Disk, restore
from tests.episodes.takes import SIZE_PX, feed, stock_reader
from tests.rigs import card_for, new_run
from tests.robot_runtime.bench import Bench

FPS = 15
ENDINGS = [(Event.SUCCESS, 9), (Event.FAILURE, 3)]
# Rows may already have waited this long for their images.
MOST_LOST = (1 - IMAGE_WAIT_S) * FPS


def two_takes():
    bench = Bench(
        has_policy=False,
        size_px=SIZE_PX,
        fps=FPS,
        cameras={"camera_wrist_left": None, "camera_wrist_right": None},
    )
    bench.reach("reset")
    for event, frames in ENDINGS:
        for frame in range(frames):
            bench.leader[0] += 1
            bench.step(*[Event.START] * (frame == 0))
        bench.step(event)
    return bench


BENCH = two_takes()
ACTIONS = [
    [it.action[0] for it in BENCH.ticks if it.take and it.take.number == take] for take in range(2)
]


class Day:
    """What the operator has been told so far, and how many rows of each take have been taken."""

    def __init__(self):
        self.saved, self.rows = set(), [0, 0]

    def run(self, root):
        def on_saved(ending):
            if ending.outcome != "aborted":
                self.saved.add(ending.take)

        recorder = Recorder(new_run(BENCH.rig, root), on_saved)
        for tick in BENCH.ticks:
            feed(recorder, [tick])
            if tick.take and recorder.is_recording:
                self.rows[tick.take.number] += 1
        publish_all(Dataset(root))


def assert_promise_holds(root, saved, rows, stock_has_opened):
    def open_with_stock():
        published = tuple(it.relative_to(root) for it in sorted(root.glob("[dmv]*/**/*.*")))
        key = published, (root / "meta/info.json").read_bytes()
        if key not in stock_has_opened:
            stock_has_opened.add(key)
            theirs, totals = stock_reader(root), Dataset(root).totals()
            assert theirs[totals.total_frames - 1]["episode_index"] == totals.total_episodes - 1

    if (root / "meta/info.json").exists():
        open_with_stock()
    with claim_dataset(root, card_for(BENCH.rig)):  # as the next run does
        publish_all(dataset := Dataset(root))
    cards = {int(it.take_id[-1]): it for it in dataset.episodes()}
    assert len(cards) == len(dataset) == dataset.totals().total_episodes
    assert not dataset.layout.unpublished()
    for take, (event, frames) in enumerate(ENDINGS):
        card = cards.get(take)
        kept = dataset.columns(card.episode_index)["action"][:, 0].tolist() if card else []
        assert kept == pytest.approx(ACTIONS[take][: len(kept)])
        assert len(kept) >= (frames if take in saved else rows[take] - MOST_LOST)
        if card and (take in saved or card.outcome != "aborted"):
            assert (card.outcome, card.frames) == (event.value, frames)
    flaws = [
        it
        for found in check_dataset(dataset)
        for it in found
        if it.is_damage and it.episode is not None
    ]
    assert not flaws
    if cards:
        open_with_stock()


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    monkeypatch.setattr("evorl.episodes.publish._release_encoders", lambda: None)
    monkeypatch.setattr("evorl.robot_runtime.recorder.say", lambda _: None)


def test_a_kill_or_a_power_cut_at_each_step(tmp_path, monkeypatch):
    top, day, crashes = tmp_path / "disk", Day(), {}
    top.mkdir()

    def crash(step):
        for how, tree in disk.after_a_crash():
            # What is staged is never read again, so trees that differ only there are one case.
            key = tuple(sorted(it for it in tree.items() if "staging/" not in it[0]))
            crashes[key] = f"{how} before a {step}", tree, set(day.saved), list(day.rows)

    with monkeypatch.context() as patch, closing(disk := Disk(top, patch, crash)):
        day.run(top / "days/dataset")
        crash("the end")
    assert len(crashes) > 80
    monkeypatch.setattr("os.fsync", lambda _: None)
    opened = set()
    for when, tree, saved, rows in crashes.values():
        shutil.rmtree(top)
        top.mkdir()
        restore(tree, top)
        try:
            assert_promise_holds(top / "days/dataset", saved, rows, opened)
        except Exception as error:
            raise AssertionError(f"after a {when}: {sorted(tree)}") from error


@pytest.mark.parametrize("lasting", [False, True], ids=["once", "from then on"])
def test_a_failure_at_each_step(tmp_path, monkeypatch, lasting):
    opened = set()
    for failing in count(1):
        top, day, steps = tmp_path / str(failing), Day(), count(1)
        top.mkdir()

        def fail(_step, steps=steps, failing=failing):
            if (step := next(steps)) == failing or (lasting and step > failing):
                raise OSError(errno.ENOSPC, "No space left on device")

        with (
            monkeypatch.context() as patch,
            closing(Disk(top, patch, fail)),
            suppress(DatasetError),
        ):
            day.run(top / "dataset")
        if next(steps) <= failing:
            break
        with monkeypatch.context() as patch:
            patch.setattr("os.fsync", lambda _: None)
            assert_promise_holds(top / "dataset", day.saved, day.rows, opened)
    assert failing > 80


def test_a_filling_disk_is_announced_and_ends_the_take_while_it_can_still_be_saved(
    tmp_path, monkeypatch
):
    said, free_bytes = [], [10**12]
    monkeypatch.setattr("shutil.disk_usage", lambda _: SimpleNamespace(free=free_bytes[0]))
    monkeypatch.setattr("evorl.robot_runtime.recorder.say", said.append)
    bench = Bench(has_policy=False, size_px=SIZE_PX).reach("reset")
    recorder = Recorder(new_run(bench.rig, tmp_path))

    def run(ticks, *events):
        for _ in range(ticks):
            feed(recorder, [bench.step(*events)])
            bench.reports["recorder"], events = recorder.problem, ()

    run(30), run(30, Event.START)
    for megabytes in (390, 305, 299):
        assert bench.tick.take
        free_bytes[0] = megabytes * 10**6
        run(30)
    assert [line.split()[-3] for line in said] == ["hours", "minutes", "seconds"]
    assert (bench.tick.mode, bench.tick.fault) == (
        "paused",
        f"recorder: the disk of {tmp_path} is full; make room on it",
    )
    run(1, Event.RESUME), run(30, Event.START)
    assert not bench.tick.take
    publish_all(dataset := Dataset(tmp_path))
    (card,) = dataset.episodes()
    assert (card.outcome, card.frames) == ("aborted", bench.tick.last_ending.frames)
    free_bytes[0] = 10**12
    run(30), run(1, Event.START)
    assert bench.tick.take


@pytest.mark.parametrize("frames", [1, 30])
def test_a_video_on_a_full_disk_is_an_error_and_no_crash_or_leak(frames, capfd):
    def write():
        with closing(VideoWriter(Path("/dev/full"), (320, 240), 30)) as video:
            for image in np.random.default_rng(0).integers(
                256, size=(frames, 240, 320, 3), dtype=np.uint8
            ):
                video.write(encode_jpeg(image))

    with pytest.raises(OSError, match="No space left"):
        write()
    assert Path("/dev/full") not in [it.resolve() for it in Path("/proc/self/fd").iterdir()]
    assert "Traceback" not in capfd.readouterr().err
