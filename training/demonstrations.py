"""Successful demonstrations as training samples."""

from collections.abc import Sequence

from evorl.episodes import subsets
from evorl.episodes.dataset import Dataset
from evorl.episodes.reader import FrameReader
from evorl.spec.control import EpisodeKind, Outcome
from evorl.spec.errors import DatasetError
from evorl.spec.interface import Interface
from evorl.spec.views import View


class Demonstrations:
    """`starts` are the frames to sample. A chunk stops at a hold, a trim or an exclusion."""

    def __init__(self, datasets: Sequence[Dataset], interface: Interface, view: View) -> None:
        self.view = view
        self.reader = FrameReader(datasets, interface, view=view)
        wanted = (EpisodeKind.DEMONSTRATION, Outcome.SUCCESS, False)
        for dataset in datasets:
            cards = [card for owner, card in self.reader.episodes if owner is dataset]
            if not any((it.kind, it.outcome, it.discarded) == wanted for it in cards):
                raise DatasetError(
                    f"{dataset.layout.root} has no successful demonstration among its {len(cards)} "
                    "episodes. Record some with evorl collect and no --policy, and mark them as "
                    "successes."
                )
        self.starts = self.reader.select(subsets.demonstrations)
        if not len(self.starts):
            raise DatasetError("The arms never move in these demonstrations.")
        self.episodes = self.reader.episodes_in(self.starts)
        self.tasks = list(
            dict.fromkeys(self.reader.episodes[it][1].instruction for it in self.episodes)
        )
