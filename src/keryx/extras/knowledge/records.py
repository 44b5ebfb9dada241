"""What a project knows: passages of its documents, facts, past tasks, and the relations between things."""

from datetime import datetime
from pathlib import Path
from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from keryx.core.records import Line, Record

Collection = Literal["documents", "memory"]
NoteKind = Literal["passage", "fact", "task", "warning"]
Entity = Annotated[Line, Field(max_length=500), AfterValidator(str.strip)]


class Note(Record):
    kind: NoteKind
    """A `fact` is an unchecked statement. A `task` was verified. A `warning` is work that was refuted or rejected."""
    source: str
    """A file's path, `fact:ID` or `task:ID`."""
    text: str
    line: int | None = None
    last_line: int | None = None
    converted: bool = False
    """The lines are those of the text that was extracted from the file."""
    page: int | None = None
    by: str | None = None
    by_id: str | None = None
    """The id of the principal that stated a fact."""
    at: datetime | None = None
    cites: str | None = None
    """Where a fact's author says that it is from."""
    receipt: str | None = None

    @property
    def place(self) -> str:
        if self.kind != "passage":
            about = [
                f"by {self.by}" if self.kind == "fact" else "",
                self.cites,
                self.receipt and f"receipt {self.receipt}",
            ]
            return ", ".join(filter(None, [self.source, *about]))
        return f"{self.source}:{self.line}" + (f" (page {self.page})" if self.page else " (converted)" * self.converted)


class Hit(Note):
    score: float
    """Based on rank, so it is comparable only within one answer."""


class Hits(Record):
    hits: tuple[Hit, ...]
    mode: Literal["full_text", "hybrid"]
    note: str | None = None
    """Why embeddings were not used for all of it."""


class Relation(Record):
    subject: str
    relation: str
    object: str
    source: str
    """The file, `fact:ID` or `task:ID` that states it, or the rule or similarity that gives it."""
    because: tuple[str, ...] = ()
    """For an inferred relation: the sources of the relations that imply it."""


class Relations(Record):
    relations: tuple[Relation, ...]
    more: bool = False


class Document(Record):
    path: str
    stamp: str
    """The file's size and times, to detect changes."""
    sha256: str = ""
    passages: int = 0
    problem: str | None = None


class CollectionHead(Record):
    """The state of one collection of one project. Its notes' ids lie above `first_id`, in a range of their own."""

    project: str
    collection: Collection
    first_id: int
    last_id: int
    """Also counts its vectors, so that an index can read only the new ones."""
    removed: int = 0
    model: str | None = None
    cursor: int = 0
    """For memory: how far the journal has been read."""


class ScanReport(Record):
    folder: Path
    added: int = 0
    updated: int = 0
    unchanged: int = 0
    removed: int = 0
    passages: int = 0
    """The number of new passages."""
    embedded: int = 0
    secret: int = 0
    """Paths that were skipped as secret."""
    problems: dict[str, str] = {}
    """The files that could not be read, with the cause."""
    note: str | None = None
