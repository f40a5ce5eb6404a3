"""Draws a report as one page, which has no script and loads nothing."""

import math
from collections.abc import Iterator
from html import escape
from typing import Any

Row = dict[str, Any]
_WIDTH, _HEIGHT, _LEFT, _TOP, _BOTTOM = 1000, 230, 52, 22, 26
_STYLE = """
:root { color-scheme: light dark; --ink: #1f2328; --paper: #fff; --faint: #d8dee4; --dim: #59636e;
  --fine: #0969da; --bad: #cf222e; --wash: #ffebe9 }
@media (prefers-color-scheme: dark) { :root { --ink: #e6edf3; --paper: #0d1117; --faint: #30363d;
  --dim: #9198a1; --fine: #58a6ff; --bad: #ff7b72; --wash: #3c1618 } }
body { font: 15px/1.45 system-ui, sans-serif; color: var(--ink); background: var(--paper);
  max-width: 1000px; margin: 24px auto; padding: 0 16px; overflow-wrap: anywhere }
h1 { font-size: 20px } h2 { font-size: 16px; margin: 18px 0 4px } p { margin: 4px 0 }
svg { width: 100% } text { font-size: 12px; fill: var(--dim) }
.grid { stroke: var(--faint) } .key { color: var(--dim) }
.allowance { fill: none; stroke: var(--dim); stroke-width: 1.5 }
circle { fill: var(--fine) } circle.bad { fill: var(--bad) }
line.first { stroke: var(--bad); stroke-dasharray: 4 3 } text.first { fill: var(--bad) }
.scroll { overflow-x: auto } table { border-collapse: collapse; width: 100%; font-size: 13px }
th, td { text-align: left; padding: 3px 8px; border-bottom: 1px solid var(--faint) }
th, td:not(:nth-child(3)) { white-space: nowrap } td:nth-child(3) { min-width: 18em }
tr.bad { background: var(--wash) } tr.first { font-weight: 600 } tr:target { outline: 2px solid }
"""
_KEY = (
    "A dot is a tensor's relative error, and the dash above it is what rounding explains. A red "
    "dot is a difference: it lies above its dash, or is systematically too large or too small. "
    "Click a dot to go to its row."
)


def _marks(rows: list[tuple[int, Row]], depths: list[int], first: int | None) -> Iterator[str]:
    figures = [row[key] for _, row in rows for key in ("error", "allowance") if row[key]]
    high = math.ceil(math.log10(max(figures, default=1)))
    low = min(max(math.floor(math.log10(min(figures, default=1))), high - 20), high - 2)
    floor = _HEIGHT - _BOTTOM  # where an error of 0 lies

    def height(value: float | None) -> float:
        if not value:
            return _TOP if value is None else floor
        return round(
            _TOP + (floor - 16 - _TOP) * min((high - math.log10(value)) / (high - low), 1), 1
        )

    ticks = range(high, low - 1, -math.ceil((high - low) / 7))
    for label, y in [("0", floor), *((f"1e{k}", height(float(f"1e{k}"))) for k in ticks)]:
        yield f'<line class="grid" x1="{_LEFT}" x2="{_WIDTH}" y1="{y}" y2="{y}"/>'
        yield f'<text x="{_LEFT - 6}" y="{y + 4}" text-anchor="end">{label}</text>'
    yield f'<text x="{_LEFT}" y="{_HEIGHT - 4}">input</text>'
    yield f'<text x="{_WIDTH}" y="{_HEIGHT - 4}" text-anchor="end">loss</text>'
    step = (_WIDTH - _LEFT - 16) / max(len(depths) - 1, 1)
    places = {depth: round(_LEFT + 8 + k * step, 1) for k, depth in enumerate(depths)}
    for number, row in sorted(rows, key=lambda each: bool(each[1]["reason"])):  # red on top
        x = places[row["depth"]]
        if row["allowance"] is not None:
            yield f'<path class="allowance" d="M{x - 3:.1f} {height(row["allowance"])}h6"/>'
        if number == first:
            anchor, beside = ("start", x + 8) if x < _WIDTH / 2 else ("end", x - 8)
            name = escape(f"first difference: {row['module'] or 'the model'}"[:80])
            yield f'<line class="first" x1="{x}" x2="{x}" y1="0" y2="{floor}"/>'
            yield f'<text class="first" x="{beside}" y="12" text-anchor="{anchor}">{name}</text>'
        look = 'class="bad" r="4"' if row["reason"] else 'r="2.5"'
        title = f"<title>{escape(row['tensor'] or row['module'])}</title>"
        dot = f'<circle {look} cx="{x}" cy="{height(row["error"])}">{title}</circle>'
        yield f'<a href="#row{number}" tabindex="-1">{dot}</a>'


