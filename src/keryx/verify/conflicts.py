"""What speaks against an agent's resolution of a merge conflict."""

from collections.abc import Iterator

from keryx.snapshots.merge import Resolution
from keryx.verify.findings import Finding, some

CONFLICT_KINDS = ("conflict_unresolved", "change_lost")
OR_SAY_WHY = "If that cannot be, say why: a person will decide."
FILES_NAMED = 10


def conflict_findings(found: Resolution) -> Iterator[Finding]:
    if found.marked:
        message = f"Conflict markers are still in {some(found.marked, FILES_NAMED)}."
        yield Finding(kind="conflict_unresolved", message=message, effect="refutes", correctable=True)
    if found.one_sided:
        message = f"A side's change is gone from {some(found.one_sided, FILES_NAMED)}. Keep both. {OR_SAY_WHY}"
        yield Finding(kind="change_lost", message=message, effect="doubts", correctable=True)
    if found.undecidable:
        message = (
            f"The conflict in {some(found.undecidable, FILES_NAMED)} is not one of lines (a file is binary, too large, "
            "deleted or moved), so Keryx cannot tell whether both changes are kept. A person must decide."
        )
        yield Finding(kind="change_lost", message=message, effect="doubts")
