"""The toolset `status`: counts, lengths and hashes, of Hermes and of the caller's project."""

import contextlib
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import Annotated, Any, Literal, TypeVar, get_args

from pydantic import Field

from keryx import __version__
from keryx.hermes import Profile, opened, sessions_of
from keryx.hub.tools import _status_shapes as shapes
from keryx.hub.tools._doctor import examine, summed_up, without_paths
from keryx.hub.tools._status_shapes import Fingerprint, View
from keryx.hub.tools._visit import Visit
from keryx.model import operator
from keryx.model.action import NEEDS_A_PERSON
from keryx.model.errors import KeryxError, NotFound
from keryx.model.hermes_gpt_gates import ignored_gates
from keryx.model.task import ACTIVE, Task
from keryx.operations import action_tools, fleet, missions, views
from keryx.operations.tool import Tool, tool
from keryx.operator import MEMORY_FILES, ProfileArgument, entries_of, gateway_of, jobs_of, skills_of
from keryx.store._actions import count_actions, list_actions
from keryx.store._listing import count_outcomes
from keryx.store._tasks import list_tasks

T = TypeVar("T")
_LISTED, _DAY = 50, 86_400
_Refresh = Annotated[bool, Field(description="Without effect, since nothing is cached.")]
VIEW_OF_TOOL: dict[str, operator.View] = {}
_SUMMED: dict[operator.View, Callable[[Visit], Any]] = {}


def is_allowed(visit: Visit, view: operator.View) -> bool:
    return visit.settings.views is None or view in visit.settings.views


def _shows(view: operator.View) -> Callable[[Callable[..., Any]], Tool]:
    def declare(function: Callable[..., Any]) -> Tool:
        VIEW_OF_TOOL[function.__name__] = view
        if function.__annotations__["return"] is View and function.__name__ == f"hermes_mission_{view}":
            _SUMMED[view] = function
        return tool("status")(function)

    return declare


@_shows("overview")
def hermes_mission_overview(visit: Visit, force_refresh: _Refresh = False) -> shapes.Overview:
    """The health, and the counts of each other view. No view shows a message, a memory, a secret or a person's name."""
    seen = {view: look(visit) for view, look in _SUMMED.items() if is_allowed(visit, view)}
    return shapes.Overview(
        health=hermes_mission_health.function(visit).status if is_allowed(visit, "health") else None,
        counts={view: each.counts for view, each in seen.items()},
        warnings=tuple(dict.fromkeys(warning for each in seen.values() for warning in each.warnings)),
    )


@_shows("health")
def hermes_mission_health(visit: Visit, force_refresh: _Refresh = False) -> shapes.Checks:
    """What is amiss in any profile, and whether the project's work needs a person."""
    work = visit.ask(missions.HEALTH)
    status: Any = {"green": "ok", "yellow": "warning", "red": "problem"}[work.health]
    checks = [shapes.Check(name="work", status=status, detail=f"{len(work.reasons)} things wait or have stopped")]
    checks += [each for profile in visit.profiles for each in examine(visit, profile) if each.status != "ok"]
    checks += [] if visit.profiles else [shapes.Check(name="profiles", status="problem", detail="none is within reach")]
    return summed_up(checks)


@_shows("profiles")
def hermes_mission_profiles(visit: Visit, force_refresh: _Refresh = False) -> View:
    """Each profile's model and gateway, and how many sessions, skills and cron jobs it has."""
    warnings: list[str] = []
    rows = [_profile_row(each, warnings) for each in visit.profiles]
    counts = {"profiles": len(rows), "gateways_running": sum(row.gateway.running for row in rows)}
    return View(counts=counts, rows=tuple(rows), warnings=tuple(warnings))


@_shows("fleet")
def hermes_mission_fleet(visit: Visit, force_refresh: _Refresh = False) -> View:
    """The hub's runners and peers, and the project's satellites."""
    rows = [
        shapes.MachineRow(name=each.name, kind=each.kind, health=each.health)
        for each in visit.ask(views.RUNNERS).runners
    ]
    for each in visit.ask(fleet.FLEET_LIST).satellites:
        rows.append(shapes.MachineRow(name=each.name, kind="satellite", health=each.health, running=each.running))
    return View(counts=Counter(row.health for row in rows), rows=tuple(rows))


@_shows("cron")
def hermes_mission_cron(visit: Visit, force_refresh: _Refresh = False) -> View:
    """The cron jobs of every profile, with schedule and last result."""
    rows, warnings = _of_each(visit, _job_rows)
    counts = {"jobs": len(rows), "enabled": sum(row.enabled for row in rows), "failed_last_time": len(_failed(rows))}
    return View(counts=counts, rows=tuple(rows[:500]), warnings=warnings)


