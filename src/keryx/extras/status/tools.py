"""The toolset `status`: counts, lengths and hashes, of Hermes and of the caller's project.

Text that a person or an agent wrote appears only as a fingerprint.
"""

import contextlib
import hashlib
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from datetime import datetime
from typing import Annotated, Any, Literal, Self, TypeVar, get_args

from pydantic import Field

from keryx import __version__
from keryx.actions.operations import action_tools
from keryx.actions.queries import count_actions, list_actions
from keryx.actions.records import NEEDS_A_PERSON
from keryx.core.errors import KeryxError, NotFound
from keryx.core.principals import Level
from keryx.core.records import Record
from keryx.extras.operator.cron import jobs_of
from keryx.extras.operator.gateway import Gateway, gateway_of
from keryx.extras.operator.memory import MEMORY_FILES, entries_of
from keryx.extras.operator.skills import skills_of
from keryx.extras.settings import ViewName, ignored_variables
from keryx.extras.status.doctor import HealthCheck, HealthReport, examine, health_report, without_paths
from keryx.extras.tools.context import Tool, ToolContext, may_see_view, tool
from keryx.extras.tools.install import ProfileArgument
from keryx.runners.hermes.profile import Profile
from keryx.runners.hermes.user_sessions import SessionUsage, opened, sessions_of
from keryx.satellites.operations import FLEET_LIST
from keryx.tasks.listing import count_outcomes
from keryx.tasks.operations import HEALTH
from keryx.tasks.queries import list_tasks
from keryx.tasks.records import ACTIVE, Task
from keryx.tasks.views.operations import INBOX_COUNT, JOURNAL, LAST_DAY, RUNNERS, TOTALS, Spend

Counts = dict[str, int]

T = TypeVar("T")
_LISTED, _DAY = 50, 86_400
_Refresh = Annotated[bool, Field(description="Without effect, since nothing is cached.")]
_SUMMED: dict[ViewName, Callable[[ToolContext], Any]] = {}


class Fingerprint(Record):
    characters: int
    sha256: str
    """The first 16 digits of the digest."""

    @classmethod
    def of(cls, text: str | None) -> Self | None:
        digest = hashlib.sha256((text or "").encode(errors="replace")).hexdigest()[:16]
        return cls(characters=len(text), sha256=digest) if text else None


class ProfileRow(Record):
    name: str
    model: str | None = None
    gateway: Gateway
    sessions: int | None = None
    skills: int | None = None
    cron_jobs: int | None = None
    memory: dict[str, Fingerprint | None] | None = None


class JobRow(Record):
    profile: str
    id: str
    schedule: str
    enabled: bool
    next_run_at: str | None
    last_run_at: str | None
    last_status: str | None
    prompt: Fingerprint | None
    last_error: Fingerprint | None


class MachineRow(Record):
    name: str
    kind: str
    health: str
    running: int | None = None


class TaskSummaryRow(Record):
    id: str
    outcome: str
    runner: str
    updated_at: datetime
    goal: Fingerprint | None
    failure: str | None


class ActionRow(Record):
    id: str
    action: str
    status: str
    digest: str
    expires_at: datetime | None


class EventRow(Record):
    seq: int
    at: datetime
    kind: str
    principal: Fingerprint | None
    task_id: str | None
    action_id: str | None
    action: str | None


class UsageRow(SessionUsage):
    profile: str


class StatusView(Record):
    counts: Counts = {}
    rows: tuple[ProfileRow | JobRow | MachineRow | TaskSummaryRow | ActionRow | EventRow | UsageRow, ...] = ()
    warnings: tuple[str, ...] = ()
    """What could not be read, and so is not counted."""


class UsageView(StatusView):
    keryx_tasks: Spend


class Overview(Record):
    health: str | None
    counts: dict[str, Counts]
    """The counts of each view that may be seen."""
    warnings: tuple[str, ...]


class Snapshot(Record):
    profile: ProfileRow
    cron: tuple[JobRow, ...]
    doctor: HealthReport


class Authority(Record):
    level: Level | None
    dry_run_only: bool
    profiles: tuple[str, ...]
    folders: int
    """The number of folders that the file tools reach."""
    views: tuple[str, ...]
    ignored_variables: tuple[str, ...]
    """hermes-gpt's variables that are set, and have no effect here."""


class CapabilityRow(Record):
    source: Literal["profile", "runner", "satellite", "action"]
    name: str
    available: bool
    skills: int | None = None


class CapabilityManifest(Record):
    version: str
    capabilities: tuple[CapabilityRow, ...]
    total: int


