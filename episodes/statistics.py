"""LeRobot's figures for a column. Quantiles are not among them: parts' cannot be combined."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Json = dict[str, Any]


def statistics(values: NDArray[Any], shape: tuple[int, ...], frames: int) -> Json:
    values = values.astype(np.float64, order="F")  # summing down a few long columns is far quicker
    figures = {
        "min": values.min(0),
        "max": values.max(0),
        "mean": values.mean(0),
        "std": values.std(0),
    }
    return {
        **{name: figure.reshape(shape).tolist() for name, figure in figures.items()},
        "count": [frames],
    }


def merge_statistics(old: Json, new: Json) -> Json:
    a, b = ({name: np.array(value) for name, value in side.items()} for side in (old, new))
    share = (b["count"] / (a["count"] + b["count"])).item()
    shift = b["mean"] - a["mean"]
    variance = (1 - share) * a["std"] ** 2 + share * b["std"] ** 2 + share * (1 - share) * shift**2
    merged = {
        "min": np.minimum(a["min"], b["min"]),
        "max": np.maximum(a["max"], b["max"]),
        "mean": a["mean"] + share * shift,
        "std": np.sqrt(variance),
        "count": a["count"] + b["count"],
    }
    return {name: value.tolist() for name, value in merged.items()}
