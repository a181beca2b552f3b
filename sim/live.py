"""The simulated rig on the wall clock, with a socket or FIFO for each device."""

import json
import time
from pathlib import Path

import mujoco

from evorl.drivers.cameras import CAPTURE_STAMP
from evorl.sim.renderer import Renderer
from evorl.sim.scene import simulated_cameras
from evorl.sim.wiring import CanPort, PedalPort, Port
from evorl.sim.world import World
from evorl.spec.images import encode_jpeg
from evorl.spec.rig import SIM, Rig
from evorl.spec.tick import NS_PER_S

MAX_CATCH_UP_S = 0.05


class LiveRig:
    """With `sim.log` set, it writes down what each device was told and what each camera saw."""

    def __init__(self, rig: Rig, sockets: Path, seed: int) -> None:
        self.world = World(rig, seed)
        cameras = simulated_cameras(rig)
        self._renderer = Renderer(rig, self.world) if cameras else None
        if self._renderer:
            self._renderer.render(cameras[0])  # the first frame compiles shaders
        self._arms = {name: CanPort(sockets / name, arm) for name, arm in self.world.arms.items()}
        self._cameras = {name: Port(sockets / name) for name in cameras}
        has_pedal = rig.pedal and rig.pedal.device == SIM
        self._pedal = (
            PedalPort(sockets / "pedal", rig.pedal.key_code) if rig.pedal and has_pedal else None
        )
        self._log = rig.sim.log.open("w", buffering=1, encoding="utf-8") if rig.sim.log else None
        self._stepped_ns = time.monotonic_ns()

    @property
    def has_drivers(self) -> bool:
        return any(port.is_connected for port in self._arms.values())

    def step(self, now_ns: int) -> None:
        for name, port in self._arms.items():
            for change in port.take_commands():
                self._note(time.monotonic_ns(), arm=name, **change)
        self.world.advance(min((now_ns - self._stepped_ns) / NS_PER_S, MAX_CATCH_UP_S))
        self._stepped_ns = now_ns
        for port in self._arms.values():
            port.send_feedback(now_ns / NS_PER_S)

    def capture(self, now_ns: int) -> None:
        for port in (*self._arms.values(), *self._cameras.values()):
            port.accept()
        # A physics step leaves the shapes where they were before it, and the stamp is after it.
        mujoco.mj_kinematics(self.world.model, self.world.data)
        mujoco.mj_camlight(self.world.model, self.world.data)
        for name, port in self._cameras.items():
            if self._renderer and port.is_connected:
                port.send(CAPTURE_STAMP.pack(now_ns) + encode_jpeg(self._renderer.render(name)))
        if self._log:
            arms = {name: body.position.tolist() for name, body in self.world.bodies.items()}
            self._note(now_ns, qpos=self.world.data.qpos.tolist(), positions=arms)

    def set_pedal(self, down: bool) -> None:
        stamp_ns = time.monotonic_ns()
        if self._pedal and self._pedal.set(down):
            self._note(stamp_ns, pedal=down)

    def close(self) -> None:
        for part in (self._log, self._renderer):
            if part:
                part.close()

    def _note(self, stamp_ns: int, **facts: object) -> None:
        if self._log:
            self._log.write(json.dumps({"stamp_ns": stamp_ns, **facts}) + "\n")
