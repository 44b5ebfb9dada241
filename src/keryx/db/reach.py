"""The rule for which tasks, actions and events are within a caller's reach, as conditions on rows.

A task is within an agent's limits if it has no folder or one under `workspaces`, and takes no higher level than the
agent's. An action is if the agent asked for it, or if its level, its task and the task of its receipt all are. An
event is if its task and its action are.
"""

import functools

import sqlalchemy as sa

from keryx.core.principals import LEVELS, AgentLimits, Reach, reaches
from keryx.db.schema import actions, events, listing, tasks
from keryx.db.transaction import within

Scope = Reach | str | None
"""A caller's reach. The hub's own work passes a project's name, or None for all."""
_Condition = sa.ColumnElement[bool]
_TASKS, _LISTING, _ACTIONS = tasks.alias("own_task"), listing.alias("own_listing"), actions.alias("own_action")


def project_of(scope: Scope) -> str | None:
    return scope.project if isinstance(scope, Reach) else scope


def in_reach(table: sa.Table, scope: Scope) -> _Condition:
    """Build the condition for `tasks`, `listing`, `actions`, `events`, or a table with a `task_id`."""
    return within(table, project_of(scope)) & within_limits(table, scope)


@functools.lru_cache(maxsize=256)
def within_limits(table: sa.Table, scope: Scope) -> _Condition:
    if not isinstance(scope, Reach) or (limits := scope.limits) is None:
        return sa.true()
    if table is listing:
        return _listed_within(listing, limits)
    if table is actions:
        return _action_within(actions, limits, scope.principal_id)
    of_its_task = task_within(table.c.id if table is tasks else table.c.task_id, limits)
    if table is not events:
        return of_its_task
    own = sa.exists().where(_ACTIONS.c.id == events.c.action_id, _action_within(_ACTIONS, limits, scope.principal_id))
    return of_its_task & (events.c.action_id.is_(None) | own)


def task_within(task_id: sa.ColumnElement[str], limits: AgentLimits) -> _Condition:
    """Build the condition that a task is within the limits. It holds too where there is no task."""
    own = sa.exists().where(_TASKS.c.id == task_id, _LISTING.c.seq == _TASKS.c.seq, _listed_within(_LISTING, limits))
    return task_id.is_(None) | own.correlate_except(_TASKS, _LISTING)


def _listed_within(rows: sa.FromClause, limits: AgentLimits) -> _Condition:
    starts = [folder.rstrip("/") + "/" for folder in limits.folders]
    # Not LIKE, which ignores case in SQLite.
    under = (sa.func.substr(rows.c.workspace + "/", 1, len(start)) == start for start in starts)
    return sa.or_(rows.c.workspace.is_(None), *under) & _level_within(rows, limits)


def _action_within(rows: sa.FromClause, limits: AgentLimits, principal_id: str | None) -> _Condition:
    of_its_tasks = task_within(rows.c.task_id, limits) & task_within(rows.c.snapshot_of, limits)
    return (rows.c.asker_id == principal_id) | (_level_within(rows, limits) & of_its_tasks)


def _level_within(rows: sa.FromClause, limits: AgentLimits) -> _Condition:
    return sa.or_(rows.c.level.is_(None), *(rows.c.level == each for each in LEVELS if reaches(limits.level, each)))