def _shows(view: ViewName) -> Callable[[Callable[..., Any]], Tool]:
    def declare(function: Callable[..., Any]) -> Tool:
        if function.__annotations__["return"] is StatusView and function.__name__ == f"hermes_mission_{view}":
            _SUMMED[view] = function
        return replace(tool("status")(function), view=view)

    return declare


@_shows("overview")
def hermes_mission_overview(context: ToolContext, force_refresh: _Refresh = False) -> Overview:
    """Get the health, and the counts of each other view. No view shows a message, memory, secret or person's name."""
    seen = {view: look(context) for view, look in _SUMMED.items() if may_see_view(context, view)}
    return Overview(
        health=hermes_mission_health.function(context).status if may_see_view(context, "health") else None,
        counts={view: each.counts for view, each in seen.items()},
        warnings=tuple(dict.fromkeys(warning for each in seen.values() for warning in each.warnings)),
    )


@_shows("health")
def hermes_mission_health(context: ToolContext, force_refresh: _Refresh = False) -> HealthReport:
    """Report the problems of every profile, and whether the project's work needs a person."""
    state = context.ask(HEALTH)
    status: Any = {"green": "ok", "yellow": "warning", "red": "problem"}[state.health]
    checks = [HealthCheck(name="work", status=status, detail=f"{len(state.reasons)} things wait or have stopped")]
    checks += [each for profile in context.profiles for each in examine(context, profile) if each.status != "ok"]
    checks += (
        [] if context.profiles else [HealthCheck(name="profiles", status="problem", detail="none is within reach")]
    )
    return health_report(checks)


@_shows("profiles")
def hermes_mission_profiles(context: ToolContext, force_refresh: _Refresh = False) -> StatusView:
    """List each profile's model and gateway, and how many sessions, skills and cron jobs it has."""
    warnings: list[str] = []
    rows = [_profile_row(each, warnings) for each in context.profiles]
    counts = {"profiles": len(rows), "gateways_running": sum(row.gateway.running for row in rows)}
    return StatusView(counts=counts, rows=tuple(rows), warnings=tuple(warnings))


@_shows("fleet")
def hermes_mission_fleet(context: ToolContext, force_refresh: _Refresh = False) -> StatusView:
    """List the hub's runners and peers, and the project's satellites."""
    rows = [MachineRow(name=each.name, kind=each.kind, health=each.health) for each in context.ask(RUNNERS).runners]
    for each in context.ask(FLEET_LIST).satellites:
        rows.append(MachineRow(name=each.name, kind="satellite", health=each.health, running=each.running))
    return StatusView(counts=Counter(row.health for row in rows), rows=tuple(rows))


@_shows("cron")
def hermes_mission_cron(context: ToolContext, force_refresh: _Refresh = False) -> StatusView:
    """List the cron jobs of every profile, with schedule and last result."""
    rows, warnings = _of_each(context, _job_rows)
    counts = {"jobs": len(rows), "enabled": sum(row.enabled for row in rows), "failed_last_time": len(_failed(rows))}
    return StatusView(counts=counts, rows=tuple(rows[:500]), warnings=warnings)


@_shows("delegations")
def hermes_mission_delegations(context: ToolContext, force_refresh: _Refresh = False) -> StatusView:
    """List the project's tasks by outcome, those under way, and Hermes's own background subagents by state."""

    def subagents(profile: Profile) -> Iterable[tuple[str, int]]:
        with sessions_of(profile) as sessions:
            return sessions.delegations().items()

    (states, warnings), counts = _of_each(context, subagents), Counter(context.ask(TOTALS).tasks)
    for state, number in states:
        counts[f"subagents_{state}"] += number
    with context.services.store.read() as reader:
        tasks = list_tasks(reader, context.who.reach, {*ACTIVE, "waiting"}, _LISTED)
    return StatusView(counts=counts, rows=tuple(map(_task_row, tasks)), warnings=warnings)


@_shows("failures")
def hermes_mission_failures(context: ToolContext, force_refresh: _Refresh = False) -> StatusView:
    """List the cron jobs whose last run failed, and the project's latest failed tasks and actions."""
    jobs, warnings = _of_each(context, _job_rows)
    with context.services.store.read() as reader:
        reach = _of_every_level(context).who.reach
        outcomes, tasks = count_outcomes(reader, reach), list_tasks(reader, reach, ["failed"], _LISTED)
        counts = {"cron_jobs": len(_failed(jobs)), "actions": count_actions(reader, reach, ["failed", "unknown"])}
    counts |= {f"{outcome}_tasks": outcomes.get(outcome, 0) for outcome in ("failed", "refuted")}
    return StatusView(counts=counts, rows=(*_failed(jobs)[:_LISTED], *map(_task_row, tasks)), warnings=warnings)


