"""An episode's values and advantages as a picture, with what a camera saw at the best starts."""

from contextlib import closing
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from evorl.episodes.annotations import EpisodeCard
from evorl.episodes.dataset import Dataset
from evorl.episodes.scores import EpisodeScores
from evorl.episodes.spans import spans_where
from evorl.episodes.video import VideoReader
from evorl.spec.arrays import Image
from evorl.spec.axes import ticks
from evorl.spec.control import ControlSource
from evorl.spec.views import View
from evorl.training.value.model import ValueCard
from evorl.training.value.rewards import returns

Colour = tuple[int, int, int]

# Lengths are in pixels.
WIDTH, HEIGHT, LEFT, RIGHT = 1200, 690, 70, 1180
STILLS, STILL = 6, View(width_px=180, height_px=135)
STILLS_TOP, VALUES, ADVANTAGES, CONTROL = 42, (225, 400), (440, 600), (612, 626)
INK, GREY, FAINT, GOLD, PALE_GOLD = (
    (30, 35, 45),
    (140, 145, 155),
    (228, 230, 235),
    (225, 160, 0),
    (255, 244, 208),
)
BLUE, GREEN = (35, 95, 200), (20, 140, 110)
SOURCES = {ControlSource.POLICY: BLUE, ControlSource.HUMAN: (220, 70, 50), ControlSource.HOLD: GREY}


class _Chart:
    def __init__(self, frames: int, fps: int) -> None:
        self.canvas: Image = np.full((HEIGHT, WIDTH, 3), 255, np.uint8)
        self._last, self._fps = max(1, frames - 1), fps

    def x(self, frames: Any) -> Any:
        return np.rint(LEFT + np.clip(frames, 0, self._last) * (RIGHT - LEFT) / self._last).astype(
            int
        )

    def text(self, words: str, x: int, y: int, colour: Colour = INK, align: float = 0) -> int:
        """Returns where it ends. `align` is 0 for its start at x, and 1 for its end."""
        (width, _), _ = cv2.getTextSize(words, cv2.FONT_HERSHEY_SIMPLEX, 0.5, 1)
        x -= round(align * width)
        cv2.putText(
            self.canvas, words, (x, y), cv2.FONT_HERSHEY_SIMPLEX, 0.5, colour, 1, cv2.LINE_AA
        )
        return x + width

    def legend(self, entries: dict[str, Colour], y: int) -> None:
        x = LEFT
        for words, colour in entries.items():
            x = self.text(words, x, y, colour) + 24

    def shade(self, start: int, end: int, rows: tuple[int, int], colour: Colour) -> None:
        self.canvas[slice(*rows), self.x(start - 0.5) : self.x(end - 0.5) + 1] = colour

    def panel(
        self, rows: tuple[int, int], curves: list[tuple[NDArray[Any], Colour]], dots: NDArray[Any]
    ) -> NDArray[Any]:
        """Returns the points of the last curve, which gets the dots."""
        low = min(0, *(it.min() for it, _ in curves))
        high = max(low + 0.01, 0, *(it.max() for it, _ in curves))

        def y(values: Any) -> Any:
            return np.rint(np.interp(values, (low, high), (rows[1] - 6, rows[0] + 6))).astype(int)

        for level in ticks(low, high, 5):
            self.canvas[y(level), LEFT:RIGHT] = FAINT if level else GREY
            self.text(f"{level:g}", LEFT - 8, y(level) + 5, GREY, align=1)
        for values, colour in curves:
            points = np.stack([self.x(np.arange(len(values))), y(values)], axis=1).astype(np.int32)
            thickness = 2 if values is curves[-1][0] else 1
            cv2.polylines(self.canvas, [points], False, colour, thickness, cv2.LINE_AA)
        for point in points[dots].tolist():
            cv2.circle(self.canvas, point, 4, GOLD, cv2.FILLED, cv2.LINE_AA)
        return points

    def time_axis(self) -> None:
        for time_s in ticks(0, self._last / self._fps, 12):
            self.text(f"{time_s:g} s", self.x(time_s * self._fps), CONTROL[1] + 20, GREY, align=0.5)


def draw_episode(
    dataset: Dataset, card: EpisodeCard, scores: EpisodeScores, value: ValueCard, cut: np.float32
) -> bytes:
    """As a PNG. `cut` is the least advantage that was selected."""
    first, frames, fps = card.kept[0], len(scores.value), value.interface.fps
    chart = _Chart(frames, fps)
    chart.text(
        f"Episode {card.episode_index}: {card.kind}, {card.outcome or 'unlabelled'}. "
        f"{scores.selected.sum()} of {frames} frames selected.",
        *(LEFT, 26),
    )
    for start, end in spans_where(scores.selected):
        for rows in (VALUES, ADVANTAGES):
            chart.shade(start, end, rows, PALE_GOLD)
    for source, start, end in card.control:
        if end > first and start < first + frames:
            chart.shade(start - first, end - first, CONTROL, SOURCES[source])
    actual = returns(scores.reward.astype(float) / value.scale)
    points = chart.panel(VALUES, [(actual, GREY), (scores.value, BLUE)], scores.selected_start)
    line = [(np.full(frames, cut), GOLD)] if np.isfinite(cut) else []
    chart.panel(ADVANTAGES, [*line, (scores.advantage, GREEN)], scores.selected_start)
    chart.time_axis()
    moments, camera = _moments(scores), value.interface.cameras[0]
    with closing(VideoReader(dataset.layout.video(camera, card.episode_index), fps)) as video:
        for slot, frame in enumerate(moments):
            left = LEFT + slot * (RIGHT - LEFT - STILL.width_px) // (STILLS - 1)
            right, bottom = left + STILL.width_px, STILLS_TOP + STILL.height_px
            chart.canvas[STILLS_TOP:bottom, left:right] = STILL.of(video.image(first + frame))
            colour = GOLD if scores.selected_start[frame] else FAINT
            cv2.rectangle(chart.canvas, (left, STILLS_TOP), (right, bottom), colour, 2)
            foot = (left + right) // 2, bottom
            cv2.line(chart.canvas, foot, points[frame].tolist(), colour, 1, cv2.LINE_AA)
    chart.legend({"Value": BLUE, "Actual return": GREY}, VALUES[0] - 8)
    chart.legend({"Advantage": GREEN, "Selected starts, and the cut": GOLD}, ADVANTAGES[0] - 8)
    chart.legend({"In control:": INK} | {str(it): SOURCES[it] for it in SOURCES}, HEIGHT - 14)
    return cv2.imencode(".png", cv2.cvtColor(chart.canvas, cv2.COLOR_RGB2BGR))[1].tobytes()


def _moments(scores: EpisodeScores) -> list[int]:
    """In each equal part of the episode, its best selected start, or else its middle."""
    merit = np.where(scores.selected_start, scores.advantage, -np.inf)
    parts = [it for it in np.array_split(np.arange(len(merit)), STILLS) if len(it)]
    return [
        int(it[merit[it].argmax() if scores.selected_start[it].any() else len(it) // 2])
        for it in parts
    ]
