"""Round numbers for a chart's axis."""

from math import floor, log10


def ticks(low: float, high: float, most: int) -> list[float]:
    unit = 10.0 ** floor(log10((high - low) / most))
    step = next(unit * it for it in (1, 2, 5, 10) if (high - low) / (unit * it) <= most)
    return [round(it * step, 9) for it in range(-floor(-low / step), floor(high / step) + 1)]
