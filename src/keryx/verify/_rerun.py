"""Repeating the checks of a receipt."""

from pathlib import Path

from keryx.model.checks import Criteria
from keryx.model.errors import InvalidInput, NotFound
from keryx.model.receipt import Receipt
from keryx.model.snapshot import Base
from keryx.snapshots import base_from_revision
from keryx.verify._bench import Bench
from keryx.verify._case import Case
from keryx.verify._uncontrolled import distrust_environment
from keryx.verify._verifier import Verifier

_NOT_REPEATABLE = ("review", "forbidden")  # they rest on an opinion, or on a tool log


def rerun_receipt(bench: Bench, receipt: Receipt, path: str, checkout: Path | None, revision: str) -> list[str]:
    """How the checks now differ from what the receipt says."""
    criteria = receipt.criteria
    if receipt.hidden_criteria:
        try:
            criteria = Criteria.model_validate_json(bench.blobs.get(receipt.hidden_criteria))
        except NotFound:
            raise InvalidInput("this receipt has hidden checks, which only the home that issued it can run") from None
    then = [check for check in receipt.judgement.checks if check.kind not in _NOT_REPEATABLE]
    if not then:
        raise InvalidInput("this receipt has no check that can be run again")
    criteria = criteria.changed(
        checks=tuple(each for each in criteria.checks if each.check.kind not in _NOT_REPEATABLE)
    )
    base = _base(bench, receipt, checkout, revision)
    now = Verifier(bench).judge(Case(base, receipt.judgement.result, criteria, path, fresh=True))
    pairs = zip(then, now.checks, strict=True)
    differences = [
        f"`{old.label}` was {old.outcome}, and is now {new.outcome}" for old, new in pairs if old.outcome != new.outcome
    ]
    was_run = receipt.judgement.proof and any(each.kind != "review" for each in receipt.judgement.proof.items)
    return differences + (
        [f"its proof no longer holds. {now.proof.summary}"] if was_run and now.proof and not now.proof.shown else []
    )


def _base(bench: Bench, receipt: Receipt, checkout: Path | None, revision: str) -> Base:
    """Snapshots are named by their content, so a checkout with the same files supplies them."""
    base = receipt.base
    if checkout:
        bench.home.check_workspace(checkout.resolve())
        here, _ = distrust_environment(base_from_revision(bench.store, checkout.resolve(), revision)[0])
        base = here.changed(tree=base.tree)
    for name, tree in (("base", base.tree), ("result", receipt.judgement.result)):
        if not bench.store.has(tree):
            raise InvalidInput(
                f"the {name} {tree} is not here; give --workspace and --base for a checkout with exactly those files"
            )
    return base
