"""The kinds of array that cross package borders."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Vector = NDArray[np.float64]
Image = NDArray[np.uint8]  # height × width × RGB
Mask = NDArray[np.bool_]
Columns = dict[str, NDArray[Any]]  # of a table, by name
