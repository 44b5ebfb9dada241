"""The operations on satellites, and those that a satellite calls."""

from datetime import datetime
from typing import Annotated, Literal

from pydantic import AwareDatetime, Field

from keryx.core.cost import Cost, Usage
from keryx.core.errors import FailureClass
from keryx.core.operations import Operation
from keryx.core.records import Excerpt, Line, Nothing, Record, Sha256
from keryx.runners.instructions import ActionTool, Instructions
from keryx.satellites.records import MAX_CAPACITY, Authority, Instance, SatelliteOffer
from keryx.snapshots.records import Base
from keryx.tasks.state import Placement

MAX_NOTES_AT_ONCE = 200
Tree = Annotated[str, Field(pattern=r"^[0-9a-f]{40}$")]
Fence = Annotated[int, Field(ge=1, lt=1 << 63)]
Fences = Annotated[tuple[Fence, ...], Field(max_length=4 * MAX_CAPACITY)]
NoteKind = Literal["session", "call", "denied", "cut_short", "unreachable", "reply_read", "spent"]
SNAPSHOT_PATH = "/v1/leases/{fence}/snapshot"
"""GET for an increment towards the attempt's files, PUT for the one to its result."""


class Poll(Record):
    instance: Instance
    offer: SatelliteOffer
    running: Fences = ()
    """The leases that it holds. The poll renews them."""
    ending: Fences = ()
    """The same, for those whose agent has stopped."""
    kept: tuple[Annotated[str, Field(pattern=r"^[0-9a-f]{12}$")], ...] = Field((), max_length=MAX_CAPACITY)
    """Tasks whose agent it keeps ready for a correction."""
    wait: bool = True
    """Answer only when there is news, or after a sixth of a lease."""


class News(Record):
    name: str
    authority: Authority
    lease_seconds: float
    offered: tuple[int, ...] = ()
    """Leases for it to start."""
    halted: tuple[int, ...] = ()
    """Stop the agent, and send what there is."""
    gone: tuple[int, ...] = ()
    """Stop the agent. Nothing more will be taken."""
    over: tuple[str, ...] = ()
    """Those of `kept` that need their agent no longer."""


class LeaseRef(Record):
    fence: Fence


class LeaseStart(LeaseRef):
    instance: Instance
    token_sha256: Sha256
    """Of the token that it has made for the attempt's agent."""


class Order(Record):
    """All that a satellite needs for one attempt, but for the files."""

    task_id: str
    runner: str
    profile: str | None
    isolated: bool
    """What the satellite said of the runner, and must still hold."""
    read_only: bool
    never_ask: bool
    model: str | None = None
    base: Base
    ignore_rules: str
    """In hexadecimal."""
    tree: str
    """Where this attempt starts."""
    sent_before: str | None
    session_id: str | None
    instructions: Instructions
    actions: tuple[ActionTool, ...]


class LeaseNote(Record):
    """One thing that a running agent did."""

    kind: NoteKind
    text: str = Field("", max_length=1_000_000)
    """The conversation's id, a tool call as JSON, what was refused or cut short, or a reply."""
    sha256: Sha256
    """Of `text`."""
    cost: Cost | None = None
    usage: Usage | None = None


class LeaseNotes(LeaseRef):
    first: int = Field(ge=0)
    """How many notes came before these. A note that is sent again counts once."""
    notes: tuple[LeaseNote, ...] = Field((), max_length=MAX_NOTES_AT_ONCE)


class Noted(Record):
    waited_seconds: float
    """How long the attempt has waited for people."""
    replies: tuple[str, ...] = ()
    """Those that its agent has not read."""


class SnapshotQuery(LeaseRef):
    old: Tree
    new: Tree


class ResultQuery(LeaseRef):
    tree: Tree
    sha256: Sha256
    """Of the request's body."""
    size: int = Field(ge=0)


class LeaseEnd(LeaseRef):
    outcome: Literal["completed", "failed", "stopped"]
    text: str = Field("", max_length=100_000)
    """The report, or the cause."""
    resets: AwareDatetime | None = None
    """When the usage limit that it failed on resets."""
    failure: FailureClass | None = None
    """If it is not the agent's own, which the hub classes itself."""
    result: Tree | None = None
    notes: int = Field(ge=0)
    """How many there were in all."""
    left_out: tuple[Excerpt, ...] = Field((), max_length=200)
    """Ignored paths that the agent made."""
    held_back: tuple[Excerpt, ...] = Field((), max_length=200)
    """Paths whose change was left out, since it carries a lent file."""


class FleetQuery(Record):
    task_id: Line | None = None
    """The task whose placement to show. The default is the one last placed."""


class SatelliteRow(Record):
    name: str
    project: str
    health: Literal["healthy", "offline"]
    authority: Authority
    seen_at: datetime | None
    running: int
    offer: SatelliteOffer | None


class Fleet(Record):
    satellites: tuple[SatelliteRow, ...]
    unplaced: int
    """Tasks that wait for a place."""
    task_id: str | None = None
    placement: Placement | None = None


class SetAuthority(Record):
    name: Line
    authority: Authority
    project: Line | None = None
    """The default is the caller's."""


FLEET_LIST = Operation(
    "fleet_list", "GET", "/v1/satellites", FleetQuery, Fleet, "read",
    "The project's satellites, with health and load, and why a task was placed where it was.",
    toolset="fleet",
)  # fmt: skip
FLEET_AUTHORITY = Operation(
    "fleet_authority", "POST", "/v1/satellites/{name}/authority", SetAuthority, SatelliteRow, "manage",
    "Set what work a satellite may be given.",
)  # fmt: skip
FLEET_POLL = Operation(
    "fleet_poll", "POST", "/v1/leases", Poll, News, "work",
    "A satellite states its offer, renews its leases and waits for work.",
)  # fmt: skip
LEASE_START = Operation(
    "lease_start", "POST", "/v1/leases/{fence}/start", LeaseStart, Order, "work",
    "A satellite takes up an attempt that it was offered.",
)  # fmt: skip
LEASE_NOTES = Operation(
    "lease_notes", "POST", "/v1/leases/{fence}/notes", LeaseNotes, Noted, "work",
    "A satellite tells of tool calls and spend as they happen.",
)  # fmt: skip
LEASE_END = Operation(
    "lease_end", "POST", "/v1/leases/{fence}/end", LeaseEnd, Nothing, "work",
    "A satellite ends its attempt, once the result has arrived.",
)  # fmt: skip
