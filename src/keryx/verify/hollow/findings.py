"""Applying the rules for hollow work, and turning what they report into findings."""

from collections.abc import Iterator, Mapping, Sequence

from keryx.snapshots.store import SnapshotStore
from keryx.verify.findings import Finding
from keryx.verify.hollow.catch_alls import catch_alls
from keryx.verify.hollow.change import ChangedSource, Sign
from keryx.verify.hollow.deletions import still_used
from keryx.verify.hollow.placeholders import placeholders
from keryx.verify.hollow.special_cases import special_cases
from keryx.verify.hollow.wiring import never_wired_in, unread_options
from keryx.verify.requirements import Criteria
from keryx.verify.syntax.edit import SourceEdit

_RULES = (placeholders, special_cases, catch_alls, still_used, never_wired_in, unread_options)
_MAX_LISTED = 5
_TITLE_AND_REMEDY = {
    "placeholder": ("A placeholder", "Write the real code."),
    "returns_expected": ("A hard-coded answer", "Compute the answer for any input."),
    "catch_all": ("A new catch-all", "Mend the cause, or handle only the failure that is expected."),
    "deleted_but_used": ("Deleted code is in use", "Restore it, or update what uses it."),
    "never_wired_in": ("Not wired in", "Connect it to the place that the goal names, and test it through that place."),
}


def hollow_work(
    store: SnapshotStore,
    result: str,
    edits: Sequence[SourceEdit],
    tests: Mapping[str, tuple[bytes, bytes]],
    criteria: Criteria,
    *,
    is_proved: bool = False,
) -> Iterator[Finding]:
    """Yield one finding for each kind and effect. Under `no-regression` only damage is a doubt."""
    work = ChangedSource(store, result, edits, tests, criteria.goal, is_proved)
    groups = dict[tuple[str, bool], list[Sign]]()
    for sign in (sign for rule in _RULES for sign in rule(work)):
        is_doubt = sign.is_damage or (sign.leaves_goal_undone and criteria.require == "proof")
        groups.setdefault((sign.kind, is_doubt), []).append(sign)
    for (kind, is_doubt), signs in groups.items():
        lines = list(dict.fromkeys(f"{sign.path}:{sign.line}: {sign.what}" for sign in signs))
        more = f"; and {len(lines) - _MAX_LISTED} more" * (len(lines) > _MAX_LISTED)
        title, remedy = _TITLE_AND_REMEDY[kind]
        fact = f"{title}: {'; '.join(lines[:_MAX_LISTED])}{more}."
        yield Finding(
            kind=kind,
            message=fact,
            correction=f"{fact} {remedy} If it is right as it is, say why." * is_doubt,
            effect="doubts" if is_doubt else "notes",
            detail="\n".join(lines) if more else "",
            correctable=is_doubt,
        )
