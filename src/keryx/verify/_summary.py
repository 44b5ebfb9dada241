"""A receipt as Markdown, for a pull request."""

import re

from keryx.model.receipt import Receipt
from keryx.model.verdict import CheckResult
from keryx.verify._compare import count

_MARKS = {"refutes": "Refutes", "doubts": "Unproven", "notes": "Note"}


def markdown_summary(receipt: Receipt, digest: str) -> str:
    judgement = receipt.judgement
    lines = [f"### Keryx verdict: {judgement.verdict}", ""]
    if judgement.proof:
        lines += [f"**Proof:** {_code(judgement.proof.summary)}", ""]
    if judgement.checks:
        lines += ["| Check | Result | Tests |", "|---|---|---|"]
        lines += [
            "| {} | {} | {} |".format(_code(each.label).replace("|", "\\|"), each.outcome, _tests(each))
            for each in judgement.checks
        ]
        lines.append("")
    if judgement.findings:
        lines += [*(f"- **{_MARKS[each.effect]}:** {_code(each.message)}" for each in judgement.findings), ""]
    lines.append(
        f"Base `{judgement.base[:12]}`, result `{judgement.result[:12]}`, "
        f"{count(judgement.files_changed, 'file')} changed. Strongest evidence: {judgement.evidence}. "
        f"Isolation: {judgement.isolation}. Receipt `sha256:{digest}`."
    )
    return "\n".join(lines) + "\n"


def _tests(check: CheckResult) -> str:
    return check.tests.describe() if check.tests else ""


def _code(text: str) -> str:
    """A code span: inside one, an agent's words are no link, image, mention or HTML."""
    return "` " + re.sub(r"[\s\x00-\x1f\x7f-\x9f]+", " ", text).replace("`", "'") + " `"
