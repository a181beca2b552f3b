"""A PiperX that can also be weightless. It takes torque frames only while a guardian watches."""

from collections.abc import Sequence
from contextlib import suppress
from math import radians
from operator import mul
from typing import Protocol

from evorl.drivers.arm import Connection
from evorl.drivers.can_bus import CanLink, open_link
from evorl.drivers.piperx import codec
from evorl.drivers.piperx.driver import WANTED, PiperX
from evorl.drivers.piperx.firmware import Profile, profile_of
from evorl.drivers.piperx.guardian import GuardianProcess
from evorl.drivers.piperx.model import gravity_torques_nm
from evorl.spec.arrays import Vector
from evorl.spec.calibration import Commissioning
from evorl.spec.errors import DeviceError

# A free joint is tied by a spring to where it was last seen. That feels like slight drag, and if
# the frames stop, it outweighs any change in the arm's weight, so that the arm cannot run away.
TETHER_NM_RAD = (5.0, 30.0, 20.0, 6.0, 3.0, 1.0)
DAMPING_NM_S_RAD = (0.1, 0.2, 0.2, 0.05, 0.05, 0.05)
MAX_STRETCH_RAD = 0.35


class Guard(Protocol):
    def check(self) -> None:
        """Raises DeviceError unless a guardian is watching."""

    def close(self) -> None: ...


def connect_leader(connection: Connection) -> "PiperXLeader":
    control, link = connection.control, open_link(connection.port, WANTED)
    guard = GuardianProcess(connection.port, control.guardian_timeout_s, control.arm_timeout_s)
    return PiperXLeader(link, control.arm_timeout_s, guard, connection.calibration.commissioning)


def fitting_profile(firmware: str | None, commissioning: Commissioning | None) -> Profile:
    """Raises DeviceError unless this leader may be sent torque frames."""
    if firmware is None:
        raise DeviceError("the arm has not told its firmware version")
    if (profile := profile_of(firmware)) is None:
        raise DeviceError(
            f"firmware {firmware} is unknown, so it gets no torque frames; upgrade evorl"
        )
    if commissioning is None:
        raise DeviceError("this leader has not been commissioned; run `evorl calibrate`")
    if commissioning.firmware != firmware:
        raise DeviceError(
            f"this leader was commissioned on firmware {commissioning.firmware}, and now has "
            f"{firmware}; run `evorl calibrate`"
        )
    return profile


class PiperXLeader(PiperX):
    def __init__(
        self, link: CanLink, timeout_s: float, guard: Guard, commissioning: Commissioning | None
    ) -> None:
        super().__init__(link, timeout_s)
        self._guard = guard
        self.commissioning = commissioning

    @property
    def is_in_torque_mode(self) -> bool:
        return self._frames[codec.STATUS][2] in codec.MIT_MOVE_MODES

    def read(self, now_s: float) -> Vector | None:
        position = super().read(now_s)
        try:
            self._guard.check()
        except DeviceError:
            # In any mode, since an earlier hold may have lost the frame that gives its target.
            if position is not None and self.is_powered:
                with suppress(DeviceError):
                    self.move(position if self._target is None else self._target)
            raise
        fitting_profile(self.firmware, self.commissioning)
        return position

    def float_freely(self) -> None:
        fitting_profile(self.firmware, self.commissioning)
        assert self.commissioning is not None
        angles_deg = self._position.tolist()[:6]
        weights_nm = gravity_torques_nm([radians(angle) for angle in angles_deg])
        torques_nm = list(map(mul, weights_nm, self.commissioning.torque_scales))
        # Torque mode has no joint limits, so the tether stops at them.
        tether_rad = [
            radians(min(max(angle, joint.lower), joint.upper))
            for angle, joint in zip(angles_deg, self.joints, strict=False)
        ]
        self.pull(tether_rad, TETHER_NM_RAD, DAMPING_NM_S_RAD, torques_nm)

    def pull(
        self,
        towards_rad: Sequence[float],
        kp: Sequence[float],
        kd: Sequence[float],
        torques_nm: Sequence[float],
    ) -> None:
        """Make each joint a damped spring with a constant torque, and free the gripper."""
        profile = fitting_profile(self.firmware, self.commissioning)
        rows = zip(towards_rad, kp, kd, torques_nm, strict=True)
        frames = []
        for joint, (position_rad, stiffness, damping, torque_nm) in enumerate(rows):
            # On old firmware a free joint would creep, and an outstretched arm fall, unless the
            # spring made up what the torque field cannot say.
            stretch_rad = profile.shortfall_nm(joint, torque_nm) / stiffness
            position_rad += min(max(stretch_rad, -MAX_STRETCH_RAD), MAX_STRETCH_RAD)
            frames.append(profile.spring(joint, position_rad, stiffness, damping, torque_nm))
        if self._needs_mode(profile.move_mode):
            frames.insert(0, codec.mode(profile.move_mode))
        self._target = None
        self._grip.may_command(0, is_on=False)  # whatever it held, it holds no more
        self._link.send([*frames, self._free_gripper()])

    def close(self) -> None:
        super().close()
        self._guard.close()