@_shows("delegations")
def hermes_mission_delegations(visit: Visit, force_refresh: _Refresh = False) -> View:
    """The project's tasks by outcome, those under way, and Hermes's own background subagents by state."""

    def subagents(profile: Profile) -> Iterable[tuple[str, int]]:
        with sessions_of(profile) as sessions:
            return sessions.delegations().items()

    (states, warnings), counts = _of_each(visit, subagents), Counter(visit.ask(views.TOTALS).tasks)
    for state, number in states:
        counts[f"subagents_{state}"] += number
    with visit.kit.store.read() as reader:
        tasks = list_tasks(reader, visit.who.reach, {*ACTIVE, "waiting"}, _LISTED)
    return View(counts=counts, rows=tuple(map(_task_row, tasks)), warnings=warnings)


@_shows("failures")
def hermes_mission_failures(visit: Visit, force_refresh: _Refresh = False) -> View:
    """The cron jobs whose last run failed, and the project's latest failed tasks and actions."""
    jobs, warnings = _of_each(visit, _job_rows)
    with visit.kit.store.read() as reader:
        reach = _of_every_level(visit).who.reach
        outcomes, tasks = count_outcomes(reader, reach), list_tasks(reader, reach, ["failed"], _LISTED)
        counts = {"cron_jobs": len(_failed(jobs)), "actions": count_actions(reader, reach, ["failed", "unknown"])}
    counts |= {f"{outcome}_tasks": outcomes.get(outcome, 0) for outcome in ("failed", "refuted")}
    return View(counts=counts, rows=(*_failed(jobs)[:_LISTED], *map(_task_row, tasks)), warnings=warnings)


@_shows("approvals")
def hermes_mission_approvals(visit: Visit, force_refresh: _Refresh = False) -> View:
    """The actions that wait for a person, and how much is in the inbox in all."""
    visit = _of_every_level(visit)
    with visit.kit.store.read() as reader:
        actions = list_actions(reader, visit.who.reach, NEEDS_A_PERSON, limit=_LISTED)
    rows = [
        shapes.ActionRow(
            id=each.id,
            action=_name_of(each.action.name),
            status=each.status,
            digest=each.digest,
            expires_at=each.expires_at,
        )
        for each in actions
    ]
    return View(counts={**visit.ask(views.TOTALS).actions, "inbox": visit.ask(views.NEEDS).count}, rows=tuple(rows))


@_shows("vault")
def hermes_mission_vault(visit: Visit, force_refresh: _Refresh = False) -> View:
    """Counts of the Hermes Vault's credentials, leases and open requests, and of the profiles' variables and logins."""
    sizes, warnings = _of_each(visit, lambda profile: [len(profile.variables())])
    counts = {
        "variables": sum(sizes),
        "login_files": sum((each.folder / "auth.json").exists() for each in visit.profiles),
    }
    tables = {
        "credentials": "credentials",
        "leases": "leases",
        "pending_requests": "access_requests WHERE status = 'pending'",
    }
    more: list[str] = []
    for name, rows in tables.items() if (file := visit.hermes_home / "hermes-vault-data/vault.db").exists() else ():
        with _noting(more), opened(file, "the vault") as database:
            counts[f"vault_{name}"] = database.execute(f"SELECT count(*) FROM {rows}").fetchone()[0]
    return View(counts=counts, warnings=(*warnings, *more))


@_shows("usage")
def hermes_mission_usage(visit: Visit, force_refresh: _Refresh = False) -> shapes.Usage:
    """Tokens and known cost of the Hermes sessions that began in the last 24 hours, and of the project's tasks."""

    def usage(profile: Profile) -> list[shapes.UsageRow]:
        with sessions_of(profile) as sessions:
            return [shapes.UsageRow(profile=profile.name, **dict(sessions.usage_since(time.time() - _DAY)))]

    rows, warnings = _of_each(visit, usage)
    counts = {
        name: sum(getattr(row, name) for row in rows)
        for name in ("sessions", "input_tokens", "output_tokens", "unpriced")
    }
    return shapes.Usage(counts=counts, rows=tuple(rows), warnings=warnings, keryx_tasks=visit.ask(views.LATELY).spend)


_SUMMED["usage"] = hermes_mission_usage.function


@_shows("audit")
def hermes_mission_audit(visit: Visit, force_refresh: _Refresh = False) -> View:
    """The latest 50 events of the project's actions, which every change is one of."""
    view: View = hermes_operator_audit_tail.function(visit, _LISTED)
    return view


@_shows("audit")
def hermes_operator_audit_tail(visit: Visit, limit: Annotated[int, Field(ge=1, le=500)] = 20) -> View:
    """The same, with a limit."""
    rows = [
        shapes.EventRow(
            **each.model_dump(include={"seq", "at", "kind", "task_id", "action_id"}),
            principal=Fingerprint.of(each.principal),
            action=_name_of(str(each.data.get("action"))),
        )
        for each in _of_every_level(visit).ask(views.JOURNAL, kind="action.*", limit=limit).events
    ]
    return View(counts=Counter(row.kind for row in rows), rows=tuple(rows))


