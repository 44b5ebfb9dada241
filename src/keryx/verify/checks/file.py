"""The `file` check: the size, hash and content of a file in the result."""

import hashlib
import mmap
import tempfile
from typing import TYPE_CHECKING, Literal, Self

from pydantic import Field

from keryx.core.records import RelativePath
from keryx.verify.checks.base import InspectedCheck, Inspection
from keryx.verify.findings import refutation

if TYPE_CHECKING:
    from keryx.snapshots.store import SnapshotStore
    from keryx.verify.verifier import Subject


class FileCheck(InspectedCheck):
    """A file must be in the result."""

    kind: Literal["file"]
    path: RelativePath
    min_bytes: int = Field(0, ge=0)
    max_bytes: int | None = Field(None, ge=0)
    sha256: str | None = Field(None, pattern=r"^[0-9a-fA-F]{64}$")
    contains: str | None = None

    @property
    def label(self) -> str:
        return f"file {self.path}" + (f" contains {self.contains!r}" if self.contains else "")

    def within(self, folder: str) -> Self:
        return self.changed(path=f"{folder}/{self.path}")

    def inspect(self, subject: "Subject") -> Inspection:
        problem = self._problem(subject.store, subject.request.result)
        findings = [refutation("file_check_failed", f"{self.path} {problem}.")] if problem else []
        return Inspection(findings, passed_before=not self._problem(subject.store, subject.request.base.tree))

    def _problem(self, store: "SnapshotStore", tree: str) -> str | None:
        entry = store.entries(tree).get(self.path)
        if entry is None:
            return "is not in the result (ignored files never are)"
        if entry.is_link:
            return "is a link, not a file"
        with tempfile.TemporaryFile(dir=store.folder) as file:
            store.export(entry.oid, file)
            size = file.seek(0, 2)
            if size < self.min_bytes:
                return f"has {size:,} bytes, and needs at least {self.min_bytes:,}"
            if self.max_bytes is not None and size > self.max_bytes:
                return f"has {size:,} bytes, and may have at most {self.max_bytes:,}"
            content = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) if size else b""
            if self.sha256 and (digest := hashlib.sha256(content).hexdigest()) != self.sha256.lower():
                return f"has SHA-256 {digest}, not {self.sha256}"
            if self.contains and content.find(self.contains.encode()) < 0:
                return f"does not contain {self.contains!r}"
        return None
