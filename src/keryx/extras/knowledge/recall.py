"""Recalling what a project knows about a task's goal, and what knowledge needs of the hub."""

from typing import Protocol

from keryx.core.principals import Principal
from keryx.extras.knowledge.library import Library
from keryx.extras.knowledge.memory import Memory
from keryx.extras.knowledge.records import Collection, Note
from keryx.extras.services import ExtrasServices
from keryx.runners.instructions import Pin
from keryx.verify.requirements import Criteria

_RECALLED: dict[Collection, int] = {"documents": 5, "memory": 3}


class KnowledgeServices(ExtrasServices, Protocol):
    @property
    def library(self) -> Library: ...


def recalled(services: KnowledgeServices, who: Principal, goal: str, criteria: Criteria) -> tuple[Pin, ...]:
    """Pin the passages and memories that match a goal, except hidden files and tasks that `who` cannot reach."""
    hidden = services.snapshots.entries(criteria.hidden_tree) if criteria.hidden_tree else {}
    endings = tuple(f"/{path}" for path in hidden)  # in any copy of the workspace
    beyond = Memory(services.store, services.redactor, who.project).sources_beyond(who)

    def is_wanted(note: Note) -> bool:
        return not note.source.endswith(endings) and note.source not in beyond

    found = [
        services.library.search(services.config.knowledge, who.project, name, goal[:2_000], most, is_wanted)
        for name, most in _RECALLED.items()
    ]
    hits = [hit for each in found for hit in each.hits]
    return tuple(
        Pin(kind="knowledge", name=hit.place, sha256=services.blobs.put(services.redactor.text(hit.text).encode()))
        for hit in hits
    )
