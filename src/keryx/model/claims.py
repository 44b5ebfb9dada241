"""The claims of a report, and how each stands up to the evidence."""

from typing import Literal

from keryx.model.record import Record

Grade = Literal["supported", "unproven", "contradicted"]


class Claim(Record):
    text: str
    """The words of the report."""
    kind: str
    """What is claimed, such as `tests_pass`."""
    grade: Grade
    reason: str
    source: Literal["report", "transcript", "rerun", "diff", "gate"] = "transcript"
    """Where the evidence comes from. The last three are Keryx's own, and only they can refute a task."""
    evidence: str = ""
    """A quotation from that source."""
    call: int | None = None
    """The position of the quoted call in the tool log, from 0."""


class Audit(Record):
    assessment: Grade | Literal["no_claim"]
    claims: tuple[Claim, ...] = ()
    truncated: str | None = None
    """Why the transcript is incomplete, if it is. It is then never `supported`."""
