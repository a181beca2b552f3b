"""Rigs and runs for tests."""

from pathlib import Path

from evorl.episodes.annotations import DatasetCard
from evorl.episodes.claim import claim_dataset
from evorl.robot_runtime.run import Run
from evorl.sim.robots import simulated_calibration
from evorl.spec.rig import Rig
from evorl.spec.rig_file import load_rig

TASK = "Insert the screw"
REAL_VIDEOS = Path(__file__).parents[2] / "shared/data/agilex_v21/videos/chunk-000"


def sim_rig(size_px=(320, 240), robot="piperx", **sections) -> Rig:
    """The built-in rig, with some of its settings changed."""
    settings = load_rig(f"sim-{robot}").model_dump(mode="json")
    for camera in settings["cameras"].values():
        camera["width_px"], camera["height_px"] = size_px
    for name, value in sections.items():
        settings[name] = (settings[name] or {}) | value if isinstance(value, dict) else value
    settings["cameras"] = {name: it for name, it in settings["cameras"].items() if it}
    return Rig.model_validate(settings)


def card_for(rig) -> DatasetCard:
    return DatasetCard.of(rig, TASK)


def new_run(rig, root, **changes) -> Run:
    """A run, and the dataset for it to record into."""
    claim_dataset(root, card_for(rig)).close()
    settings = {"id": "run", "task": TASK, "policy": None, "episodes": None, "first_seed": 0}
    return Run(
        rig=rig,
        calibration=simulated_calibration(rig),
        dataset=root,
        scripted_operator=True,
        sockets=root,
        **settings | {"wall_minus_monotonic_ns": 0} | changes,
    )
