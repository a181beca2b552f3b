"""A report in the terminal, and in a spreadsheet."""

import csv
from itertools import zip_longest
from typing import IO, Any

from evorl.episodes import sheet
from evorl.evaluation.metrics import Estimate
from evorl.evaluation.report import Report, Row, Table

# Each one's heading, and the factor that it is shown with.
FIGURES = {
    "asr": ("ASR %", 100),
    "stages_per_hour": ("Stages/h", 1),
    "tasks_per_hour": ("Tasks/h", 1),
    "human_fraction_in_trials": ("Human %, trials", 100),
    "human_fraction_in_collection": ("Human %, collection", 100),
}
KEY = (
    "Each stage shows successes/attempts, with nothing counted after a takeover. "
    "Ranges are 95% intervals."
)


def is_ever_above_zero(table: Table, figure: str) -> bool:
    return any((it := getattr(row, figure)) and it.value for row in table.rows)


def cells(table: Table) -> list[list[tuple[str, ...]]]:
    """The headings and then the rows. A cell's second line, if it has one, is the lesser."""
    stages = [f"U{number}" for number in range(1, len(table.task.stages) + 1)]
    shown = [it for it in FIGURES if "human" not in it or is_ever_above_zero(table, it)]
    headings = ["Checkpoint", "Trials", *stages, *(FIGURES[it][0] for it in shown)]
    rows: list[list[tuple[str, ...]]] = [[tuple(it.split(", ")) for it in headings]]
    for row in table.rows:
        odd = {
            "assisted": row.assisted_trials,
            "void": row.void_trials,
            "repeated": row.repeated_trials,
        }
        notes = ", ".join(f"{count} {what}" for what, count in odd.items() if count)
        rows.append([(row.checkpoint,), (str(row.trials), notes)])
        rows[-1] += [(f"{a}/{b}",) for a, b in zip(row.successes, row.attempts, strict=True)]
        rows[-1] += [_figure(getattr(row, it), FIGURES[it][1]) for it in shown]
    return rows


def as_text(report: Report) -> str:
    lines = []
    for table in report.tables:
        grid = [line for row in cells(table) for line in zip_longest(*row, fillvalue="")]
        widths = [max(map(len, column)) for column in zip(*grid, strict=True)]
        lines += [
            f"{table.task.name} on {', '.join(table.rigs)}: {table.task.limit_s:g} s a trial",
            "",
        ]
        for first, *others in grid:
            padded = map(str.rjust, others, widths[1:])
            lines.append("  ".join([first.ljust(widths[0]), *padded]).rstrip())
        lines += ["", *(it.statement for it in table.comparisons), *[""] * bool(table.comparisons)]
    return "\n".join([*lines, KEY])


def write_csv(report: Report, file: IO[str]) -> None:
    """The mark at its start tells Excel that it is UTF-8."""
    records = [_record(table, row) for table in report.tables for row in table.rows]
    file.write("\ufeff")
    writer = csv.DictWriter(file, list(dict.fromkeys(name for it in records for name in it)))
    writer.writeheader()
    writer.writerows({name: sheet.as_text(value) for name, value in it.items()} for it in records)


def _record(table: Table, row: Row) -> dict[str, Any]:
    record = {"task": table.task.name, "rigs": " ".join(table.rigs)} | row.model_dump(
        exclude={"successes", "attempts", *FIGURES}
    )
    for number, (successes, attempts) in enumerate(
        zip(row.successes, row.attempts, strict=True), 1
    ):
        record |= {f"u{number}_successes": successes, f"u{number}_attempts": attempts}
    for name in FIGURES:
        if it := getattr(row, name):
            record |= {name: it.value, f"{name}_low": it.low, f"{name}_high": it.high}
    for it in table.comparisons:
        if it.checkpoint == row.checkpoint:
            record |= {"baseline": it.baseline, f"{it.metric}_difference": it.difference}
            record |= {
                f"{it.metric}_p_value": it.p_value,
                f"{it.metric}_established": it.is_established,
            }
    return record


def _figure(estimate: Estimate | None, factor: float) -> tuple[str, ...]:
    if not estimate:
        return ("-",)
    return (
        f"{factor * estimate.value:.2f}",
        f"{factor * estimate.low:.1f}–{factor * estimate.high:.1f}",
    )
