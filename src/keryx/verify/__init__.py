"""The verifier: from two snapshots and fixed criteria to a verdict and its receipt."""

from keryx.verify._bench import Bench
from keryx.verify._case import Case, Consult
from keryx.verify._correction import briefing, correction
from keryx.verify._criteria import (
    acceptance_bullets,
    fix_criteria,
    hidden_by_another_project,
    step_criteria,
    with_bullets_of,
)
from keryx.verify._journal import journal_problem, signer_of
from keryx.verify._receipt import MAX_RECEIPT_BYTES, Signer, open_head, open_receipt
from keryx.verify._rerun import rerun_receipt
from keryx.verify._summary import markdown_summary
from keryx.verify._verifier import Verifier
from keryx.verify._working_tree import judge_working_tree
from keryx.verify.harness import kind_by_name

__all__ = [
    "MAX_RECEIPT_BYTES",
    "Bench",
    "Case",
    "Consult",
    "Signer",
    "Verifier",
    "acceptance_bullets",
    "briefing",
    "correction",
    "fix_criteria",
    "hidden_by_another_project",
    "journal_problem",
    "judge_working_tree",
    "kind_by_name",
    "markdown_summary",
    "open_head",
    "open_receipt",
    "rerun_receipt",
    "signer_of",
    "step_criteria",
    "with_bullets_of",
]
