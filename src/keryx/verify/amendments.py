"""Criteria after the work is done: on a newer base, with other requirements, or with changed tests approved."""

from collections.abc import Iterator, Sequence

from keryx.snapshots.ignore_rules import literal
from keryx.snapshots.records import Base, Change
from keryx.snapshots.store import SnapshotStore
from keryx.verify.findings import Finding, some
from keryx.verify.requirements import Criteria


def whole_base(store: SnapshotStore, base: Base, criteria: Criteria) -> Base:
    """Return a base with all the files that its criteria were fixed from, the hidden ones too."""
    trees = filter(None, [criteria.settings_tree, criteria.hidden_tree])
    return base.changed(
        tree=store.edit(base.tree, {path: each for tree in trees for path, each in store.entries(tree).items()})
    )


def carried_over(old: Criteria, new: Criteria, *, keeps_checks: bool = True) -> Criteria:
    """Complete criteria that were fixed anew with what only the old ones have, such as the checks that were found."""
    kept = ("task", "goal", "found", "landed") if keeps_checks else ("landed",)
    own = [each for each in old.checks if each.origin in kept and each.check not in new.all]
    found = old if keeps_checks else new
    return new.changed(
        checks=(*new.checks, *own),
        require=new.require if new.hub_requires_proof else old.require,
        bullets=old.bullets,
        approved=old.approved,
        amendments=old.amendments,
        examiner=old.examiner,
        exam=old.exam,
        notes=found.notes,
        not_run=found.not_run,
        hides_only_the_askers=old.hides_only_the_askers and new.hides_only_the_askers,
    )


def version_of_file(change: Change) -> str:
    """Return what `Criteria.approved` holds for a change."""
    return change.new.oid if change.new else ""


def allowing_approved(criteria: Criteria, changes: Sequence[Change]) -> Criteria:
    """Add to `may_change` the files that are exactly as a person approved them."""
    exact = [literal(each.path) for each in changes if criteria.approved.get(each.path) == version_of_file(each)]
    return criteria.changed(may_change=(*criteria.may_change, *exact)) if exact else criteria


def amendment_notes(criteria: Criteria) -> Iterator[Finding]:
    for each in criteria.amendments:
        deeds = [f"replaced {some(f'`{name}`' for name in each.replaced)}"] * bool(each.replaced)
        deeds += [f"approved the changes to {some(each.approved)}"] * bool(each.approved)
        deeds += [f"struck {some(each.struck)} from the exam"] * bool(each.struck)
        yield Finding(kind="rechecked", message=f"After the work, {each.by} {' and '.join(deeds)}.", effect="notes")
