"""Reading a parquet file, with errors that name the cause."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from evorl.episodes.layout import describe_unreadable
from evorl.spec.errors import DatasetError


@contextmanager
def open_table(path: Path, names: Sequence[str] | None = None) -> Iterator[pq.ParquetFile]:
    """It must have these columns."""
    try:
        with pq.ParquetFile(path) as file:
            if absent := set(names or ()) - set(file.schema_arrow.names):
                raise DatasetError(f"{path} has no column {', '.join(sorted(absent))}")
            yield file
    except (OSError, pa.ArrowException) as error:
        raise DatasetError(describe_unreadable(path, "parquet table", error)) from error


def read_table(path: Path, names: Sequence[str] | None = None) -> pa.Table:
    with open_table(path, names) as file:
        return file.read(names, use_threads=False)


def to_numpy(column: pa.ChunkedArray) -> NDArray[Any]:
    """A column of lists gives rows × width. Raises ValueError if their lengths differ."""
    array = column.combine_chunks()
    if pa.types.is_nested(array.type):
        if len(array.value_lengths().unique()) > 1:
            raise ValueError("its rows differ in length")
        return np.array(array.flatten()).reshape(len(array), -1)
    values: NDArray[Any] = np.array(array)
    return values.astype(str) if values.dtype == object else values
