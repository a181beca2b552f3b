"""An encoder's features of whole episodes. A frozen encoder's are kept, and never made twice."""

import hashlib
import io
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from uuid import uuid4

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from evorl.episodes.annotations import EpisodeCard
from evorl.episodes.dataset import Dataset
from evorl.episodes.frame_cache import footage_key
from evorl.spec.errors import EvorlError
from evorl.spec.files import install, make_folder, writing
from evorl.training.team import Team
from evorl.training.value.model import ValueCard, ValueModel

Episode = tuple[Dataset, EpisodeCard]

FRAMES_AT_ONCE = 16


class Features:
    def __init__(self, team: Team, card: ValueCard, model: ValueModel) -> None:
        self._team, self._model, self._cameras = team, model, card.interface.cameras
        self._folder: Path | None = None
        if card.is_frozen:
            digest = hashlib.sha256()
            for weight in model.encoder.state_dict().values():
                digest.update(weight.cpu().contiguous().numpy().data)
            self._folder = team.resources.cache.expanduser() / "features" / digest.hexdigest()[:16]
        model.eval().to(team.device)

    def prepare(self, episodes: Sequence[Episode]) -> int:
        """Have these in every machine's cache. Returns how many were new."""
        team = self._team
        absent = team.from_main(lambda: self._absent(episodes))
        team.share_out(self._store, [episodes[it] for it in absent], "Encoding")
        ours = episodes[team.local_rank :: team.local_size]  # if the machines share no cache
        team.threaded(self._store, [ours[it] for it in self._absent(ours)], "Encoding")
        team.wait()
        return len(absent)

    def stored(self, episode: Episode) -> NDArray[np.float16]:
        """(frames, cameras, width)."""
        path = self._store(episode)
        try:
            features: NDArray[np.float16] = np.load(path, mmap_mode="r")
        except (ValueError, EOFError) as error:
            raise EvorlError(f"{path} is damaged. Delete it, and it is made again.") from error
        return features

    @torch.inference_mode()
    def values(self, episode: Episode) -> NDArray[np.float32]:
        """Of the frames that its trim keeps."""
        stored = [torch.tensor(self.stored(episode))] if self._folder else None
        parts = [
            self._model.values(it.to(self._team.device).float())
            for it in stored or self._encoded(episode)
        ]
        return torch.cat(parts).cpu().numpy()[slice(*episode[1].kept)]

    def _encoded(self, episode: Episode) -> Iterator[Tensor]:
        dataset, card = episode
        encoder = self._model.encoder
        views = (list(map(encoder.view.of, it)) for it in dataset.views(card, self._cameras))
        while batch := list(islice(views, FRAMES_AT_ONCE)):
            with self._team.half_precision():
                features = encoder(torch.from_numpy(np.array(batch)).to(self._team.device))
            yield features

    @torch.inference_mode()
    def _store(self, episode: Episode) -> Path:
        if not (path := self._path(episode)).exists():
            content, staged = io.BytesIO(), path.with_suffix(f".{uuid4().hex}")
            np.save(content, torch.cat(list(self._encoded(episode))).half().cpu().numpy())
            with writing(path):
                make_folder(path.parent)
                staged.write_bytes(content.getbuffer())
                install(staged, path)
        return path

    def _absent(self, episodes: Sequence[Episode]) -> list[int]:
        return [at for at, episode in enumerate(episodes) if not self._path(episode).exists()]

    def _path(self, episode: Episode) -> Path:
        assert self._folder is not None
        return (
            self._folder / f"{footage_key(*episode, self._cameras, self._model.encoder.view)}.npy"
        )