def _table(rows: list[tuple[int, Row]], first: int | None, anchors: bool) -> Iterator[str]:
    figures = ("error", "allowance", "bias", "bias_allowance")
    titles = ("Module", "Kind", "Tensor", "Error", "Allowed", "Bias", "Allowed")
    yield f'<div class="scroll"><table><tr>{"".join(f"<th>{each}</th>" for each in titles)}</tr>'
    for number, row in rows:
        cells = [row["module"] or "(the model)", row["kind"], f"{row['tensor']} {row['reason']}"]
        cells += ["" if row[key] is None else f"{row[key]:.1e}" for key in figures]
        marks = f'class="{"bad" * bool(row["reason"])}{" first" * (number == first)}"'
        marks += f' id="row{number}"' * anchors
        yield f"<tr {marks}>{''.join(f'<td>{escape(each)}</td>' for each in cells)}</tr>"
    yield "</table></div>"


def _body(lines: list[str], report: dict[str, Any]) -> Iterator[str]:
    rows = list(enumerate(report["checks"]))
    differences = [each for each in rows if each[1]["reason"]]
    first = differences[0][0] if differences else None
    yield f"<h1>{escape(lines[0])}</h1>"
    yield from (f"<p>{escape(line)}</p>" for line in lines[1:])
    depths = sorted({row["depth"] for _, row in rows})
    for title, backward in (("Forward", False), ("Backward", True)):
        # Weights that agree would only crowd the chart.
        some = [
            (number, row)
            for number, row in rows
            if (row["kind"] == "backward") == backward
            and (row["kind"] != "weights" or row["reason"])
        ]
        yield f'<h2>{title}</h2><svg id="{title.lower()}" viewBox="0 0 {_WIDTH} {_HEIGHT}" '
        yield f'role="img" aria-label="{title}: error and allowance along the model">'
        yield from _marks(some, depths, first)
        yield "</svg>"
    yield f'<p class="key">{_KEY}</p>'
    if differences:
        yield "<h2>Differences</h2>"
        yield from _table(differences, first, False)
    yield "<h2>All checks</h2>"
    yield from _table(rows, first, True)
    for key, title in (("only_in_reference", "the reference"), ("only_in_run", "this run")):
        if report[key]:
            yield f"<h2>Only in {title}</h2><p>{escape(', '.join(report[key]))}</p>"
    for key, title in (("reference", "The reference"), ("run", "This run")):
        facts = ", ".join(f"{name} {value}" for name, value in report[key].items())
        yield f"<h2>{title}</h2><p>{escape(facts)}</p>"


def html(lines: list[str], report: dict[str, Any]) -> str:
    """Return the page, given a report's text and its plain values."""
    head = (
        '<!doctype html><html lang="en"><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        '<meta http-equiv="Content-Security-Policy" '
        "content=\"default-src 'none'; style-src 'unsafe-inline'\">"
        f"<title>samedice: {escape(lines[0])}</title><style>{_STYLE}</style>"
    )
    return "\n".join([head, *_body(lines, report), "</html>\n"])
