"""Comparing a camera's view with a stored one, although the things on the table have moved."""

from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from evorl.spec.images import decode_jpeg

SIZE = 192, 144
REACH = 36, 27  # the furthest shift that is looked for, in pixels of that size
STRONG_EDGE = 24.0  # stronger ones count no more, so that one bright thing cannot outvote a room


class Match(NamedTuple):
    likeness: float  # from 0 to 1, at the best shift
    likeness_in_place: float
    shift_share: float  # of the image's width


def compare(stored_jpeg: bytes, jpeg: bytes) -> Match:
    (x, y), stored = REACH, _edges(stored_jpeg)
    padded = cv2.copyMakeBorder(_edges(jpeg), y, y, x, x, cv2.BORDER_CONSTANT)
    scores = np.nan_to_num(cv2.matchTemplate(padded, stored, cv2.TM_CCORR_NORMED))
    best_y, best_x = np.unravel_index(scores.argmax(), scores.shape)
    shift_px = float(np.hypot(best_x - x, best_y - y))
    return Match(float(scores.max()), float(scores[y, x]), shift_px / SIZE[0])


def brightness(jpeg: bytes) -> float:
    return float(decode_jpeg(jpeg)[::8, ::8].mean())


def _edges(jpeg: bytes) -> NDArray[np.float32]:
    """Signed gradients, which a change of light leaves much as they were."""
    grey = cv2.cvtColor(decode_jpeg(jpeg), cv2.COLOR_RGB2GRAY)
    small = cv2.GaussianBlur(cv2.resize(grey, SIZE, interpolation=cv2.INTER_AREA), (0, 0), 1.0)
    gradients = np.dstack([cv2.Sobel(small, cv2.CV_32F, dx, 1 - dx) for dx in (0, 1)])
    edges = np.asarray(gradients, np.float32) * (128 / max(float(small.mean()), 1.0))
    return np.asarray(
        edges / (np.linalg.norm(edges, axis=2, keepdims=True) + STRONG_EDGE), np.float32
    )
