"""Draws the results as an SVG: a panel for each case, wins to the right and losses to the left.

It has no background, and its colours are mid-tones, so that it suits light and dark pages.
"""

import math
from collections.abc import Iterator
from xml.sax.saxutils import escape

from results import Results, Table

INK, WIN, LOSS = "#7a828c", "#2f81d6", "#d9610f"
MEAN = "geometric mean"
COLUMNS = 3
PANEL, ROW, LETTER = 210, 19, 7
# Room for the number beside the longest bar.
NUMBER = 40


def text(x: float, y: float, words: str, anchor: str = "start", style: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}"{style}>{escape(words)}</text>'


def bars(table: Table, rows: list[str], axis: float, top: int, scale: float) -> Iterator[str]:
    """A bar's length is the logarithm of its ratio, so a loss is as long as an equal win."""
    ratios = table.ratios() | {MEAN: table.mean()}
    yield text(axis - NUMBER, top, table.title, style=' font-weight="bold"')
    for i, name in enumerate(rows, 1):
        if name not in ratios:
            continue
        y, length = top + i * ROW, math.log(ratios[name]) * scale
        colour, bold = WIN if length >= 0 else LOSS, ' font-weight="bold"' * (name == MEAN)
        yield (
            f'<rect x="{axis + min(length, 0):.1f}" y="{y - 11}" width="{abs(length):.1f}" '
            f'height="13" fill="{colour}"/>'
        )
        x, anchor = (axis + length + 4, "start") if length >= 0 else (axis + length - 4, "end")
        yield text(x, y, f"{ratios[name]:.2f}", anchor, f' fill="{colour}"{bold}')
    yield f'<path d="M{axis:.0f} {top + 5}v{len(rows) * ROW}" stroke="{INK}"/>'


def draw(results: Results) -> str:
    tables = [table for table in results.tables if table.ratios()]
    rows = [*dict.fromkeys(name for table in tables for name in table.ratios()), MEAN]
    logs = [math.log(ratio) for table in tables for ratio in table.ratios().values()]
    left, right = max([0, *(-x for x in logs)]), max([0.3, *logs])
    scale = (PANEL - 2 * NUMBER) / (left + right)
    margin, band = max(map(len, rows)) * LETTER + 8, (len(rows) + 2) * ROW
    parts = [
        text(
            4, 15, "Ferrule's speed over that of the fastest peer. Left of the line, it is slower."
        )
    ]
    for i, table in enumerate(tables):
        top = 42 + i // COLUMNS * band
        if i % COLUMNS == 0:
            parts += [text(margin, top + j * ROW, name, "end") for j, name in enumerate(rows, 1)]
        axis = round(margin + i % COLUMNS * PANEL + NUMBER + left * scale)
        parts += bars(table, rows, axis, top, scale)
    width = max(margin + min(len(tables), COLUMNS) * PANEL, 480)
    height = 16 + math.ceil(len(tables) / COLUMNS) * band
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
            f'viewBox="0 0 {width} {height}" font-family="sans-serif" font-size="12" fill="{INK}">',
            *parts,
            "</svg>\n",
        ]
    )
