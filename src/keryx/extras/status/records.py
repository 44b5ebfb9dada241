"""What the status views show. Text that a person or an agent wrote appears only as a fingerprint."""

import hashlib
from datetime import datetime
from typing import Literal, Self

from keryx.core.principals import Level
from keryx.core.records import Record
from keryx.extras.operator.gateway import Gateway
from keryx.runners.hermes.user_sessions import SessionUsage
from keryx.tasks.views.operations import Spend

Counts = dict[str, int]


class Fingerprint(Record):
    characters: int
    sha256: str
    """The first 16 digits of the digest."""

    @classmethod
    def of(cls, text: str | None) -> Self | None:
        digest = hashlib.sha256((text or "").encode(errors="replace")).hexdigest()[:16]
        return cls(characters=len(text), sha256=digest) if text else None


class HealthCheck(Record):
    name: str
    status: Literal["ok", "warning", "problem"]
    detail: str


class HealthReport(Record):
    status: Literal["ok", "warning", "problem"]
    checks: tuple[HealthCheck, ...]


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