@_shows("approvals")
def hermes_mission_approvals(context: ToolContext, force_refresh: _Refresh = False) -> StatusView:
    """List the actions that wait for a person, and how much is in the inbox in all."""
    context = _of_every_level(context)
    with context.services.store.read() as reader:
        actions = list_actions(reader, context.who.reach, NEEDS_A_PERSON, limit=_LISTED)
    rows = [
        ActionRow(
            id=each.id,
            action=_name_of(context, each.action.name),
            status=each.status,
            digest=each.digest,
            expires_at=each.expires_at,
        )
        for each in actions
    ]
    return StatusView(counts={**context.ask(TOTALS).actions, "inbox": context.ask(INBOX_COUNT).count}, rows=tuple(rows))


@_shows("vault")
def hermes_mission_vault(context: ToolContext, force_refresh: _Refresh = False) -> StatusView:
    """Count the Hermes Vault's credentials, leases and open requests, and the profiles' variables and logins."""
    sizes, warnings = _of_each(context, lambda profile: [len(profile.variables())])
    counts = {
        "variables": sum(sizes),
        "login_files": sum((each.folder / "auth.json").exists() for each in context.profiles),
    }
    tables = {
        "credentials": "credentials",
        "leases": "leases",
        "pending_requests": "access_requests WHERE status = 'pending'",
    }
    more: list[str] = []
    for name, rows in tables.items() if (file := context.hermes_home / "hermes-vault-data/vault.db").exists() else ():
        with _noting(more), opened(file, "the vault") as database:
            counts[f"vault_{name}"] = database.execute(f"SELECT count(*) FROM {rows}").fetchone()[0]
    return StatusView(counts=counts, warnings=(*warnings, *more))


@_shows("usage")
def hermes_mission_usage(context: ToolContext, force_refresh: _Refresh = False) -> UsageView:
    """Sum the tokens and known cost of Hermes sessions begun in the last 24 hours, and of the project's tasks."""

    def usage(profile: Profile) -> list[UsageRow]:
        with sessions_of(profile) as sessions:
            return [UsageRow(profile=profile.name, **dict(sessions.usage_since(time.time() - _DAY)))]

    rows, warnings = _of_each(context, usage)
    counts = {
        name: sum(getattr(row, name) for row in rows)
        for name in ("sessions", "input_tokens", "output_tokens", "unpriced")
    }
    return UsageView(counts=counts, rows=tuple(rows), warnings=warnings, keryx_tasks=context.ask(LAST_DAY).spend)


_SUMMED["usage"] = hermes_mission_usage.function


@_shows("audit")
def hermes_mission_audit(context: ToolContext, force_refresh: _Refresh = False) -> StatusView:
    """List the latest 50 events of the project's actions, which include every change."""
    view: StatusView = hermes_operator_audit_tail.function(context, _LISTED)
    return view


@_shows("audit")
def hermes_operator_audit_tail(context: ToolContext, limit: Annotated[int, Field(ge=1, le=500)] = 20) -> StatusView:
    """List the latest events of the project's actions, up to `limit`."""
    rows = [
        EventRow(
            **each.model_dump(include={"seq", "at", "kind", "task_id", "action_id"}),
            principal=Fingerprint.of(each.principal),
            action=_name_of(context, str(each.data.get("action"))),
        )
        for each in _of_every_level(context).ask(JOURNAL, kind="action.*", limit=limit).events
    ]
    return StatusView(counts=Counter(row.kind for row in rows), rows=tuple(rows))


@_shows("doctor")
def hermes_operator_doctor(context: ToolContext, profile: ProfileArgument = "default") -> HealthReport:
    """Check Hermes's program, and a profile's config, sessions, skills, cron jobs and gateway."""
    return health_report(list(examine(context, context.profile(profile))))


@_shows("snapshot")
def hermes_operator_snapshot(context: ToolContext, profile: ProfileArgument = "default") -> Snapshot:
    """Get one profile's figures, cron jobs and doctor at once."""
    chosen, jobs = context.profile(profile), list[JobRow]()
    with _noting([]):  # the doctor has the cause
        jobs = _job_rows(chosen) if may_see_view(context, "cron") else []
    return Snapshot(
        profile=_profile_row(chosen, []), cron=tuple(jobs), doctor=health_report(list(examine(context, chosen)))
    )


