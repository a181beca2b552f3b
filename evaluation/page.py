"""A report as one HTML file, which loads nothing and runs nothing."""

from html import escape

from evorl.evaluation.report import Report, Table
from evorl.evaluation.tables import FIGURES, KEY, cells, is_ever_above_zero
from evorl.spec.axes import ticks

WIDTH, HEIGHT, LEFT, TOP, BOTTOM = 440, 270, 46, 12, 200
MAX_LABEL_CHARACTERS = 16
STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; color: #1c2230; max-width: 62rem; margin: 2rem auto;
  padding: 0 1.25rem; overflow-wrap: break-word }
h1 { font-size: .95rem; color: #626b7d; font-weight: 600 } h2 { margin: 0; font-size: 1.6rem }
p, small, .stages { color: #626b7d } small { display: block; font-size: .78rem; font-weight: 400 }
section { margin-bottom: 3rem } .wide { overflow-x: auto }
table { border-collapse: collapse; width: 100%; font-variant-numeric: tabular-nums }
th, td { padding: .55rem .6rem; text-align: right; vertical-align: top; white-space: nowrap;
  border-bottom: 1px solid #e2e5ec }
tr > :first-child { text-align: left; padding-left: 0 } th { border-color: #1c2230 }
.verdicts { padding: 0; list-style: none }
.verdicts li { margin: .5rem 0; padding: .55rem .9rem; border-left: 4px solid #aab1c0;
  background: #f4f5f8 }
.verdicts .better { border-color: #15875f; background: #e9f7f1 }
.verdicts .worse { border-color: #cf3b2f; background: #fdeeec }
.plots { display: grid; grid-template-columns: repeat(auto-fill, minmax(20rem, 1fr));
  gap: 1rem 2rem }
figure { margin: 0 } figcaption { font-weight: 600 } text { font-size: 12px; fill: #626b7d }
.grid { stroke: #e2e5ec } .range { stroke: #9db8ee; stroke-width: 6; stroke-linecap: round }
polyline { fill: none; stroke: #2559c7; stroke-width: 1.5 } circle { fill: #2559c7 }
"""


def as_page(report: Report) -> str:
    return (
        '<!doctype html><html lang="en"><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        """<meta http-equiv="Content-Security-Policy" content="default-src 'none'; """
        """style-src 'unsafe-inline'">"""
        f"<title>evorl report</title><style>{STYLE}</style><h1>evorl report</h1>"
        f"{''.join(map(_section, report.tables))}</html>\n"
    )


def _section(table: Table) -> str:
    def row(tag: str, parts: list[tuple[str, ...]]) -> str:
        inner = (
            escape(first) + "".join(f"<small>{escape(it)}</small>" for it in rest)
            for first, *rest in parts
        )
        return f"<tr>{''.join(f'<{tag}>{it}</{tag}>' for it in inner)}</tr>"

    task, (headings, *rows) = table.task, cells(table)
    stages = " · ".join(f"U{number} {it}" for number, it in enumerate(task.stages, 1))
    verdicts = "".join(
        f'<li class="{("better" if it.difference > 0 else "worse") * it.is_established}">'
        f"{escape(it.statement)}</li>"
        for it in table.comparisons
    )
    plotted = [it for it in FIGURES if is_ever_above_zero(table, it)]
    return (
        f"<section><h2>{escape(task.name)}</h2>"
        f"<p>“{escape(task.instruction)}” on {escape(', '.join(table.rigs))}, "
        f"in trials of up to {task.limit_s:g} s.<br>{escape(stages)}</p>"
        f'<div class="wide"><table>{row("th", headings)}'
        f"{''.join(row('td', it) for it in rows)}</table></div>"
        f'<p><small>{KEY}</small></p><ul class="verdicts">{verdicts}</ul>'
        f'<div class="plots">{"".join(_plot(table, it) for it in plotted)}</div></section>'
    )


def _plot(table: Table, figure: str) -> str:
    (title, factor), estimates = FIGURES[figure], [getattr(row, figure) for row in table.rows]
    highest, parts, points = max(factor * it.high for it in estimates if it), [], []

    def y(value: float) -> str:
        return f"{BOTTOM - (BOTTOM - TOP) * value / highest:.1f}"

    for level in ticks(0, highest, 5):
        parts.append(
            f'<line class="grid" x1="{LEFT}" x2="{WIDTH}" y1="{y(level)}" y2="{y(level)}"/>'
        )
        parts.append(
            f'<text x="{LEFT - 8}" y="{y(level)}" dy="4" text-anchor="end">{level:g}</text>'
        )
    for place, (row, it) in enumerate(zip(table.rows, estimates, strict=True)):
        x = round(LEFT + (WIDTH - LEFT) * (place + 0.5) / len(estimates))
        name = escape(row.checkpoint.rpartition("-")[0][-MAX_LABEL_CHARACTERS:])
        parts.append(
            f'<text transform="translate({x} {BOTTOM + 18}) rotate(-25)" '
            f'text-anchor="end">{name}</text>'
        )
        if it:
            low, middle, high = (y(factor * value) for value in (it.low, it.value, it.high))
            parts.append(f'<line class="range" x1="{x}" x2="{x}" y1="{low}" y2="{high}"/>')
            parts.append(f'<circle cx="{x}" cy="{middle}" r="5"/>')
            points.append(f"{x},{middle}")
    return (
        f'<figure><figcaption>{title}</figcaption><svg viewBox="0 0 {WIDTH} {HEIGHT}" role="img" '
        f'aria-label="{title}">{"".join(parts)}'
        f'<polyline points="{" ".join(points)}"/></svg></figure>'
    )
