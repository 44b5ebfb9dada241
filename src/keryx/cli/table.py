"""Prints a table that fits the terminal, without Rich, which is slow to load."""

import os
import shutil
import sys
import unicodedata
from collections.abc import Sequence
from typing import NamedTuple

from keryx.core.display import inert, tone_of

_COLOURS = {"good": "1;32", "bad": "1;31", "doubt": "1;33"}
_MIN_LAST_WIDTH = 24


class Column(NamedTuple):
    name: str
    cells: Sequence[str]
    drop_order: int = 0
    """The order in which a narrow terminal drops columns: highest first, and never 0."""


def show_table(*columns: Column) -> None:
    """Print a table whose last column takes the remaining width. A pipe gets every column, uncut."""
    *fixed, last = (each for each in columns if each.name != "result" or any(each.cells))
    room = shutil.get_terminal_size().columns if sys.stdout.isatty() else sys.maxsize
    widths = {column.name: max(map(len, (column.name, *column.cells))) + 2 for column in fixed}
    for column in sorted(fixed, key=lambda each: -each.drop_order):
        if column.drop_order and room - sum(widths.values()) < _MIN_LAST_WIDTH:
            del widths[column.name]
    shown, room = [column for column in fixed if column.name in widths], room - sum(widths.values())
    print(_painted("".join(name.ljust(width) for name, width in widths.items()) + _cut(last.name, room), "2"))
    for row, text in enumerate(last.cells):
        cells = [(column.cells[row], widths[column.name]) for column in shown]
        start = "".join(_painted(cell.ljust(width), _COLOURS.get(tone_of(cell))) for cell, width in cells)
        print(start + _cut(" ".join(inert(text).split()), room))


def _painted(text: str, colour: str | None) -> str:
    is_wanted = sys.stdout.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
    return f"\x1b[{colour}m{text}\x1b[0m" if colour and is_wanted else text


def _cut(text: str, room: int) -> str:
    widths = [2 if unicodedata.east_asian_width(each) in "WF" else 1 for each in text]
    if sum(widths) <= room:
        return text
    while widths and sum(widths) > room - 3:
        widths.pop()
    return text[: len(widths)].rstrip(".") + "..."
