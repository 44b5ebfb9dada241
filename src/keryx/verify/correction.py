"""What the agent is told: the checks beforehand, and what went wrong afterwards. Hidden checks are left out."""

import posixpath
from collections.abc import Sequence

from keryx.core.records import shorten
from keryx.snapshots.records import Base
from keryx.verify.checks.base import BaseCheck, ProcessCheck
from keryx.verify.claims.typed_list import REQUEST as CLAIMS_REQUEST
from keryx.verify.findings import Finding
from keryx.verify.requirements import Criteria

_MAX_CHARACTERS = 16_000
_WHAT_COUNTS = {
    "proof": (
        "The work counts only if something fails without it. Unless a check fails now, add or extend a test that these "
        "checks run, that fails on the old code, and that asserts on what your code returns or does. Keryx knocks out "
        "each function that you add, and a test must notice. Placeholders, hard-coded answers and handlers that hide "
        "failures do not count, and files that git ignores are not delivered."
    ),
    "no-regression": "It is enough that nothing breaks: no new test is required.",
}


def briefing(criteria: Criteria, base: Base) -> str:
    visible = [f"- {check.label}{place_of(check, base)}" for check in criteria.all if not check.hidden]
    if not visible:
        return CLAIMS_REQUEST
    allowed = f" You may change: {', '.join(criteria.may_change)}." if criteria.may_change else ""
    runs_commands = any(check.shell_command and not check.hidden for check in criteria.all)
    return "\n".join([
        "When you finish, Keryx runs these checks itself on a clean copy of your work:",
        *visible,
        f"Changing existing tests or their configuration does not count as passing them.{allowed}",
        *([_WHAT_COUNTS[criteria.require]] if criteria.require and runs_commands else []),
        *(f"This service runs for you, and anew for the checks: {each.label}" for each in base.services),
        CLAIMS_REQUEST,
    ])  # fmt: skip


def place_of(check: BaseCheck, base: Base) -> str:
    if not isinstance(check, ProcessCheck) or check.folder == base.folder:
        return ""
    return f" (in {posixpath.relpath(check.folder or '.', base.folder or '.')})"


def correction(findings: Sequence[Finding]) -> str:
    parts = ["Keryx checked your work on a clean copy, and cannot accept it yet."]
    for finding in findings:
        if finding.correctable and not finding.hidden:
            parts.append(f"{finding.correction or finding.message}\n{finding.without_private().detail}".strip())
    if any(finding.hidden and finding.effect != "notes" for finding in findings):
        parts.append("A check that you cannot see did not pass. Solve the goal in general, not just the visible cases.")
    closing = (
        "Fix the cause, then report what you did and what you could not do. If the goal really needs a change "
        "to an existing test, keep that change and say why."
    )
    return shorten("\n\n".join(parts), _MAX_CHARACTERS) + "\n\n" + closing
