"""What fine-tuning needs of any policy."""

from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any

from torch import Tensor

from evorl.policy.transforms import Normalisation
from evorl.spec.interface import Interface
from evorl.spec.views import View
from evorl.training.team import Team
from evorl.training.trainer import Course
from evorl.training.tuning.mixture import Mixture
from evorl.training.tuning.samples import Sampler


class Learner(ABC):
    """No weight is read before `course`."""

    interface: Interface
    view: View
    chunk_steps: int
    is_new: bool  # to this task, so that its statistics come from the demonstrations
    is_small: bool = False
    is_advantage_conditioned: bool = False
    max_delay_steps: int = 0

    @abstractmethod
    def adapt(self, mixture: Mixture, tasks: list[str]) -> Normalisation:
        """Take what is needed from the data, and give the statistics that will be used."""

    @abstractmethod
    def course(self, team: Team, sampler: Sampler) -> Course: ...

    @abstractmethod
    def write(self, weights: dict[str, Tensor], history: dict[str, Any], folder: Path) -> None:
        """From the objective's weights."""
