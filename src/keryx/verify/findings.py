"""What judging a check yields: findings, reviews and artifacts, and the wording that their messages share."""

from collections.abc import Iterable
from typing import Literal

from keryx.core.records import Excerpt, Record

Effect = Literal["refutes", "doubts", "notes"]


class Finding(Record):
    kind: str
    message: Excerpt
    effect: Effect
    """What it does to the verdict: `refuted`, `unproven`, or nothing."""
    detail: Excerpt = ""
    """Output, a diff or a quotation."""
    correctable: bool = False
    """Another attempt by the agent could remove it."""
    hidden: bool = False
    """It comes from a hidden check, so the agent is not told what it says."""
    correction: Excerpt = ""
    """What the agent is told in place of `message`, where that speaks to a person."""
    is_private: bool = False
    """Its `detail` is for people alone: no agent gets it, and no receipt."""

    def without_private(self) -> "Finding":
        return self.changed(detail="") if self.is_private else self


class Artifact(Record):
    name: str
    path: str
    sha256: str
    size: int
    origin: Literal["agent", "base", "checks"]
    """Who wrote these bytes: the agent, nobody since the base, or the commands that Keryx ran."""


class Review(Record):
    reviewer: str
    opinion: Literal["pass", "fail", "unsure"]
    reason: Excerpt = ""
    citations: tuple[Excerpt, ...] = ()
    """Quotations that Keryx found in the material. A model's opinion needs at least one."""


def refutation(kind: str, message: str) -> Finding:
    """Return a finding that refutes the result, and that another attempt could remove."""
    return Finding(kind=kind, message=message, effect="refutes", correctable=True)


def some(names: Iterable[str], limit: int = 5) -> str:
    ordered = sorted(names)
    return ", ".join(ordered[:limit]) + (f" and {len(ordered) - limit} more" if len(ordered) > limit else "")


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}" + ("" if number == 1 else "s")
