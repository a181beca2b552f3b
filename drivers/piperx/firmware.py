"""What a torque frame means on each firmware, from AgileX's pyAgxArm firmware reference."""

import re
from dataclasses import dataclass
from functools import cache, lru_cache, reduce
from operator import xor

from evorl.drivers.can_bus import Frame
from evorl.drivers.piperx.codec import MIT_TARGETS


@dataclass(frozen=True)
class Profile:
    move_mode: int
    torque_bits: int  # with 8, a checksum fills the frame
    torque_limit_nm: float  # on the wire
    gains: tuple[int, ...] = (1, 1, 1, 1, 1, 1)  # what each joint makes of the wire's torque
    signs: tuple[int, ...] = (1, 1, 1, 1, 1, 1)

    def shortfall_nm(self, joint: int, torque_nm: float) -> float:
        """What the torque field loses of a torque. Eight bits are coarse, and have no zero."""
        sign, reach_nm = self.signs[joint], self.torque_limit_nm * self.gains[joint]
        code = _code(sign * torque_nm, self.torque_bits, -reach_nm, reach_nm)
        return torque_nm - sign * reach_nm * (2 * code / ((1 << self.torque_bits) - 1) - 1)

    def spring(
        self, joint: int, position_rad: float, kp: float, kd: float, torque_nm: float
    ) -> Frame:
        """A damped spring with a constant torque beside it."""
        sign, limit_nm = self.signs[joint], self.torque_limit_nm
        word = _code(sign * position_rad, 16, -12.5, 12.5) << 48 | _gain_fields(kp, kd)
        torque = _code(sign * torque_nm / self.gains[joint], self.torque_bits, -limit_nm, limit_nm)
        word |= torque << 12 - self.torque_bits
        if self.torque_bits == 8:
            word |= reduce(xor, word.to_bytes(8, "big")[:7]) & 0xF
        return MIT_TARGETS[joint], word.to_bytes(8, "big")


def _code(value: float, bits: int, low: float, high: float) -> int:
    """Values saturate: a code that wrapped round would reverse the torque."""
    inside = low if value < low else high if value > high else value
    return int((inside - low) * ((1 << bits) - 1) / (high - low))


@lru_cache(maxsize=64)
def _gain_fields(kp: float, kd: float) -> int:
    """With a target speed of zero."""
    return _code(0, 12, -45, 45) << 36 | _code(kp, 12, 0, 500) << 24 | _code(kd, 12, -5, 5) << 12


# Each from its first version up to the next one's. Nothing is known of a version 2.
_PROFILES = {
    "1.0-0": Profile(4, 8, 8, gains=(4, 4, 4, 1, 1, 1)),
    "1.8-3": Profile(4, 8, 8),
    "1.8-8": Profile(6, 12, 16, signs=(1, 1, 1, -1, -1, 1)),
    "1.8-9": Profile(6, 12, 16),
    "2.0-0": None,
}


def version_in(reply: bytes) -> str | None:
    # A date follows the version with no separator, so each part is one digit.
    match = re.search(rb"S-V(\d\.\d-\d)", reply)
    return match[1].decode() if match else None


@cache
def profile_of(version: str) -> Profile | None:
    return next((it for first, it in reversed(_PROFILES.items()) if version >= first), None)
