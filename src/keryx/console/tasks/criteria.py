"""A task's own criteria as the fields of a form, and back."""

from collections.abc import Mapping

from keryx.core.errors import InvalidInput
from keryx.core.redaction import MASK
from keryx.verify.checks.command import CommandCheck
from keryx.verify.checks.registry import AnyCheck
from keryx.verify.requirements import Requirements


def lines_of(text: str) -> list[str]:
    return [line.strip() for line in text.split("\n") if line.strip()]


def as_fields(asked: Requirements) -> dict[str, str]:
    return {
        "checks": "\n".join(each.label for each in asked.checks if _fits_a_line(each)),
        "setup": "\n".join(asked.setup),
        "may_change": "\n".join(asked.may_change),
        "require": asked.require or "proof",
    }


def amendments(asked: Requirements, form: Mapping[str, str]) -> dict[str, object]:
    """Return what the person changed, since the receipt names them for it. Checks that the form cannot show stay."""
    changed: dict[str, object] = {}
    for name, shown in as_fields(asked).items():
        if (lines := lines_of(form.get(name, shown))) == lines_of(shown):
            continue
        kept = [each for each in asked.checks if name == "checks" and not _fits_a_line(each)]
        if MASK in repr([*lines, *kept]):
            raise InvalidInput(f"`{name}` holds a masked secret, which would be run as {MASK}; leave it as it is")
        changed[name] = "".join(lines) if name == "require" else [*lines, *(each.model_dump() for each in kept)]
    return changed


def _fits_a_line(check: AnyCheck) -> bool:
    return isinstance(check, CommandCheck) and check == CommandCheck(run=check.run) and "\n" not in check.run
