"""Joining each tick with the images that it names, and journalling the takes."""

from collections import deque
from collections.abc import Callable
from datetime import datetime, timezone

from evorl.episodes.annotations import Provenance
from evorl.episodes.journal import JournalWriter, Row
from evorl.episodes.layout import Layout
from evorl.robot_runtime.disk_watch import DiskWatch
from evorl.robot_runtime.run import Run
from evorl.robot_runtime.say import say
from evorl.spec.control import Outcome
from evorl.spec.tick import NS_PER_S, Ending, Tick

IMAGE_WAIT_S = 0.5
IMAGES_KEPT = 300
DISK_PERIOD_TICKS = 15


class Recorder:
    def __init__(self, run: Run, on_saved: Callable[[Ending], None] = lambda _: None) -> None:
        self._run, self._on_saved = run, on_saved
        self._ticks: deque[Tick] = deque()
        self._images: dict[str, deque[tuple[int, bytes]]] = {
            camera: deque(maxlen=IMAGES_KEPT) for camera in run.rig.cameras
        }
        self._journal: JournalWriter | None = None
        self._take = self._frames = 0
        self._stored_stamps_ns: dict[str, int] = {}
        self._failure = ""
        self._has_ticks = self._was_steered = False
        self.disk = DiskWatch(run.dataset, run.rig.fps, say)

    @property
    def problem(self) -> str:
        """While there is one, the arbiter starts no take and ends the open one."""
        if not self._has_ticks:
            return "waiting for the arbiter"
        unseen = [camera for camera, images in self._images.items() if not images]
        return self._failure or (f"no image from {unseen[0]} yet" if unseen else self.disk.problem)

    @property
    def is_recording(self) -> bool:
        return self._journal is not None

    def add_image(self, camera: str, stamp_ns: int, jpeg: bytes) -> None:
        self._images[camera].append((stamp_ns, jpeg))

    def note_steering(self) -> None:
        """A person has moved the simulated leaders."""
        self._was_steered = True

    def add_tick(self, tick: Tick) -> None:
        self._has_ticks = True
        self._ticks.append(tick)

    def write(self, now_ns: int | None) -> None:
        """Store the ticks whose images have come or are overdue. With no time, store them all."""
        while self._ticks and (now_ns is None or self._is_due(self._ticks[0], now_ns)):
            tick = self._ticks.popleft()
            try:
                self._store(tick)
                if tick.index % DISK_PERIOD_TICKS == 0 and all(self._images.values()):
                    jpeg_bytes = sum(len(images[-1][1]) for images in self._images.values())
                    self.disk.look(jpeg_bytes, self._frames * self.is_recording)
            except OSError as error:
                self._fail(error)

    def abort(self, reason: str) -> None:
        """Keep the open take, when no ending will come for it."""
        self.write(None)
        try:
            self._save_aborted(reason)
        except OSError as error:
            self._fail(error)

    def _is_due(self, tick: Tick, now_ns: int) -> bool:
        return (
            tick.take is None
            or now_ns - tick.stamp_ns > IMAGE_WAIT_S * NS_PER_S
            or all(
                images and images[-1][0] >= tick.image_stamps_ns[camera]
                for camera, images in self._images.items()
            )
        )

    def _store(self, tick: Tick) -> None:
        take, ending = tick.take, tick.last_ending
        if self._journal and ending and ending.take == self._take:
            if ending.frames == self._frames:
                self._save(ending)
            else:
                self._save_aborted("the recorder missed frames")
        if take is None:
            self._failure = ""
            self._forget_older_images(tick)
            return
        if take.frame == 0:
            self._save_aborted("the recorder missed its ending")
            self._open(take.number, tick)
        if self._journal and (take.number, take.frame) == (self._take, self._frames):
            self._journal.add(*self._row(tick))
            self._frames += 1
        else:  # rows with a hole in them would pass for a continuous motion
            self._failure = self._failure or "missed frames of this episode"
            self._save_aborted("the recorder missed frames")

    def _row(self, tick: Tick) -> tuple[Row, dict[str, bytes]]:
        """Each camera's named image or, if that one was lost, the newest before it."""
        self._forget_older_images(tick)
        new_jpegs = {}
        for camera, images in self._images.items():
            if images and images[0][0] != self._stored_stamps_ns.get(camera):
                is_from_the_future = images[0][0] > tick.image_stamps_ns[camera]
                if not (is_from_the_future and camera in self._stored_stamps_ns):
                    self._stored_stamps_ns[camera], new_jpegs[camera] = images[0]
        assert tick.take and tick.state and tick.action and tick.leader_state
        row = Row(
            stamp_ns=tick.stamp_ns,
            source=tick.source,
            state=tick.state,
            action=tick.action,
            policy_target=tick.policy_target,
            leader_target=tick.leader_state,
            checkpoint=tick.take.checkpoint,
            image_stamps_ns=dict.fromkeys(self._images, 0) | self._stored_stamps_ns,
        )
        return row, new_jpegs

    def _forget_older_images(self, tick: Tick) -> None:
        for camera, stamp_ns in tick.image_stamps_ns.items():
            images = self._images[camera]
            while len(images) > 1 and images[1][0] <= stamp_ns:
                images.popleft()

    def _open(self, take: int, tick: Tick) -> None:
        run, rig = self._run, self._run.rig
        wall_s = (tick.stamp_ns + run.wall_minus_monotonic_ns) // NS_PER_S
        scene = f"seed={run.scene_seed(tick)}"
        if rig.robot == "piperx":
            scene = (
                f"pairs={rig.sim.pairs} clearance_mm={rig.sim.clearance_mm:g} "
                f"parts_start={rig.sim.parts_start} {scene}"
            )
        provenance = Provenance(
            take_id=run.take_id(take),
            recorded_at=datetime.fromtimestamp(wall_s, timezone.utc).isoformat(),
            instruction=run.task,
            has_policy=run.policy_drives,
            shadow=run.shadow,
            # In the simulator a script moves the leaders, unless the ending says otherwise.
            operator="scripted" if rig.is_simulated or rig.emulator else "person",
            rig=rig.name,
            calibration_fingerprint=run.calibration.fingerprint(rig),
            round=run.round,
            evaluation=run.evaluation,
            trial=run.trials.terms if run.trials else None,
            scene=scene if rig.is_simulated else None,
        )
        self._journal = JournalWriter(Layout(run.dataset).journals, provenance, list(rig.cameras))
        self._take, self._frames, self._stored_stamps_ns = take, 0, {}
        self._was_steered = False

    def _save_aborted(self, reason: str) -> None:
        self._save(
            Ending(take=self._take, frames=self._frames, outcome=Outcome.ABORTED, reason=reason)
        )

    def _save(self, ending: Ending) -> None:
        if self._journal:
            self._journal.save(ending.model_copy(update={"was_steered": self._was_steered}))
            self._journal = None
            self._on_saved(ending)

    def _fail(self, error: OSError) -> None:
        self._failure = f"cannot write to {self._run.dataset}: {error.strerror}"
        say(f"The recorder {self._failure}. The take is kept up to there, as aborted.")
        if self._journal:
            self._journal.abandon()
            self._journal = None
