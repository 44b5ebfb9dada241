"""The hub's own operations, the list of all that have a route, and the hub as its interfaces see it."""

from collections.abc import AsyncIterator
from pathlib import Path
from typing import IO, Any, Protocol

from pydantic import JsonValue

from keryx.actions.operations import (
    ACTION_CANCEL,
    ACTION_CLAIM,
    ACTION_DECIDE,
    ACTION_GET,
    ACTION_LIST,
    ACTION_PROPOSE,
    ACTION_REPORT,
    ACTION_SETTLE,
    ACTION_TOOLS,
)
from keryx.app.config import Config
from keryx.compat.hermes_satellite.operations import SATELLITE_OPERATIONS
from keryx.core.operations import Operation
from keryx.core.principals import Caller, Principal
from keryx.core.records import Nothing, Record
from keryx.extras.operations import PLUGINS_RELOAD, TOOL_OPERATIONS
from keryx.missions.operations import MISSION_OPERATIONS
from keryx.satellites.operations import FLEET_OPERATIONS
from keryx.tasks.operations import (
    TASK_ACCEPT,
    TASK_APPLY,
    TASK_CANCEL,
    TASK_EVENTS,
    TASK_EVIDENCE,
    TASK_GET,
    TASK_LIST,
    TASK_REPLY,
    TASK_REVIEW,
    TASK_RUN,
)
from keryx.tasks.views.operations import EVENTS_READ, INBOX, VIEW_OPERATIONS

WHOAMI = Operation(
    "whoami", "GET", "/v1/me", Nothing, Principal, "read",
    "Whom the token belongs to.",
    in_task=True,
)  # fmt: skip


class HubStatus(Record):
    version: str
    sandbox: bool
    warm_agents: int


HUB_STATUS = Operation(
    "hub_status", "GET", "/v1/status", Nothing, HubStatus, "read",
    "The hub's version, whether it has a sandbox, and how many agents are warm.",
)  # fmt: skip
OPERATIONS: tuple[Operation[Any], ...] = (
    TASK_RUN, TASK_GET, TASK_LIST, TASK_REPLY, TASK_CANCEL, TASK_EVIDENCE, TASK_EVENTS, TASK_APPLY, TASK_ACCEPT,
    TASK_REVIEW, ACTION_PROPOSE, ACTION_GET, ACTION_LIST, ACTION_TOOLS, ACTION_DECIDE, ACTION_CANCEL, ACTION_CLAIM,
    ACTION_REPORT, ACTION_SETTLE, INBOX, EVENTS_READ, HUB_STATUS, WHOAMI, PLUGINS_RELOAD, *MISSION_OPERATIONS,
    *FLEET_OPERATIONS, *SATELLITE_OPERATIONS, *VIEW_OPERATIONS, *TOOL_OPERATIONS,
)  # fmt: skip
"""Those that have a route."""


class Service(Protocol):
    """The hub, as the interfaces see it."""

    def authenticate(self, authorization: str | None, *, for_mcp: bool = False) -> Principal:
        """Find whose token this is. A connector's access token is taken only `for_mcp`."""

    async def call(self, operation: Operation[Any], caller: Caller, arguments: object) -> JsonValue:
        """Check the permission and the arguments, do it, and redact the answer."""

    @property
    def config(self) -> Config: ...

    @property
    def public_url(self) -> str: ...

    async def take_in_edits(self) -> None:
        """Bring `config` and `public_url` up to date with config.toml, unless it is broken."""

    def artifact(self, caller: Caller, task_id: str, name: str) -> Path: ...

    async def patch(self, caller: Caller, arguments: object) -> IO[bytes]:
        """Return a task's exact patch, for whoever may apply it. The file is at its end, and the caller closes it."""

    async def increment(self, caller: Caller, arguments: object) -> IO[bytes]:
        """Return the snapshot data that a satellite asks for. The file is at its end, and the caller closes it."""

    async def take_result(self, caller: Caller, arguments: object, body: AsyncIterator[bytes]) -> None: ...
