"""Frames from many datasets under one integer index. Opening it reads only the episodes' cards."""

import os
from collections import OrderedDict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from math import inf
from pathlib import Path
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from evorl.episodes.annotations import EpisodeCard
from evorl.episodes.dataset import Dataset
from evorl.episodes.frame_cache import CachedEpisode, FrameCache
from evorl.episodes.subsets import Subset, everything
from evorl.episodes.video import VideoReader
from evorl.spec.arrays import Image
from evorl.spec.control import ControlSource
from evorl.spec.errors import DatasetError
from evorl.spec.interface import Interface
from evorl.spec.views import View

Indices = NDArray[np.int64]
Floats = NDArray[np.float32]
Value = TypeVar("Value")

TABLES_KEPT = 2000  # about 250 MB of the paper's episodes
OPEN_VIDEOS = 96
OPEN_CACHE_FILES = 500


class Frame(NamedTuple):
    state: Floats
    action: Floats
    source: ControlSource
    task: str
    images: dict[str, Image]


class Chunks(NamedTuple):
    actions: Floats  # (samples, steps, joints); invalid steps repeat the last valid one
    valid: NDArray[np.bool_]


class Selection:
    """Runs of the reader's frames, which stand for a list of them that is never made."""

    def __init__(self, starts: Indices, ends: Indices) -> None:
        self.starts, self.ends = starts, ends
        self._before = np.concatenate([[0], np.cumsum(ends - starts)])

    def __len__(self) -> int:
        return int(self._before[-1])

    def __getitem__(self, positions: Indices) -> Indices:
        """The reader's indices of this selection's frames at these positions."""
        runs = np.searchsorted(self._before, positions, side="right") - 1
        indices: Indices = self.starts[runs] + positions - self._before[runs]
        return indices

    def draw(self, random: np.random.Generator, count: int) -> Indices:
        return self[random.integers(len(self), size=count)]

    def frames_left(self, indices: Indices) -> Indices:
        """From each to the end of its run, itself included."""
        left: Indices = self.ends[np.searchsorted(self.starts, indices, side="right") - 1] - indices
        return left


class Recent(Generic[Value]):
    """What was last used. A forked worker starts afresh, as it must not share a file's position."""

    def __init__(self, size: int) -> None:
        self._size, self._owner = size, os.getpid()
        self._values: OrderedDict[object, Value] = OrderedDict()

    def __reduce__(self) -> tuple[Any, ...]:
        return Recent, (self._size,)

    def get(self, key: object, load: Callable[[], Value]) -> Value:
        if self._owner != os.getpid():
            self._owner, self._values = os.getpid(), OrderedDict()
        if key not in self._values:
            self._values[key] = load()
            if len(self._values) > self._size:
                getattr(self._values.popitem(last=False)[1], "close", tuple)()
        self._values.move_to_end(key)
        return self._values[key]


