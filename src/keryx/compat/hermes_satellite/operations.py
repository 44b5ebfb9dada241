"""The operations behind the `hermes-satellite` toolset, with their inputs and outputs."""

from pydantic import Field

from keryx.compat.hermes_satellite.records import Request, RequestSummary, Tier
from keryx.core.operations import Operation
from keryx.core.records import Line, Prose, Record
from keryx.tasks.operations import TaskRef


class Submission(Record):
    prompt: Prose
    parent_task_id: Line | None = None
    """A request whose conversation this one continues. Its profile stays, and its callback unless one is given."""
    caller: str = Field("", max_length=200)
    """A label. Identity comes from the token."""
    callback_url: Line | None = None
    profile: Line | None = None


class RequestQuery(Record):
    status: str = Field("", max_length=200)
    session_id: str = Field("", max_length=200)
    with_session: bool = False
    """Only those that have a Hermes session."""
    limit: int = Field(20, ge=1, le=100)


class RequestPage(Record):
    requests: tuple[RequestSummary, ...]


class SessionRef(Record):
    session_id: Line


class SessionExport(Record):
    session_id: str
    path: str
    """Where the same text is, on the hub's machine."""
    evidence_tier: Tier
    jsonl: str
    truncated: bool
    """Messages were left out."""


SATELLITE_SUBMIT = Operation(
    "satellite_submit", "POST", "/v1/compat/satellite/requests", Submission, Request, "submit",
    "Start a task, or reply to one, as a request that a Hermes Satellite client can follow.",
    idempotent=False, runs_an_agent=True,
)  # fmt: skip
SATELLITE_GET = Operation(
    "satellite_get", "GET", "/v1/compat/satellite/requests/{task_id}", TaskRef, Request, "read",
    "Such a request as it stands, or as it ended.",
)  # fmt: skip
SATELLITE_LIST = Operation(
    "satellite_list", "GET", "/v1/compat/satellite/requests", RequestQuery, RequestPage, "read",
    "Such requests, newest first.",
)  # fmt: skip
SATELLITE_TRANSCRIPT = Operation(
    "satellite_transcript", "GET", "/v1/compat/satellite/transcript", SessionRef, SessionExport, "read",
    "The Hermes session of such a request, in the form of `hermes sessions export`.",
)  # fmt: skip
