"""Ask this before importing anything else here."""

from importlib.util import find_spec

from evorl.spec.errors import EvorlError


def require_simulator() -> None:
    if not find_spec("mujoco"):
        raise EvorlError("A simulated rig needs MuJoCo. Install evorl's `sim` extra.")
