"""The hub's own operations, and the list of all that have a route."""

from importlib import import_module
from typing import Any

from keryx.core.operations import Operation
from keryx.core.principals import Principal
from keryx.core.records import Nothing, Record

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
_FEATURES = (
    "tasks",
    "actions",
    "tasks.views",
    "landing",
    "missions",
    "satellites",
    "compat.hermes_satellite",
    "extras",
)
_DECLARED = [each for name in _FEATURES for each in vars(import_module(f"keryx.{name}.operations")).values()]
OPERATIONS: tuple[Operation[Any], ...] = tuple(
    dict.fromkeys(each for each in (*_DECLARED, HUB_STATUS, WHOAMI) if isinstance(each, Operation) and each.path)
)
"""Those that have a route, from each feature's `operations.py`."""
