"""A pytest plugin that runs only the tests that Keryx has selected. It imports nothing of Keryx."""

from __future__ import annotations

import json
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_SELECTED = json.loads(os.environ.pop("KERYX_SELECT", "null"))


def pytest_configure_node(node: Any) -> None:
    """Hand the selection to each worker of pytest-xdist."""
    node.workerinput["keryx_select"] = _SELECTED


vars(pytest_configure_node)["pytest_impl"] = {"optionalhook": True}


def _selected(config: Any) -> Any:
    return getattr(config, "workerinput", {}).get("keryx_select", _SELECTED)


if hasattr(sys.modules.get("pytest"), "version_tuple"):  # from 7.0, which gave this hook its present arguments

    def pytest_ignore_collect(collection_path: Any, config: Any) -> bool | None:
        """Do not even import the other test files."""
        if collection_path.suffix != ".py" or collection_path.name == "__init__.py" or not _selected(config):
            return None
        wanted = _selected(config)["tests"] or _selected(config)["files"]
        is_wanted = any(each.partition("::")[0].endswith(collection_path.name) for each in wanted)
        return None if is_wanted or collection_path.is_dir() else True


def pytest_collection_modifyitems(config: Any, items: list[Any]) -> None:
    if selected := _selected(config):
        wanted = {*selected["tests"], *(() if selected["tests"] else selected["files"])}
        items[:] = [item for item in items if wanted & {item.nodeid.partition(mark)[0] for mark in ("[", "::")}]
