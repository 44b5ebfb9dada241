"""A pytest plugin that runs only the tests that Keryx has selected. It imports nothing of Keryx."""

from __future__ import annotations

import json
import os

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_SELECTED = json.loads(os.environ.pop("KERYX_SELECT", "null"))


def pytest_configure_node(node: Any) -> None:
    """Hand the selection to each worker of pytest-xdist."""
    node.workerinput["keryx_select"] = _SELECTED


vars(pytest_configure_node)["pytest_impl"] = {"optionalhook": True}


def pytest_collection_modifyitems(config: Any, items: list[Any]) -> None:
    if selected := getattr(config, "workerinput", {}).get("keryx_select", _SELECTED):
        wanted = {*selected["tests"], *(() if selected["tests"] else selected["files"])}
        items[:] = [item for item in items if wanted & {item.nodeid.partition(mark)[0] for mark in ("[", "::")}]
