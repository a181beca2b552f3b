"""Words that several commands take."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated

import typer

from evorl.spec.errors import EvorlError

MAX_EPISODES_NAMED = 10_000_000

DatasetArgument = Annotated[Path, typer.Argument(help="The dataset's folder.", metavar="DIR")]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON.")]


def episode_numbers(text: str) -> list[int]:
    """From `3`, `3,5` or `5-9`, which includes 9."""
    numbers: list[int] = []
    for part in text.split(","):
        match = re.fullmatch(r"\s*(\d{1,9})(?:\s*-\s*(\d{1,9}))?\s*", part)
        if not match or not 0 <= int(match[2] or match[1]) - int(match[1]) < MAX_EPISODES_NAMED:
            raise EvorlError(f"Name episodes as 3, or 3,5, or 5-9, not {part.strip()!r}.")
        numbers += range(int(match[1]), int(match[2] or match[1]) + 1)
    return list(dict.fromkeys(numbers))


def one_of(flag: str, typed: str | None, choices: Iterable[str]) -> str | None:
    """In any case, and in American spelling too."""
    if typed is None:
        return None
    word = (
        typed.strip()
        .lower()
        .replace("meter", "metre")
        .replace("lized", "lised")
        .replace("labeled", "labelled")
    )
    word = {"deg": "degrees", "rad": "radians", "m": "metres", "millimetres": "mm"}.get(word, word)
    if word not in (known := list(choices)):
        raise EvorlError(f"{flag} must be {', '.join(known[:-1])} or {known[-1]}, not {typed!r}.")
    return word


def renames(flag: str, pairs: list[str] | None) -> dict[str, str]:
    found = {}
    for pair in pairs or []:
        old, _, new = (part.strip() for part in pair.partition("="))
        if not (old and new):
            raise EvorlError(f"{flag} takes OLD=NEW, not {pair!r}.")
        found[old] = new
    return found
