"""Judging without a hub: a repository's working tree, or the checks of a receipt again."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from keryx.core.errors import InvalidInput, NotFound
from keryx.core.principals import Toolchain
from keryx.snapshots.history import with_history
from keryx.snapshots.records import Base
from keryx.snapshots.revision import base_from_revision
from keryx.snapshots.store import SnapshotStore
from keryx.snapshots.surroundings import repository_above, with_outside_environments
from keryx.transcripts.records import SUBAGENT_STOPPED, Transcript
from keryx.verify.checks.registry import KINDS
from keryx.verify.criteria import fix_criteria, repository_to_work_in
from keryx.verify.external_work import added_to_the_environment, distrust_environment
from keryx.verify.records import Judgement, Receipt
from keryx.verify.request import Consult, VerifierResources, VerifyRequest
from keryx.verify.requirements import Criteria, NamedChecks, Require, Requirements

_NOT_REPEATABLE = {name for name, kind in KINDS.items() if not kind.is_repeatable}


def judge_working_tree(
    resources: VerifierResources,
    workspace: Path,
    revision: str,
    asked: Requirements,
    *,
    goal: str,
    hub_requires: Require | None,
    transcript: Transcript | None,
    leave_out: Sequence[Path],
    reviewers: Callable[[VerifyRequest], Mapping[str, Consult]],
    report_progress: Callable[[str], None] | None = None,
) -> tuple[Judgement, str]:
    """Return the judgement and the SHA-256 of its signed receipt. The files in `leave_out` are no part of the work."""
    resources.home.check_workspace(workspace)
    top = repository_to_work_in(resources.home, workspace) or workspace
    base, result = base_from_revision(resources.store, top, revision, leave_out)
    base = base.changed(folder="/".join(workspace.relative_to(top).parts))
    request = outside_request(resources.store, base, result, asked, goal=goal, hub_requires=hub_requires)
    calls = transcript.calls if transcript else ()
    request = replace(
        request,
        report_progress=report_progress,
        transcript=transcript,
        denied_lately=tuple(call.command for call in calls if call.status == "blocked" and call.command),
        not_done=(SUBAGENT_STOPPED,) * any(call.is_a_failed_subagent for call in calls),
    )
    if any(check.reviewer for check in request.criteria.all):
        request = replace(request, reviewers=reviewers(request))
    from keryx.verify.verifier import Verifier  # `keryx verify` loads it while git takes the snapshots

    judgement = Verifier(resources).judge(request)
    from keryx.verify.receipts import Signer  # and this while the checks run

    return judgement, Signer(resources).issue(judgement, request.base, request.criteria)


def outside_request(
    store: SnapshotStore,
    base: Base,
    result: str,
    asked: Requirements,
    *,
    goal: str,
    hub_requires: Require | None,
    named: Mapping[str, NamedChecks] = {},
) -> VerifyRequest:
    """Fix the criteria for work that was done in the owner's own folder, outside Keryx."""
    path = Toolchain.of_this_process().path
    base, doubts = distrust_environment(with_outside_environments(base, path))
    doubts += added_to_the_environment(store, base)
    base, criteria = fix_criteria(store, base, asked, goal, named, hub_requires, path)
    if criteria.hidden_tree:
        result = store.edit(result, dict.fromkeys(store.entries(criteria.hidden_tree)))
    checkouts = (Path(base.workspace or "/", base.folder),)
    return VerifyRequest(
        base, result, criteria, path, checkouts=checkouts, known=doubts, is_the_owners=True, uncontrolled=True
    )


def rerun_receipt(
    resources: VerifierResources, receipt: Receipt, path: str, checkout: Path | None, revision: str
) -> list[str]:
    """Run a receipt's checks again, and return how their outcomes differ from what it says."""
    from keryx.verify.verifier import Verifier

    criteria = receipt.criteria
    if receipt.hidden_criteria:
        try:
            criteria = Criteria.model_validate_json(resources.blobs.get(receipt.hidden_criteria))
        except NotFound:
            raise InvalidInput("this receipt has hidden checks, which only the home that issued it can run") from None
    then = [check for check in receipt.judgement.checks if check.kind not in _NOT_REPEATABLE]
    if not then:
        raise InvalidInput("this receipt has no check that can be run again")
    criteria = criteria.changed(checks=tuple(each for each in criteria.checks if each.check.is_repeatable))
    has_exam = bool(criteria.exam and criteria.exam.tree and resources.store.has(criteria.exam.tree))
    criteria = criteria if has_exam else criteria.changed(examiner=None, exam=None)
    base = _base(resources, receipt, checkout, revision, path)
    now = Verifier(resources).judge(VerifyRequest(base, receipt.judgement.result, criteria, path, fresh=True))
    pairs = zip(then, now.checks, strict=True)
    differences = [
        f"`{old.label}` was {old.outcome}, and is now {new.outcome}" for old, new in pairs if old.outcome != new.outcome
    ]
    was_run = receipt.judgement.proof and any(
        each.kind != "review" and (has_exam or each.by != "examiner") for each in receipt.judgement.proof.items
    )
    return differences + (
        [f"its proof no longer holds. {now.proof.summary}"] if was_run and now.proof and not now.proof.shown else []
    )


def _base(resources: VerifierResources, receipt: Receipt, checkout: Path | None, revision: str, path: str) -> Base:
    """Return the receipt's base, and raise if its trees are not here. A checkout with the same files supplies them."""
    base = receipt.base
    if checkout:
        resources.home.check_workspace(checkout.resolve())
        top = (base.folder and repository_above(checkout.resolve())) or checkout.resolve()
        here = base_from_revision(resources.store, top, revision)[0]
        here = here.changed(folder=base.folder, caches=base.caches, services=base.services)
        here, _ = distrust_environment(with_outside_environments(here, path))
        base = with_history(resources.store, here.changed(tree=base.tree), receipt.criteria.hidden_tree)
    for name, tree in (("base", base.tree), ("result", receipt.judgement.result)):
        if not resources.store.has(tree):
            raise InvalidInput(
                f"the {name} {tree} is not here; give --workspace and --base for a checkout with exactly those files"
            )
    return base
