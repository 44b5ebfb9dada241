"""The `paths` check: a limit on which files may change."""

from typing import TYPE_CHECKING, Annotated, Literal, Self

from keryx.core.files import globs_within, matcher
from keryx.core.records import ONE_OR_MANY, Line
from keryx.verify.checks.base import InspectedCheck, Inspection
from keryx.verify.findings import refutation, some

if TYPE_CHECKING:
    from keryx.verify.verifier import Subject


class PathsCheck(InspectedCheck):
    """Only these paths may change."""

    kind: Literal["paths"]
    only: Annotated[tuple[Line, ...], ONE_OR_MANY]

    is_guard = True

    @property
    def label(self) -> str:
        return f"only these paths change: {', '.join(self.only) or 'none'}"

    def within(self, folder: str) -> Self:
        return self.changed(only=globs_within(folder, self.only))

    def require_well_formed(self) -> None:
        matcher(self.only)("x")

    def inspect(self, subject: "Subject") -> Inspection:
        allowed = matcher(self.only)
        outside = [change.path for change in subject.changes if not allowed(change.path)]
        message = f"Changed outside the allowed paths ({', '.join(self.only) or 'none'}): {some(outside, 10)}."
        return Inspection([refutation("paths_outside_scope", message)] if outside else [])
