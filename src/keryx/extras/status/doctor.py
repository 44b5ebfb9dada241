"""Checking that a Hermes profile's files are usable. A finding names a cause, and quotes no content."""

import re
from collections.abc import Callable, Iterator
from typing import Literal

from keryx.core.errors import KeryxError, NotFound
from keryx.core.records import Record
from keryx.extras.operator.cron import jobs_of
from keryx.extras.operator.gateway import gateway_of
from keryx.extras.operator.skills import skills_of
from keryx.extras.tools.context import ToolContext
from keryx.runners.hermes.profile import Profile
from keryx.runners.hermes.user_sessions import sessions_of

_ORDER = ("ok", "warning", "problem")


class HealthCheck(Record):
    name: str
    status: Literal["ok", "warning", "problem"]
    detail: str


class HealthReport(Record):
    status: Literal["ok", "warning", "problem"]
    checks: tuple[HealthCheck, ...]


class _Warning(Exception):
    """A fault that does not keep Hermes from working."""


def health_report(checks: list[HealthCheck]) -> HealthReport:
    return HealthReport(
        status=max((each.status for each in checks), key=_ORDER.index, default="ok"), checks=tuple(checks)
    )


def without_paths(error: Exception) -> str:
    """Return an error's message without folders, since a path often holds a person's name."""
    text = error.strerror or "" if isinstance(error, OSError) else str(error)
    return re.sub(r"(?<![\w.])/[^\s:;]*/", ".../", text)[:300]


def examine(context: ToolContext, profile: Profile) -> Iterator[HealthCheck]:
    def program() -> str:
        context.program()
        return "found"

    def config() -> str:
        if not profile.config().get("model"):
            raise _Warning("it names no model; see `hermes setup`")
        return "readable"

    def sessions() -> str:
        try:
            with sessions_of(profile) as found:
                return f"{found.count():,}, in schema {found.version}"
        except NotFound:
            return "none yet"

    def skills() -> str:
        if broken := sum(not each.description for each in skills_of(profile)):
            raise _Warning(f"{broken} have no usable front matter; hermes_skill_list shows them without a description")
        return "readable"

    def cron() -> str:
        jobs = jobs_of(profile)
        if bare := [job.id for job in jobs if isinstance(job.schedule, str)]:
            raise KeryxError(
                f"job {bare[0]} has bare text as its schedule, on which Hermes fails; remove it and make it again"
            )
        if failed := [job.id for job in jobs if job.enabled and job.last_status == "error"]:
            raise _Warning(f"these jobs failed last time: {', '.join(failed[:10])}")
        return f"{len(jobs):,} jobs"

    def gateway() -> str:
        if (state := gateway_of(profile)).running:
            return f"{state.state}"
        if state.state == "running" or any(job.enabled for job in jobs_of(profile)):
            raise _Warning("it is not running, so no cron job or chat is served; hermes_gateway_restart starts it")
        return "not running"

    probes: tuple[Callable[[], str], ...] = (program, config, sessions, skills, cron, gateway)
    for probe in probes:
        name = f"{profile.name}: {probe.__name__}"
        try:
            yield HealthCheck(name=name, status="ok", detail=probe())
        except (_Warning, KeryxError, OSError) as error:
            yield HealthCheck(
                name=name, status="warning" if isinstance(error, _Warning) else "problem", detail=without_paths(error)
            )
