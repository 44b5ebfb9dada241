"""Judging a repository's working tree against one of its commits, for work that was done outside Keryx."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from keryx.model.checks import Requirements, ReviewCheck
from keryx.model.snapshot import Toolchain
from keryx.model.transcript import SUBAGENT_STOPPED, Transcript
from keryx.model.verdict import Judgement
from keryx.snapshots import base_from_revision
from keryx.verify._bench import Bench
from keryx.verify._case import Case, Consult
from keryx.verify._criteria import fix_criteria
from keryx.verify._receipt import Signer
from keryx.verify._uncontrolled import distrust_environment
from keryx.verify._verifier import Verifier


def judge_working_tree(
    bench: Bench,
    workspace: Path,
    revision: str,
    asked: Requirements,
    *,
    goal: str,
    transcript: Transcript | None,
    leave_out: Sequence[Path],
    reviewers: Callable[[Case], Mapping[str, Consult]],
) -> tuple[Judgement, str]:
    """Return the judgement and the SHA-256 of its signed receipt. The files in `leave_out` are no part of the work."""
    bench.home.check_workspace(workspace)
    base, result = base_from_revision(bench.store, workspace, revision, leave_out)
    base, doubts = distrust_environment(base)
    base, criteria = fix_criteria(bench.store, base, asked, goal, hubs=bench.sandbox.config.require)
    if criteria.hidden_tree:
        result = bench.store.edit(result, dict.fromkeys(bench.store.entries(criteria.hidden_tree)))
    calls = transcript.calls if transcript else ()
    case = Case(
        base,
        result,
        criteria,
        Toolchain.of_this_process().path,
        transcript=transcript,
        checkouts=(workspace,),
        known=doubts,
        denied_lately=tuple(call.command for call in calls if call.status == "blocked" and call.command),
        not_done=(SUBAGENT_STOPPED,) * any(call.is_a_failed_subagent for call in calls),
        is_the_owners=True,
        uncontrolled=True,
    )
    if any(isinstance(check, ReviewCheck) for check in criteria.all):
        case = replace(case, reviewers=reviewers(case))
    judgement = Verifier(bench).judge(case)
    return judgement, Signer(bench).issue(judgement, base, criteria)
