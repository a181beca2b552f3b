"""What a rig, a dataset and a checkpoint must agree on. They bind by name, never by position."""

from evorl.spec.record import Record


class Interface(Record):
    fps: int
    joint_units: dict[str, str]  # in the order of this side's vectors
    cameras: list[str]

    def unmet_by(self, other: "Interface", other_name: str) -> list[str]:
        """Why `other` cannot stand in for this one. It may have cameras to spare."""
        problems = []
        if other.fps != self.fps:
            problems.append(f"{other_name} runs at {other.fps} fps, not {self.fps}")
        for name, unit in self.joint_units.items():
            if name not in other.joint_units:
                problems.append(f"{other_name} has no joint {name}")
            elif other.joint_units[name] != unit:
                problems.append(f"{other_name} has {name} in {other.joint_units[name]}, not {unit}")
        problems += [
            f"{other_name} has an extra joint {name}"
            for name in other.joint_units
            if name not in self.joint_units
        ]
        problems += [
            f"{other_name} has no camera {name} (it has {', '.join(other.cameras)})"
            for name in self.cameras
            if name not in other.cameras
        ]
        return problems

    def columns_in(self, other: "Interface") -> list[int]:
        """Indices that put one of `other`'s vectors in this side's order."""
        names = list(other.joint_units)
        return [names.index(name) for name in self.joint_units]
