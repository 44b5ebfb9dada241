"""What Hermes Satellite calls a task: one request in a conversation. The conversation is a Keryx task."""

import json
from collections.abc import Sequence
from datetime import datetime
from itertools import takewhile
from typing import Literal, TypeVar

from pydantic import JsonValue
from pydantic.alias_generators import to_camel

from keryx.core.cost import Basis
from keryx.core.records import Record, Verdict
from keryx.verify.findings import Finding
from keryx.verify.records import Evidence

VARIABLE_PREFIX = "HERMES_ASYNC_BRIDGE_"
BRIDGE_PRINCIPAL = "satellite:bridge"
"""The principal that holds the bridge's token. No name given to `keryx token create` has a colon."""
RequestStatus = Literal["pending", "running", "completed", "failed", "cancelled"]
OPEN: tuple[RequestStatus, ...] = ("pending", "running")
Confidence = Literal["PERFECT", "VERIFIED", "PARTIAL", "FEEDBACK", "FAILED"]
Tier = Literal["T0", "T1", "T2"]
_TIERS: dict[Evidence, Tier] = {"none": "T0", "report": "T0", "review": "T1", "transcript": "T2", "rerun": "T2"}
_MAX_ANSWER_BYTES = 450_000  # a tool's answer is sent twice, and the official client refuses an event past 1 MiB
T = TypeVar("T")


def ends_that_fit(items: Sequence[T], first: int) -> list[T]:
    """Keep up to `first` items, then as many of the last as fit in one answer. Sizes are of thrice-encoded JSON."""
    room = _MAX_ANSWER_BYTES

    def fits(item: object) -> bool:
        nonlocal room
        for _ in range(3):
            item = json.dumps(item, ensure_ascii=False)
        size = len(str(item).encode(errors="replace"))
        room -= size * (enough := size <= room)
        return enough

    head = list(takewhile(fits, items[:first]))
    return head + list(takewhile(fits, reversed(items[len(head) :])))[::-1]


class CostSnapshot(Record):
    """What the conversation had cost when a request ended. Null is unknown."""

    task_id: str
    hermes_session_id: str | None = None
    loop_index: int = 0
    provider: str | None = None
    model: str | None = None
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    total_tokens: int | None = None
    estimated_usd: float | None = None
    expensive_tools_used: tuple[str, ...] = ()
    cost_source: str | None = None
    billing_provider: str | None = None
    billing_mode: str | None = None
    pricing_version: str | None = None
    cost_unreconciled: bool = False
    source: str = "state.db"
    captured_at: datetime
    basis: Basis = "unknown"

    def as_satellite_sends_it(self) -> dict[str, JsonValue]:
        return {to_camel(name): value for name, value in self.model_dump(mode="json").items()}


class RequestSummary(Record):
    task_id: str
    """The id that a Satellite client knows. A first request has its task's."""
    keryx_task_id: str
    parent_task_id: str | None = None
    session_id: str | None = None
    status: RequestStatus = "pending"
    prompt: str
    caller: str = ""
    created_at: float
    started_at: float | None = None
    completed_at: float | None = None
    verdict: Verdict | None = None


class Request(RequestSummary):
    """A request with its result. Once ended it never changes, whatever becomes of the conversation."""

    first_attempt: int = 1
    result: str | None = None
    error: str | None = None
    findings: tuple[Finding, ...] = ()
    evidence: Evidence = "none"
    costs: tuple[CostSnapshot, ...] = ()
    waits_for: str | None = None
    """What a person must do before it can go on."""
    repeated: bool = False
    """Only in an answer: the call repeated the one that made this request."""

    @property
    def evidence_tier(self) -> Tier:
        return _TIERS[self.evidence]

    @property
    def confidence(self) -> Confidence | None:
        if self.status in OPEN:
            return None
        if self.verdict is None:
            return "FAILED"
        if self.verdict == "refuted":
            return "FEEDBACK"
        if self.verdict == "unproven" or self.evidence_tier == "T0":
            return "PARTIAL"
        return "PERFECT" if self.evidence_tier == "T2" and not self.findings else "VERIFIED"

    @property
    def latest_cost(self) -> dict[str, JsonValue] | None:
        return self.costs[-1].as_satellite_sends_it() if self.costs else None
