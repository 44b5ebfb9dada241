"""The `artifact` check: a file that the agent or the commands produce, kept for download."""

import hashlib
from collections.abc import Mapping
from typing import TYPE_CHECKING, Literal, Self

from pydantic import Field

from keryx.core.records import RelativePath
from keryx.verify.checks.base import InspectedCheck, Inspection
from keryx.verify.findings import Artifact, refutation

if TYPE_CHECKING:
    from keryx.verify.verifier import Subject

MAX_ARTIFACT_BYTES = 100 << 20


class ArtifactCheck(InspectedCheck):
    """A file must be there after the commands have run. It is kept for download."""

    kind: Literal["artifact"]
    name: str = Field(pattern=r"^[A-Za-z0-9_][A-Za-z0-9_.-]{0,99}$")
    path: RelativePath
    min_bytes: int = Field(1, ge=0)

    @property
    def label(self) -> str:
        return f"artifact {self.name} at {self.path}"

    @property
    def kept_files(self) -> Mapping[str, str]:
        return {self.name: self.path}

    def within(self, folder: str) -> Self:
        return self.changed(path=f"{folder}/{self.path}")

    def inspect(self, subject: "Subject") -> Inspection | None:
        store, request, commands = subject.store, subject.request, subject.commands
        if any(each.kind in ("setup_failed", "broken_environment") for each in commands.findings):
            return None
        found = commands.artifacts.get(self.name)
        if found is None or found.size < self.min_bytes:
            message = (
                f"The artifact {self.name} needs a file of {self.min_bytes:,} bytes to {MAX_ARTIFACT_BYTES >> 20} MB "
                f"at {self.path}. If that path is ignored, a check or a setup command must build it."
            )
            return Inspection([refutation("artifact_missing", message)], passed_before=False)
        before, after = (store.entries(tree).get(self.path) for tree in (request.base.tree, request.result))
        in_result = after is not None and hashlib.sha256(store.read(after.oid)).hexdigest() == found.sha256
        origin = "checks" if not in_result else "base" if before == after else "agent"
        artifact = Artifact(name=self.name, path=self.path, sha256=found.sha256, size=found.size, origin=origin)
        was_there = self.name in commands.base_artifacts or before is not None
        return Inspection([], passed_before=was_there or not subject.changes, artifacts=[artifact])
