"""A progress bar for long work."""

from collections.abc import Iterable, Iterator
from typing import TypeVar

Item = TypeVar("Item")


def with_progress(steps: Iterable[Item], title: str, total: int) -> Iterator[Item]:
    """On standard error, and only on a terminal, so that a report can be piped."""
    from rich.console import Console
    from rich.progress import track

    console = Console(stderr=True)
    yield from track(
        steps, title, total, console=console, transient=True, disable=not console.is_terminal
    )
