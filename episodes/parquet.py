"""Reading a parquet file, with errors that name the cause."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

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
