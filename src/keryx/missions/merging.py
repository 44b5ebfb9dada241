"""Merging the results that a step builds on. A conflict gets a step of its own, in which an agent resolves it."""

import hashlib
import uuid
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from keryx.core.records import first_line, now
from keryx.db.transaction import Reader, Transaction
from keryx.missions.plan import Child, add_steps
from keryx.missions.services import MissionServices
from keryx.snapshots.merge import examine_resolution, merge, version_of
from keryx.snapshots.records import Clash, Version
from keryx.tasks.queries import get_state
from keryx.tasks.records import Task
from keryx.tasks.state import NextTurn, TaskState
from keryx.tasks.step_queries import needed_by, step_named
from keryx.verify.checks.paths import PathsCheck
from keryx.verify.conflicts import FILES_NAMED, OR_SAY_WHY, conflict_findings
from keryx.verify.findings import Finding, some
from keryx.verify.requirements import Criteria, FixedCheck

MERGE_PREFIX = "merge~"
"""No id in a file can have the tilde."""
OUTSIDE_THE_CONFLICT = "changed_outside_conflict"
_NAMED = 10


@dataclass(frozen=True)
class Joined:
    version: Version
    clashes: tuple[Clash, ...] = ()
    sides: tuple[Sequence[Task], Sequence[Task]] = ((), ())
    """The steps that clash. `version` then holds only theirs, with git's markers."""
    is_partial: bool = False
    """There are more steps than those."""


def join(services: MissionServices, reader: Reader, steps: Sequence[Task]) -> Joined:
    covered = {name for step in steps if is_merge(step) for name in step.needs}
    tips = [step for step in steps if step.step not in covered]
    joined = _halves(services, reader, tips)
    return replace(joined, is_partial=bool(joined.clashes) and sum(map(len, joined.sides)) < len(tips))


def is_merge(step: Task) -> bool:
    return (step.step or "").startswith(MERGE_PREFIX)


