"""Finding an SO-101's ranges from a sweep by hand, wherever its encoders' seams lie."""

from collections.abc import Sequence

import numpy as np

from evorl.drivers.so101.bus import STEPS
from evorl.spec.arrays import Vector
from evorl.spec.calibration import ServoCalibration, Servos
from evorl.spec.embodiment import SO101

DEG_PER_STEP = 360 / STEPS
MIDDLE_STEP = 2047
ROLL = "wrist_roll"  # LeRobot gives it the whole turn, with zero where the user puts it
DESIGN_SPANS_DEG = {name: high - low for name, (low, high) in SO101.ranges.items()} | {
    "gripper": 110.0
}
# Zero is the middle of a range, so half of any shortfall becomes an offset.
LEAST_SHARE = dict.fromkeys(SO101.names, 0.93) | {"gripper": 0.7}
MOST_EXCESS_DEG = 45.0
MAX_STRIDE_STEPS = STEPS // 8  # between two readings: a hand is far slower


def span_problem(name: str, span_deg: float) -> str:
    if name == ROLL:
        return ""
    design_deg = DESIGN_SPANS_DEG[name]
    if span_deg < LEAST_SHARE[name] * design_deg:
        return f"{name} covers only {span_deg:.0f}° of about {design_deg:.0f}°"
    if span_deg > design_deg + MOST_EXCESS_DEG:
        return f"{name} spans {span_deg:.0f}°, but the joint has only about {design_deg:.0f}°"
    return ""


class Sweep:
    """It follows each joint through the seam, so it needs no starting pose, and writes nothing."""

    def __init__(self, positions: Sequence[int]) -> None:
        start: Vector = np.array(positions, dtype=float)
        self._last = self._now = self._low = self._high = start
        self._doubted = False

    def add(self, positions: Sequence[int]) -> None:
        stride = (np.subtract(positions, self._last) + STEPS / 2) % STEPS - STEPS / 2
        self._doubted = np.abs(stride).max() > MAX_STRIDE_STEPS and not self._doubted
        if not self._doubted:  # one garbled reply must not become the end of a range
            self._last, self._now = np.array(positions, dtype=float), self._now + stride
            self._low, self._high = np.fmin(self._low, self._now), np.fmax(self._high, self._now)

    @property
    def spans_deg(self) -> Vector:
        return (self._high - self._low) * DEG_PER_STEP

    def problems(self) -> list[str]:
        return list(filter(None, map(span_problem, SO101.names, self.spans_deg)))

    @property
    def is_spoilt(self) -> bool:
        """A joint has gone further than it can, so its horn has slipped or a reading was wrong."""
        spans_deg = zip(SO101.names, self.spans_deg, strict=True)
        return any(
            name != ROLL and span_deg > DESIGN_SPANS_DEG[name] + MOST_EXCESS_DEG
            for name, span_deg in spans_deg
        )

    def table(self) -> list[str]:
        lines = []
        for name, span_deg, now, low in zip(
            SO101.names, self.spans_deg, self._now, self._low, strict=True
        ):
            if name != ROLL:
                design_deg = DESIGN_SPANS_DEG[name]
                bar = ["="] * min(round(30 * span_deg / design_deg), 36) + ["="]
                bar[min(round(30 * (now - low) * DEG_PER_STEP / design_deg), len(bar) - 1)] = "O"
                verdict = "" if span_problem(name, span_deg) else "ok"
                lines.append(
                    f"  {name:13} {''.join(bar):37} {span_deg:3.0f}° of {design_deg:.0f}° {verdict}"
                )
        return lines

    def result(self, old_offsets: Sequence[int]) -> Servos:
        """Each range centred on the middle step. The roll's zero is where it is now."""
        servos = {}
        for joint, name in enumerate(SO101.names):
            low, high = self._low[joint], self._high[joint]
            centre = self._now[joint] if name == ROLL else (low + high) / 2
            # A servo reports its encoder less the offset, which has eleven bits and a sign.
            shift = round(centre) - MIDDLE_STEP
            offset = (old_offsets[joint] + shift + MIDDLE_STEP) % STEPS - MIDDLE_STEP
            shift -= offset > MIDDLE_STEP
            servos[name] = ServoCalibration(
                id=joint + 1,
                drive_mode=0,
                homing_offset=min(offset, MIDDLE_STEP),
                range_min=0 if name == ROLL else round(low) - shift,
                range_max=STEPS - 1 if name == ROLL else round(high) - shift,
            )
        return servos
