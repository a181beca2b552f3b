"""Other people's names for joints and cameras, and ours."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from evorl.spec.embodiment import EMBODIMENTS, SO101, side_by_side
from evorl.spec.errors import DatasetError
from evorl.spec.rig import SIDES

_FILLER = {
    "pos",
    "position",
    "qpos",
    "arm",
    "main",
    "follower",
    "leader",
    "puppet",
    "master",
    "rad",
}
_NOT_A_POSITION = {
    "vel",
    "velocity",
    "qvel",
    "speed",
    "effort",
    "torque",
    "force",
    "current",
    "torso",
    "lift_height",
}
_FIXED_CAMERA = {"top", "high", "head", "front", "overhead", "right_front"}
_CAMERA_FILLER = {
    "cam",
    "camera",
    "rgb",
    "color",
    "colour",
    "image",
    "images",
    "observation",
    "observations",
}


class Parsed(NamedTuple):
    side: str
    part: str | int  # a name, or a joint's number


def _words(name: str) -> list[str]:
    return re.findall(r"[a-z]+|\d+", name.lower())


def _parse(name: str) -> Parsed:
    words = _words(name)
    side = next((side for side in SIDES if side in words), "")
    rest = [word for word in words if word != side and word not in _FILLER]
    if "gripper" in rest and not _NOT_A_POSITION & set(rest):
        return Parsed(side, "gripper")
    is_numbered = rest[:-1] in (["j"], ["joint"], ["q"]) or (len(rest) == 1 and "arm" in words)
    if is_numbered and rest[-1].isdecimal():
        return Parsed(side, int(rest[-1]))
    return Parsed(side, "_".join(rest))


def role_of(name: str) -> str:
    """`angle`, `gripper`, or `other` for a base, a torso, a wrench and the like."""
    part = _parse(name).part
    if part == "gripper":
        return "gripper"
    return "angle" if isinstance(part, int) or part in SO101.names else "other"


def as_embodiment(names: Sequence[str], robot: str) -> dict[str, str] | None:
    """Our names, in our order, each with the given name that it stands for. None if they differ."""
    parsed = {name: _parse(name) for name in names}
    numbers = [it.part for it in parsed.values() if isinstance(it.part, int)]
    shift = 1 - min(numbers, default=1)  # some count from 0
    sides = sorted({it.side for it in parsed.values()})
    given = {}
    for name, (side, part) in parsed.items():
        joint = f"joint_{part + shift}" if isinstance(part, int) else part
        given[f"{side}_" * (len(sides) > 1) + f"{joint}.pos"] = name
    ours = side_by_side(dict.fromkeys(sides, EMBODIMENTS[robot].joints)).names
    is_match = (
        len(given) == len(names) and set(given) == set(ours) and sides in ([*SIDES], sides[:1])
    )
    return {name: given[name] for name in ours} if is_match else None


def robot_in(robot_type: str) -> str | None:
    """Only where the type says so. A plain Piper, or just its maker, is not a PiperX."""
    letters = "".join(_words(robot_type))
    if "piperx" in letters:
        return "piperx"
    return "so101" if re.search(r"so(10[01]|follower)", letters) else None


def camera_names(keys: Sequence[str], like: str | None, renames: dict[str, str]) -> dict[str, str]:
    """By video key. `like` is the robot whose usual names to use, where the roles are plain."""
    names = {
        key: re.sub(r"\W+", "_", re.sub(r"^observations?\.(images?\.)?", "", key), flags=re.ASCII)
        for key in keys
    }
    for old, new in renames.items():
        if old not in (*keys, *names.values()):
            raise DatasetError(
                f"--camera: there is no camera {old}. There are {', '.join(names.values())}."
            )
        if not re.fullmatch(r"[A-Za-z]\w{0,39}", new, re.ASCII):
            raise DatasetError(f"--camera: {new!r} must be ASCII letters, digits and underscores.")
    chosen = {key: renames.get(key) or renames.get(name) for key, name in names.items()}
    usual = {
        key: chosen[key] or (like and _usual_name(name, like)) or name
        for key, name in names.items()
    }
    taken = list(usual.values())
    result = {
        key: it if chosen[key] or taken.count(it) == 1 else names[key] for key, it in usual.items()
    }
    if len(set(result.values())) < len(result):
        raise DatasetError(
            "Two cameras would have one name. Give each its own with --camera OLD=NEW."
        )
    return result


def _usual_name(name: str, robot: str) -> str | None:
    fixed, *wrists = EMBODIMENTS[robot].cameras
    words = [word for word in _words(name) if word not in _CAMERA_FILLER]
    for side, wrist in zip(SIDES, wrists, strict=True):
        if sorted(words) in (sorted([side, "wrist"]), sorted([side, "hand"])):
            return wrist
    return fixed if "_".join(words) in _FIXED_CAMERA else None
