"""What a rig, a dataset and a checkpoint must agree on. They bind by name, never by position."""

from evorl.spec.record import Record


class Interface(Record):
    fps: int
    joint_units: dict[str, str]  # in the order of this side's vectors
    cameras: list[str]

    def unmet_by(self, other: "Interface", other_name: str) -> list[str]:
        """Why `other` cannot stand in for this one. It may have cameras to spare."""
        ours, theirs = self.joint_units, other.joint_units
        problems = [f"runs at {other.fps} fps, not {self.fps}"] * (other.fps != self.fps)
        if absent := [name for name in ours if name not in theirs]:
            problems.append(f"has no joint {_some(absent)}")
        if extra := [name for name in theirs if name not in ours]:
            problems.append(f"has an extra joint {_some(extra)}")
        if odd := [name for name in ours if theirs.get(name, ours[name]) != ours[name]]:
            problems.append(f"has {_some(odd)} in {theirs[odd[0]]}, not {ours[odd[0]]}")
        if unseen := [name for name in self.cameras if name not in other.cameras]:
            problems.append(f"has no camera {', '.join(unseen)} (only {', '.join(other.cameras)})")
        return [f"{other_name} {problem}" for problem in problems]

    def columns_in(self, other: "Interface") -> list[int]:
        """Indices that put one of `other`'s vectors in this side's order."""
        names = list(other.joint_units)
        return [names.index(name) for name in self.joint_units]


def _some(names: list[str]) -> str:
    """Another robot differs in every joint, and one name says as much as all."""
    return names[0] + f" (and {len(names) - 1} more)" * (len(names) > 1)
