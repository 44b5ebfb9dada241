"""Where things go in a mission's graph and in the chart of spend. The templates draw them."""

import math
from collections.abc import Sequence
from graphlib import TopologicalSorter
from statistics import fmean
from typing import NamedTuple

from keryx.tasks.records import Step
from keryx.tasks.views.operations import DaySpend

_NODE_WIDTH, _NODE_HEIGHT, _COLUMN, _ROW, _MARGIN = 152, 52, 196, 68, 4


class Node(NamedTuple):
    step: Step
    x: int
    y: int


class Graph(NamedTuple):
    nodes: list[Node]
    edges: list[str]
    """SVG paths."""
    width: int
    height: int
    node_width: int = _NODE_WIDTH
    node_height: int = _NODE_HEIGHT


def graph_of(steps: Sequence[Step]) -> Graph:
    """Each step stands to the right of all that it needs. A need that is not among `steps` is not drawn."""
    by_id = {step.id: step for step in steps}
    needs = {step.id: [name for name in step.needs if name in by_id] for step in steps}
    sorter, columns = TopologicalSorter(needs), []
    sorter.prepare()
    while ready := sorter.get_ready():
        columns.append([name for name in by_id if name in ready])
        sorter.done(*ready)
    nodes, rows = dict[str, Node](), max(map(len, columns))
    for number, column in enumerate(columns):
        column.sort(key=lambda name: fmean([nodes[need].y for need in needs[name]] or [0]))  # fewer lines cross
        top = _MARGIN + min(rows - len(column), 4) * _ROW // 2
        nodes |= {
            name: Node(by_id[name], _MARGIN + number * _COLUMN, top + row * _ROW) for row, name in enumerate(column)
        }
    edges = [_edge(nodes[need], node) for name, node in nodes.items() for need in needs[name]]
    width = 2 * _MARGIN + (len(columns) - 1) * _COLUMN + _NODE_WIDTH
    return Graph(list(nodes.values()), edges, width, 2 * _MARGIN + (rows - 1) * _ROW + _NODE_HEIGHT)


def _edge(start: Node, end: Node) -> str:
    left, right = start.x + _NODE_WIDTH, end.x
    bend = (right - left) // 2
    first, last = start.y + _NODE_HEIGHT // 2, end.y + _NODE_HEIGHT // 2
    return f"M{left} {first}C{left + bend} {first} {right - bend} {last} {right} {last}"


class Bar(NamedTuple):
    """In percent of the chart."""

    day: DaySpend
    x: float
    width: float
    height: float


class Chart(NamedTuple):
    bars: list[Bar]
    top: float
    """The dollars at its upper edge."""


def spend_chart(days: Sequence[DaySpend]) -> Chart:
    most = max(0.01, *(day.known_usd for day in days))
    unit = 10.0 ** math.floor(math.log10(most))
    top, slot = next(each * unit for each in (1, 2, 4, 6, 8, 10) if each * unit >= most), 100 / len(days)
    bars = [
        Bar(day, round((number + 0.15) * slot, 3), round(0.7 * slot, 3), round(100 * day.known_usd / top, 2))
        for number, day in enumerate(days)
    ]
    return Chart(bars, top)
