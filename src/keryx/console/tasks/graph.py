"""Laying out a mission's steps as a graph."""

from collections.abc import Sequence
from graphlib import TopologicalSorter
from statistics import fmean
from typing import NamedTuple

from keryx.tasks.records import Step

_NODE_WIDTH, _NODE_HEIGHT, _COLUMN, _GAP, _MARGIN, _MOST_INDENT = 152, 52, 196, 16, 4, 136


class StepNode(NamedTuple):
    step: Step
    x: int
    y: int


class StepGraph(NamedTuple):
    nodes: list[StepNode]
    edges: list[str]
    """SVG paths."""
    width: int
    height: int
    node_width: int = _NODE_WIDTH
    node_height: int = _NODE_HEIGHT


def graph_of(steps: Sequence[Step]) -> StepGraph:
    """Lay out the steps, each to the right of all that it needs. A need that is not in `steps` is not drawn.

    A step that is needed further than the next column has a lane in each column between, so no edge crosses a node.
    """
    by_id = {step.id: step for step in steps}
    needs = {step.id: [name for name in step.needs if name in by_id] for step in steps}
    own: dict[str, int] = {}
    for name in TopologicalSorter(needs).static_order():
        own[name] = max((own[need] + 1 for need in needs[name]), default=0)
    last = dict(own)
    for name, needed in needs.items():
        last |= {need: max(last[need], own[name] - 1) for need in needed}
    columns = [[name for name in by_id if own[name] <= number <= last[name]] for number in range(max(own.values()) + 1)]
    heights = [
        sum(_GAP + _NODE_HEIGHT * (own[name] == number) for name in column) - _GAP
        for number, column in enumerate(columns)
    ]
    nodes, edges, middles = [], [], dict[str, int]()
    for number, column in enumerate(columns):
        sources = {name: needs[name] if own[name] == number else [name] for name in column}
        wanted = {name: fmean([middles[each] for each in sources[name]] or [0]) for name in column}
        x, y = _MARGIN + number * _COLUMN, _MARGIN + min((max(heights) - heights[number]) // 2, _MOST_INDENT)
        earlier, middles = middles, {}
        for name in sorted(column, key=wanted.__getitem__):  # fewer lines cross
            height = _NODE_HEIGHT * (own[name] == number)
            middles[name] = y + height // 2
            lane = "" if height else f"h{_NODE_WIDTH}"
            edges += [_edge(x, earlier[each], middles[name]) + lane for each in sources[name]]
            nodes += [StepNode(by_id[name], x, y)] if height else []
            y += height + _GAP
    return StepGraph(nodes, edges, 2 * _MARGIN + (len(columns) - 1) * _COLUMN + _NODE_WIDTH, 2 * _MARGIN + max(heights))


def _edge(right: int, start: int, end: int) -> str:
    """Draw a curve across the gap that ends at `right`, from one height to another."""
    left = right - (_COLUMN - _NODE_WIDTH)
    middle = (left + right) // 2
    return f"M{left} {start}C{middle} {start} {middle} {end} {right} {end}"