class FrameReader:
    """Frames are numbered through every episode of each dataset in turn, so labels move none.

    Vectors and cameras come in `interface`'s order, which defaults to the first dataset's.
    With a `view`, images are fitted to it. Use one reader in each thread.
    """

    def __init__(
        self,
        datasets: Sequence[Dataset],
        interface: Interface | None = None,
        *,
        view: View | None = None,
    ) -> None:
        self.interface = interface or datasets[0].card.interface
        self._view = view
        self._cache: Callable[[], FrameCache] | None = None
        self.episodes: list[tuple[Dataset, EpisodeCard]] = []
        for dataset in datasets:
            name = str(dataset.layout.root)
            if problems := self.interface.unmet_by(dataset.recorded_card.interface, name):
                raise DatasetError(f"A dataset does not fit the others: {'; '.join(problems)}.")
            self.episodes += [(dataset, card) for card in dataset.episodes()]
        lengths = [card.frames for _, card in self.episodes]
        self.first_indices: Indices = np.cumsum([0, *lengths], dtype=np.int64)
        self._tables: Recent[tuple[Floats, Floats]] = Recent(TABLES_KEPT)
        self._videos: Recent[VideoReader] = Recent(OPEN_VIDEOS)
        self._cached: Recent[CachedEpisode | None] = Recent(OPEN_CACHE_FILES)

    def __len__(self) -> int:
        return int(self.first_indices[-1])

    def __getitem__(self, index: int) -> Frame:
        episode, frame = self.locate(index)
        card, (states, actions) = self.episodes[episode][1], self.vectors(episode)
        source = next(source for source, _, end in card.control if frame < end)
        images = dict(zip(self.interface.cameras, self._views(episode, frame), strict=True))
        return Frame(states[frame].copy(), actions[frame].copy(), source, card.instruction, images)

    def locate(self, index: int) -> tuple[int, int]:
        """The place in `episodes`, and the frame's number in that episode."""
        if not 0 <= index < len(self):
            raise IndexError(f"frame {index} is outside 0..{len(self)}")
        episode = int(self.first_indices.searchsorted(index, side="right")) - 1
        return episode, int(index - self.first_indices[episode])

    def select(self, subset: Subset = everything) -> Selection:
        firsts = self.first_indices.tolist()
        spans = [
            (first + start, first + end)
            for first, (_, card) in zip(firsts, self.episodes, strict=False)
            for start, end in subset(card)
        ]
        return Selection(*np.array(spans, np.int64).reshape(-1, 2).T)

    def episodes_in(self, selection: Selection) -> list[int]:
        places = self.first_indices.searchsorted(selection.starts, side="right") - 1
        return list(map(int, np.unique(places)))

    def vectors(self, episode: int) -> tuple[Floats, Floats]:
        """One episode's states and actions."""
        return self._tables.get(episode, lambda: self._read_vectors(episode))

    def states(self, indices: Indices) -> Floats:
        return np.array(
            [self.vectors(episode)[0][frame] for episode, frame in self._places(indices)]
        )

    def tasks(self, indices: Indices) -> list[str]:
        return [self.episodes[episode][1].instruction for episode, _ in self._places(indices)]

    def images(self, indices: Indices) -> Image:
        """Samples × cameras × height × width × RGB."""
        return np.array([self._views(*place) for place in self._places(indices)])

    def chunks(self, indices: Indices, steps: int, within: Selection) -> Chunks:
        """The actions from each frame on. A chunk stops where its run in `within` does."""
        left = within.frames_left(indices)
        return Chunks(self.actions(indices, steps, left), np.arange(steps) < left[:, None])

    def actions(self, indices: Indices, steps: int, frames_left: Indices) -> Floats:
        """Past the frames that each has left, its last action repeats."""
        ahead = np.minimum(np.arange(steps), frames_left[:, None] - 1)
        places = zip(self._places(indices), ahead, strict=True)
        return np.array([self.vectors(episode)[1][frame + it] for (episode, frame), it in places])

    def cache_images(
        self, folder: Path, selection: Selection, max_bytes: float = inf
    ) -> Iterator[None]:
        """Decode the selection's episodes into the folder, once, as far as they fit.

        Yields for each, as it is done. From then on, a frame is the same whether cached or not.
        """
        cache = self.use_cache(folder)
        wanted = [self.episodes[it] for it in self.episodes_in(selection)]
        cache.bound(max_bytes, wanted)
        with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
            yield from pool.map(lambda episode: cache.fill(*episode), wanted)
        self.use_cache(folder)

    def use_cache(self, folder: Path) -> FrameCache:
        if self._view is None:
            raise ValueError("a frame cache needs the reader's view")
        self._cache = partial(FrameCache, folder, self.interface.cameras, self._view)
        self._cached = Recent(OPEN_CACHE_FILES)
        return self._cache()

    def _places(self, indices: Indices) -> Iterator[tuple[int, int]]:
        return map(self.locate, indices.tolist())

    def _read_vectors(self, episode: int) -> tuple[Floats, Floats]:
        dataset, card = self.episodes[episode]
        order = self.interface.columns_in(dataset.recorded_card.interface)
        columns = dataset.columns(card.episode_index, ["observation.state", "action"])
        if (rows := len(columns["action"])) != card.frames:
            path = dataset.layout.data(card.episode_index)
            raise DatasetError(f"{path} has {rows} rows, and its card says {card.frames}")
        return columns["observation.state"][:, order], columns["action"][:, order]

    def _views(self, episode: int, frame: int) -> list[Image]:
        dataset, card = self.episodes[episode]
        cache = self._cache
        if cache and (cached := self._cached.get(episode, lambda: cache().open(dataset, card))):
            return cached.views(frame)

        def view(camera: str) -> Image:
            def open_video() -> VideoReader:
                return VideoReader(
                    dataset.layout.video(camera, card.episode_index), self.interface.fps
                )

            image = self._videos.get((episode, camera), open_video).image(frame)
            if self._view is None:
                return image
            return self._view.unpack(self._view.pack(image)) if cache else self._view.of(image)

        return [view(camera) for camera in self.interface.cameras]