def _halves(services: MissionServices, reader: Reader, steps: Sequence[Task]) -> Joined:
    """Merge results by halves, so that git's search for a common ancestor stays short with a thousand steps."""
    if len(steps) == 1:
        state = get_state(reader, steps[0].id)
        assert state.step is not None and state.step.start is not None
        return Joined(version_of(services.snapshots, state.tree, [state.step.start]))
    sides = steps[: len(steps) // 2], steps[len(steps) // 2 :]
    if (ours := _halves(services, reader, sides[0])).clashes:
        return ours
    if (theirs := _halves(services, reader, sides[1])).clashes:
        return theirs
    return Joined(*merge(services.snapshots, ours.version, theirs.version), sides)


def merge_step(services: MissionServices, reader: Reader, joined: Joined) -> Child:
    """Build the step that resolves a conflict.

    The later of the agents does it, and must pass the checks of both sides.
    """
    ours, theirs = (_with_all_before(reader, side) for side in joined.sides)
    apart = [step for step in (ours | theirs).values() if (step.id in ours) != (step.id in theirs)]
    agents = sorted(
        ((step, get_state(reader, step.id)) for step in apart if step.has_own_agent),
        key=lambda each: each[0].updated_at,
    )
    paths = {clash.path for clash in joined.clashes}
    authors = [
        (step, state)
        for step, state in agents
        if any(change.path in paths for change in services.snapshots.changes(state.base.tree, state.tree))
    ] or agents
    needs = tuple(step.step or "" for side in joined.sides for step in side)
    names = " and ".join(f"`{step.step}`" for step, _ in authors[-_NAMED:])
    message = f"The steps {names} changed the same files in ways that do not merge: {some(paths, FILES_NAMED)}."
    last, state = authors[-1]
    kept = ("workspace", "runner", "project", "submitted_by", "budget", "pinned", "mission_id", "final_approval")
    task = Task(
        **{name: getattr(last, name) for name in kept},
        id=uuid.uuid4().hex[:12],
        submitter_id=last.submitter_id,
        step=MERGE_PREFIX + hashlib.sha256(" ".join(needs).encode()).hexdigest()[:6],
        needs=needs,
        status="draft",
        goal=message,
        findings=(Finding(kind="merge_conflict", message=message, effect="notes"),),
        created_at=now(),
        updated_at=now(),
    )
    goals = "".join(f"\n- {step.step}: {first_line(step.goal, 300)}" for step, _ in authors[-_NAMED:])
    follow_up = (
        f"That work is done, and it conflicts with work done beside it. {message}\nYour copy holds both, with git's "
        "conflict markers. Change only what lies between those: every other line and file has merged, and must stay "
        f"as it is. Resolve every conflict so that what each step was for still holds:{goals}"
    )
    fresh = TaskState(
        **{
            name: getattr(state, name) for name in ("request", "project", "spec", "toolchain", "base", "step", "shadow")
        },
        **{name: getattr(state, name) for name in ("not_here", "members_only", "may_leave_sandbox", "machine")},
        criteria=_of_all([each.criteria for _, each in authors], paths),
        tree=state.base.tree,
        next_turn=NextTurn(reason="correction", follow_up=follow_up),
        attempts_left=state.spec.max_attempts,
        round=0,
    )
    return task, fresh.changed(step=fresh.as_step.changed(start=None, keeps_base=False))


def set_to_resolve(services: MissionServices, reader: Reader, state: TaskState, joined: Joined) -> TaskState:
    """Update a merge step's checks and instructions, since its needs may have changed since it was added."""
    if joined.clashes:
        fresh = merge_step(services, reader, joined)[1]
        return state.changed(criteria=fresh.criteria, next_turn=fresh.next_turn)
    no_change = FixedCheck(check=PathsCheck(kind="paths", only=()), origin="task")
    turn = NextTurn(reason="correction", follow_up="That work is done, and merges cleanly now. Change nothing.")
    return state.changed(criteria=state.criteria.changed(checks=(*state.criteria.checks, no_change)), next_turn=turn)


def add_merge_step(transaction: Transaction, child: Child) -> Task:
    """Store a merge step, or return the one that another step has added for the same conflict."""
    task = child[0]
    assert task.mission_id is not None and task.step is not None
    if earlier := step_named(transaction, task.mission_id, task.step):
        return earlier
    add_steps(transaction, [child])
    transaction.record("mission.conflict", task.project, "hub", {"step": task.step, "task": task.id}, task.mission_id)
    return task


def about_the_resolution(services: MissionServices, task: Task, state: TaskState) -> Iterator[Finding]:
    assert state.step is not None and state.step.start is not None
    yield Finding(kind="merge_conflict", message=task.goal, effect="notes")
    found = examine_resolution(services.snapshots, state.step.start, state.step.clashes, state.tree)
    yield from conflict_findings(found)
    if found.outside:
        named = some((f"{path} ({what})" for path, what in found.outside.items()), FILES_NAMED)
        message = f"The resolution changed what had merged cleanly: {named}."
        yield Finding(
            kind=OUTSIDE_THE_CONFLICT,
            message=message,
            effect="doubts",
            detail="".join(
                services.snapshots.patches(state.step.start.tree, state.tree, sorted(found.outside)[:_NAMED]).values()
            ),
            correctable=True,
            correction=f"{message} Only the conflicts are yours to change. Put the rest back as the merge had it, "
            f"which this diff starts from. {OR_SAY_WHY}",
        )


def _with_all_before(reader: Reader, steps: Sequence[Task]) -> dict[str, Task]:
    found, pending = dict[str, Task](), list(steps)
    while pending:
        if (step := pending.pop()).id not in found:
            found[step.id] = step
            pending += needed_by(reader, step.id)
    return found


def _of_all(each: Sequence[Criteria], paths: Iterable[str]) -> Criteria:
    checks = {
        fixed.check.model_dump_json(): fixed
        for criteria in each
        for fixed in criteria.checks
        if fixed.check.is_repeatable and not fixed.check.is_guard
    }
    return Criteria(
        checks=tuple(checks.values()),
        setup=tuple(dict.fromkeys(command for criteria in each for command in criteria.setup)),
        may_change=tuple("/" + "".join(f"\\{c}" if c in "\\*?[" else c for c in path) for path in sorted(paths)),
        known_failures=tuple(name for criteria in each for name in criteria.known_failures),
        env={name: value for criteria in each for name, value in criteria.env.items()},
        hidden_tree=next((criteria.hidden_tree for criteria in each if criteria.hidden_tree), None),
    )