@_shows("manifest")
def hermes_capability_manifest(
    context: ToolContext,
    source: Literal["", "profile", "runner", "satellite", "action"] = "",
    include_cache: _Refresh = True,
    limit: Annotated[int, Field(ge=1, le=500)] = 100,
) -> CapabilityManifest:
    """List what can take work: profiles, runners, satellites, and the actions that may be asked for."""
    found = [
        CapabilityRow(source="profile", name=each.name, available=True, skills=len(skills_of(each)))
        for each in context.profiles
    ]
    for row in hermes_mission_fleet.function(context).rows:
        kind: Any = "satellite" if row.kind == "satellite" else "runner"
        found.append(CapabilityRow(source=kind, name=row.name, available=row.health in ("healthy", "failing")))
    found += [
        CapabilityRow(source="action", name=each.name, available=True)
        for each in action_tools(context.services.config, context.who.project)
    ]
    wanted = [each for each in found if source in ("", each.source)]
    return CapabilityManifest(version=__version__, capabilities=tuple(wanted[:limit]), total=len(wanted))


@tool("status")
def hermes_operator_policy(context: ToolContext) -> Authority:
    """Get this token's level, and what the hub's settings put within its reach."""
    return Authority(
        level=context.level,
        dry_run_only=context.settings.dry_run_only,
        profiles=tuple(each.name for each in context.profiles),
        folders=len(context.guard.roots),
        views=tuple(view for view in get_args(ViewName) if may_see_view(context, view)),
        ignored_variables=tuple(ignored_variables()),
    )


def _of_every_level(context: ToolContext) -> ToolContext:
    """Return a context that sees actions of every level, for views that show only names and hashes."""
    return replace(context, who=context.who.changed(limits=context.who.limits.changed(level="owner")))


@contextlib.contextmanager
def _noting(warnings: list[str]) -> Iterator[None]:
    try:
        yield
    except NotFound:  # as for a profile with no session yet
        pass
    except (KeryxError, OSError) as error:
        warnings.append(without_paths(error))


def _of_each(context: ToolContext, read: Callable[[Profile], Iterable[T]]) -> tuple[list[T], tuple[str, ...]]:
    """Collect `read` from every profile, with warnings for those that could not be read."""
    found, warnings = list[T](), list[str]()
    for profile in context.profiles:
        with _noting(warnings):
            found += read(profile)
    return found, tuple(warnings)


def _profile_row(profile: Profile, warnings: list[str]) -> ProfileRow:
    row = ProfileRow(name=profile.name, gateway=gateway_of(profile), skills=len(skills_of(profile)))
    with _noting(warnings):
        model = profile.config().get("model")
        name = model.get("default") if isinstance(model, dict) else model
        row = row.changed(model=str(name) if name else None)
    with _noting(warnings), sessions_of(profile) as sessions:
        row = row.changed(sessions=sessions.count())
    with _noting(warnings):
        row = row.changed(cron_jobs=len(jobs_of(profile)))
    with _noting(warnings):
        row = row.changed(memory={each: Fingerprint.of("\n".join(entries_of(profile, each))) for each in MEMORY_FILES})
    return row  # noqa: RET504 (the block above may be left early)


def _job_rows(profile: Profile) -> list[JobRow]:
    """List a profile's cron jobs without their names, which Hermes derives from the prompt."""
    return [
        JobRow(
            **job.model_dump(include={"id", "enabled", "next_run_at", "last_run_at", "last_status"}),
            profile=profile.name,
            schedule=job.when,
            prompt=Fingerprint.of(job.prompt),
            last_error=Fingerprint.of(job.last_error),
        )
        for job in jobs_of(profile)
    ]


def _failed(jobs: Iterable[JobRow]) -> list[JobRow]:
    return [job for job in jobs if job.last_status == "error"]


def _task_row(task: Task) -> TaskSummaryRow:
    failure = task.failure.kind if task.failure else None
    return TaskSummaryRow(
        id=task.id,
        outcome=task.outcome,
        runner=task.runner,
        updated_at=task.updated_at,
        goal=Fingerprint.of(task.goal),
        failure=failure,
    )


def _name_of(context: ToolContext, action: str) -> str:
    """Return the declared name for an action of a system that names its own requests, since those are free text."""
    covering = (name for name, each in context.services.gate.declarations.items() if each.covers_its_system)
    return next((name for name in covering if action.startswith(f"{name.rpartition('.')[0]}.")), action)