@_shows("doctor")
def hermes_operator_doctor(visit: Visit, profile: ProfileArgument = "default") -> shapes.Checks:
    """Check Hermes's program, and a profile's config, sessions, skills, cron jobs and gateway."""
    return summed_up(list(examine(visit, visit.profile(profile))))


@_shows("snapshot")
def hermes_operator_snapshot(visit: Visit, profile: ProfileArgument = "default") -> shapes.Snapshot:
    """One profile's figures, cron jobs and doctor at once."""
    chosen, jobs = visit.profile(profile), list[shapes.JobRow]()
    with _noting([]):  # the doctor has the cause
        jobs = _job_rows(chosen) if is_allowed(visit, "cron") else []
    return shapes.Snapshot(
        profile=_profile_row(chosen, []), cron=tuple(jobs), doctor=summed_up(list(examine(visit, chosen)))
    )


@_shows("manifest")
def hermes_capability_manifest(
    visit: Visit,
    source: Literal["", "profile", "runner", "satellite", "action"] = "",
    include_cache: _Refresh = True,
    limit: Annotated[int, Field(ge=1, le=500)] = 100,
) -> shapes.Manifest:
    """What can take work: profiles, runners, satellites, and the actions that may be asked for."""
    found = [
        shapes.Capability(source="profile", name=each.name, available=True, skills=len(skills_of(each)))
        for each in visit.profiles
    ]
    for row in hermes_mission_fleet.function(visit).rows:
        kind: Any = "satellite" if row.kind == "satellite" else "runner"
        found.append(shapes.Capability(source=kind, name=row.name, available=row.health in ("healthy", "failing")))
    found += [
        shapes.Capability(source="action", name=each.name, available=True)
        for each in action_tools(visit.kit.config, visit.who.project)
    ]
    wanted = [each for each in found if source in ("", each.source)]
    return shapes.Manifest(version=__version__, capabilities=tuple(wanted[:limit]), total=len(wanted))


@tool("status")
def hermes_operator_policy(visit: Visit) -> shapes.Authority:
    """This token's level, and what the hub's settings put within its reach."""
    return shapes.Authority(
        level=visit.level,
        dry_run_only=visit.settings.dry_run_only,
        profiles=tuple(each.name for each in visit.profiles),
        folders=len(visit.guard.roots),
        views=tuple(view for view in get_args(operator.View) if is_allowed(visit, view)),
        ignored_variables=tuple(ignored_gates()),
    )


def _of_every_level(visit: Visit) -> Visit:
    """For a view of changes to Hermes. It gives only names and hashes, so the level `read_only` sees them all."""
    return replace(visit, who=visit.who.changed(limits=visit.who.limits.changed(level="owner")))


@contextlib.contextmanager
def _noting(warnings: list[str]) -> Iterator[None]:
    try:
        yield
    except NotFound:  # as for a profile with no session yet
        pass
    except (KeryxError, OSError) as error:
        warnings.append(without_paths(error))


def _of_each(visit: Visit, read: Callable[[Profile], Iterable[T]]) -> tuple[list[T], tuple[str, ...]]:
    """With warnings for the profiles that could not be read."""
    found, warnings = list[T](), list[str]()
    for profile in visit.profiles:
        with _noting(warnings):
            found += read(profile)
    return found, tuple(warnings)


def _profile_row(profile: Profile, warnings: list[str]) -> shapes.ProfileRow:
    row = shapes.ProfileRow(name=profile.name, gateway=gateway_of(profile), skills=len(skills_of(profile)))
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


def _job_rows(profile: Profile) -> list[shapes.JobRow]:
    """Without names, which Hermes makes from the prompt."""
    return [
        shapes.JobRow(
            **job.model_dump(include={"id", "enabled", "next_run_at", "last_run_at", "last_status"}),
            profile=profile.name,
            schedule=job.when,
            prompt=Fingerprint.of(job.prompt),
            last_error=Fingerprint.of(job.last_error),
        )
        for job in jobs_of(profile)
    ]


def _failed(jobs: Iterable[shapes.JobRow]) -> list[shapes.JobRow]:
    return [job for job in jobs if job.last_status == "error"]


def _task_row(task: Task) -> shapes.TaskRow:
    failure = task.failure.kind if task.failure else None
    return shapes.TaskRow(
        id=task.id,
        outcome=task.outcome,
        runner=task.runner,
        updated_at=task.updated_at,
        goal=Fingerprint.of(task.goal),
        failure=failure,
    )


def _name_of(action: str) -> str:
    """Another system names its own requests, in any words."""
    return "hitly.ask" if action.startswith("hitly.") else action
