"""The simulated rig on the wall clock, with a socket, pty or FIFO for each device."""

import json
import threading
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import mujoco

from evorl.drivers.cameras import CAPTURE_STAMP
from evorl.drivers.devices import PEDAL_SOCKET
from evorl.sim.renderer import Renderer
from evorl.sim.robots import simulated_cameras
from evorl.sim.wiring import PedalPort, Port, arm_port
from evorl.sim.world import World
from evorl.spec.images import encode_jpeg
from evorl.spec.metronome import Metronome
from evorl.spec.tick import NS_PER_S

FEEDBACK_HZ = 200
MAX_CATCH_UP_S = 0.05
COVERED_DIMMING = 16


class LiveRig:
    """With `sim.log` set, it writes down what each device was told and what each camera saw."""

    def __init__(self, world: World, sockets: Path) -> None:
        self.world, rig = world, world.rig
        cameras = simulated_cameras(rig)
        self._renderer = Renderer(rig, world) if cameras else None
        if self._renderer:
            self._renderer.render(cameras[0])  # the first frame compiles shaders
        self._log = rig.sim.log.open("w", buffering=1, encoding="utf-8") if rig.sim.log else None
        self._log_lock = threading.Lock()
        for name in rig.arm_ports:
            world.arms[name].on_change = partial(self._note_command, name)
        self.arms = {name: arm_port(sockets / name, world.arms[name]) for name in rig.arm_ports}
        self.cameras = {name: Port(sockets / name) for name in cameras}
        self.pedals = PedalPort(sockets / PEDAL_SOCKET)
        self.covered: set[str] = set()
        self.camera_hz: dict[str, float] = {}  # for those that are slow, or that have hung
        self._frames_owed = dict.fromkeys(cameras, 0.0)
        self._stepped_ns = time.monotonic_ns()

    @property
    def has_drivers(self) -> bool:
        return any(port.is_connected for port in self.arms.values())

    def steps(self) -> Iterator[int]:
        """Run for ever, and give the time after each step of the physics."""
        rates_hz = FEEDBACK_HZ, self.world.rig.fps
        physics, cameras = (Metronome(hz, time.monotonic_ns()) for hz in rates_hz)
        while True:
            now_ns = physics.wait()
            self._step(now_ns)
            if now_ns >= cameras.due_ns:
                cameras.advance(now_ns)
                self._capture(now_ns)
            yield now_ns

    def set_pedal(self, key_code: int, down: bool) -> None:
        stamp_ns = time.monotonic_ns()
        if self.pedals.set(key_code, down):
            self.note(stamp_ns, pedal=down)

    def note(self, stamp_ns: int, **facts: object) -> None:
        if self._log:
            with self._log_lock:
                self._log.write(json.dumps({"stamp_ns": stamp_ns, **facts}) + "\n")

    def close(self) -> None:
        for port in (*self.arms.values(), *self.cameras.values(), self.pedals):
            port.unplug()
        for part in (self._log, self._renderer):
            if part:
                part.close()

    def _step(self, now_ns: int) -> None:
        for port in self.arms.values():
            port.take_commands()
        self.world.advance(min((now_ns - self._stepped_ns) / NS_PER_S, MAX_CATCH_UP_S))
        self._stepped_ns = now_ns
        for port in self.arms.values():
            port.send_feedback(now_ns / NS_PER_S)

    def _capture(self, now_ns: int) -> None:
        for arm in self.arms.values():
            arm.accept()
        # A physics step leaves the shapes where they were before it, and the stamp is after it.
        mujoco.mj_kinematics(self.world.model, self.world.data)
        mujoco.mj_camlight(self.world.model, self.world.data)
        fps = self.world.rig.fps
        for name, port in self.cameras.items():
            port.accept()
            port.receive()  # which notices a client that has left
            is_due, self._frames_owed[name] = divmod(
                self._frames_owed[name] + self.camera_hz.get(name, fps) / fps, 1
            )
            if self._renderer and port.is_connected and is_due:
                image = self._renderer.render(name)
                image = image // COVERED_DIMMING if name in self.covered else image
                port.send(CAPTURE_STAMP.pack(now_ns) + encode_jpeg(image))
        if self._log:
            arms = {name: self.world.arms[name].body.position.tolist() for name in self.arms}
            self.note(now_ns, qpos=self.world.data.qpos.tolist(), positions=arms)

    def _note_command(self, arm: str, name: str, value: object) -> None:
        self.note(time.monotonic_ns(), arm=arm, **{name: value})
