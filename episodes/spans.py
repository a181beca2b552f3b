"""Runs of frames. Every span includes its start, and stops before its end."""

import re
from collections.abc import Iterable
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

Span = tuple[int, int]


def runs_of(values: NDArray[Any]) -> list[tuple[Any, int, int]]:
    """Each stretch of equal values: the value, and its span."""
    edges = [0, *(np.flatnonzero(values[1:] != values[:-1]) + 1).tolist(), len(values)]
    return [(values[start].item(), start, end) for start, end in pairwise(edges) if start < end]


def spans_where(mask: NDArray[np.bool_]) -> list[Span]:
    return [(start, end) for is_set, start, end in runs_of(mask) if is_set]


def merged(spans: Iterable[Span]) -> list[Span]:
    """In order, with those that touch or overlap made one."""
    result: list[Span] = []
    for start, end in sorted(spans):
        if result and start <= result[-1][1]:
            result[-1] = result[-1][0], max(result[-1][1], end)
        else:
            result.append((start, end))
    return result


def without(spans: Iterable[Span], holes: Iterable[Span]) -> list[Span]:
    result, holes = [], merged(holes)
    for start, end in spans:
        for hole_start, hole_end in holes:
            if start < hole_end and hole_start < end:
                result.append((start, hole_start))
                start = hole_end
        result.append((start, end))
    return [(start, end) for start, end in result if start < end]


def common(spans: list[Span], others: list[Span]) -> list[Span]:
    """The frames in both. Each list is in order, and apart."""
    result, at = [], 0
    for start, end in spans:
        while at < len(others) and others[at][1] <= start:
            at += 1
        for other_start, other_end in others[at:]:
            if other_start >= end:
                break
            result.append((max(start, other_start), min(end, other_end)))
    return result


def mask_of(spans: Iterable[Span], frames: int) -> NDArray[np.bool_]:
    mask = np.zeros(frames, bool)
    for start, end in spans:
        mask[start:end] = True
    return mask


def parse_span(text: str) -> Span:
    """`40..90` is the form that no spreadsheet takes for a date or a time."""
    if not (match := re.fullmatch(r"\s*(\d{1,9})\s*(?:\.\.|…|:)\s*(\d{1,9})\s*", text)):
        raise ValueError(f"write frames as START..END, such as 40..90, not {text!r}")
    return int(match[1]), int(match[2])


def show_spans(spans: Iterable[Span]) -> str:
    return " ".join(f"{start}..{end}" for start, end in spans)
