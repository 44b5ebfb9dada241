"""The journal's events, and the hash that chains each to the one before."""

import hashlib
import json
import re
from collections.abc import Mapping
from datetime import datetime
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import PlainValidator, WithJsonSchema

from keryx.core.records import Record

EventKind = Literal[
    "task.submitted", "task.started", "task.queued", "task.requeued", "task.deferred", "task.released", "task.halted",
    "task.waiting", "task.held", "task.resumed", "task.paused", "task.unpaused", "task.budgeted", "task.verifying",
    "task.finished", "task.failed", "task.cancelled", "task.replied", "task.retried", "task.reviewed", "task.accepted",
    "task.rejected", "task.applied", "task.put_back", "task.asking", "task.asked", "task.unplaced", "task.lined_up",
    "task.called", "task.moved", "task.returned", "task.rechecked", "task.landed", "task.not_applied",
    "task.unrejected", "task.checking",
    "landing.queued", "landing.held", "landing.merged", "landing.committing", "landing.sent_back", "landing.stopped",
    "landing.dismissed",
    "attempt.started", "attempt.placed", "attempt.session", "attempt.spent", "attempt.cut_short", "attempt.completed",
    "attempt.sent_back", "attempt.interrupted", "attempt.failed", "attempt.salvaged",
    "tool.called", "connection.refused", "review.spent", "reply.sent", "reply.read", "reply.taken_up",
    "exam.started", "exam.awaited", "exam.sent_back", "exam.written", "exam.ended",
    "mission.drafted", "mission.plan_refused", "mission.started", "mission.running", "mission.waiting",
    "mission.continued", "mission.conflict", "mission.unsandboxed", "mission.replanning", "mission.concluding",
    "mission.ending", "mission.undoing",
    "step.pending", "step.active", "step.held", "step.done", "step.stopped",
    "action.proposed", "action.waiting", "action.approved", "action.running", "action.succeeded", "action.failed",
    "action.unknown", "action.released", "action.denied", "action.rejected", "action.expired", "action.cancelled",
    "action.edited", "action.seconded", "action.reminder", "action.revised", "action.repeated", "action.restored",
    "action.carried_over", "action.callback_retried", "action.dismissed",
    "runner.rested", "runner.probed", "runner.recovered", "recovery.shadowed", "project.budgeted",
    "satellite.connected", "satellite.authorised",
    "lease.granted", "lease.delivered", "lease.halted", "lease.ended", "lease.revoked",
    "delivery.made", "delivery.failed",
    "token.created", "token.level_set", "token.revoked", "principal.ended", "session.started",
    "user.created", "user.password_changed", "user.role_changed", "user.removed",
    "oauth.allowed", "oauth.denied", "oauth.connected", "oauth.refreshed", "oauth.revoked",
    "knowledge.scanned", "knowledge.remembered", "knowledge.forgotten",
    "browser.started", "browser.used", "browser.closed", "desktop.seen",
    "hub.lost", "home.restored", "home.reopened", "home.trusted", "journal.pruned", "result.rejected",
]  # fmt: skip
EventData = dict[str, str | int | float | bool | None]
_HASH = r"\b([0-9a-f]{10})[0-9a-f]{22,}"
GENESIS = "0" * 64
PRUNED: EventKind = "journal.pruned"
RESTORED: EventKind = "home.restored"
STILL_REJECTED: EventKind = "result.rejected"
CARRIED_OVER: EventKind = "action.carried_over"
UNREJECTED: EventKind = "task.unrejected"
WORDS_ON_A_RESULT = ("task.accepted", "task.rejected", STILL_REJECTED, UNREJECTED)
_CHAINED = ("seq", "at", "kind", "project", "principal", "task_id", "action_id", "data")


class Event(Record):
    """One entry. Its kind is not validated, so that a client can read the journal of a newer hub."""

    seq: int
    at: datetime
    kind: Annotated[EventKind, PlainValidator(str, json_schema_input_type=str), WithJsonSchema({"type": "string"})]
    project: str
    principal: str
    """On whose behalf it happened."""
    task_id: str | None = None
    action_id: str | None = None
    data: EventData = {}
    """Ids, sizes and hashes. Never a prompt or an agent's text."""

    def facts(self) -> dict[str, str]:
        """Return its data for display, with each hash cut short."""
        rounded = {name: round(each, 6) if isinstance(each, float) else each for name, each in self.data.items()}
        return {name: re.sub(_HASH, r"\1...", str(value)) for name, value in rounded.items() if value is not None}


class JournalHead(NamedTuple):
    seq: int
    hash: str


def link(previous: str, row: Mapping[Any, Any]) -> str:
    """Hash an entry's stored columns together with the hash before. Released journals depend on exactly this."""
    return hashlib.sha256(json.dumps([previous, *(row[name] for name in _CHAINED)], default=repr).encode()).hexdigest()
