"""The order of a mission's steps."""

import difflib
from collections.abc import Collection, Sequence
from graphlib import CycleError, TopologicalSorter

from keryx.core.errors import InvalidInput
from keryx.tasks.spec import StepSpec


def waves(steps: Sequence[StepSpec]) -> list[list[int]]:
    """The steps' positions, in groups that need only earlier groups. Errors name their place in the file."""
    positions: dict[str, int] = {}
    for position, step in enumerate(steps):
        if positions.setdefault(step.id, position) != position:
            raise InvalidInput(f"`tasks.{position}.id`: an earlier step has the id `{step.id}` too")
    for position, step in enumerate(steps):
        if unknown := next((name for name in step.all_needs if name not in positions), None):
            key = "needs" if unknown in step.needs else "inputs" if step.inputs else "compensation"
            raise InvalidInput(f"`tasks.{position}.{key}`: there is no step `{unknown}`{_hint(unknown, positions)}")
    sorter = TopologicalSorter({step.id: step.all_needs for step in steps})
    try:
        sorter.prepare()
    except CycleError as error:
        members = error.args[1][:0:-1]
        first = members.index(min(members, key=positions.__getitem__))
        ring = members[first:] + members[: first + 1]
        shown = " needs ".join(f"`{name}`" for name in (ring if len(ring) <= 12 else [*ring[:10], "...", ring[-1]]))
        raise InvalidInput(f"`tasks.{positions[ring[0]]}.needs`: a cycle, in which {shown}") from None
    groups = []
    while ready := sorter.get_ready():
        groups.append(sorted(positions[name] for name in ready))
        sorter.done(*ready)
    return groups


def _hint(word: str, known: Collection[str]) -> str:
    near = difflib.get_close_matches(word, known, n=1)
    return f"; did you mean `{near[0]}`?" if near else ""
