"""The hash that chains each entry of the journal to the one before."""

import hashlib
import json
from collections.abc import Mapping
from typing import Any, NamedTuple

GENESIS = "0" * 64
PRUNED, RESTORED, STILL_REJECTED = "journal.pruned", "home.restored", "result.rejected"
CARRIED_OVER = "action.carried_over"
WORDS_ON_A_RESULT = ("task.accepted", "task.rejected", STILL_REJECTED)
_CHAINED = ("seq", "at", "kind", "project", "principal", "task_id", "action_id", "data")


class Head(NamedTuple):
    seq: int
    hash: str


def link(previous: str, row: Mapping[Any, Any]) -> str:
    """Over the columns as they are stored. Released journals depend on exactly this."""
    return hashlib.sha256(json.dumps([previous, *(row[name] for name in _CHAINED)], default=repr).encode()).hexdigest()
