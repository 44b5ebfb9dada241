"""Judgements, claims, proof and receipts, and the rule that derives a verdict from findings."""

from collections.abc import Iterable
from datetime import datetime
from typing import Literal, Protocol, get_args

from pydantic import Field

from keryx.core.records import Excerpt, Record, Verdict
from keryx.snapshots.records import Base, Isolation
from keryx.verify.findings import Artifact, Finding, Review
from keryx.verify.requirements import Criteria, Origin, Require

Grade = Literal["supported", "unproven", "contradicted"]
Evidence = Literal["none", "report", "transcript", "review", "rerun"]
VERDICTS: tuple[Verdict, ...] = get_args(Verdict)
EVIDENCE_WORDS: dict[Evidence, str] = {
    "none": "no evidence",
    "report": "the agent's report alone",
    "transcript": "the agent's transcript alone",
    "review": "a review",
    "rerun": "Keryx's own run of the checks",
}
MAX_NAMES, MAX_CHECK_FILES = 50, 500
RequirementEvidence = Literal["test", "review", "none", "failed", "struck"]
FunctionOutcome = Literal["noticed", "unnoticed", "reached", "unreached", "untried"]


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
    """The worst grade. It is `no_claim` if nothing is in doubt but no main assertion could be checked."""
    main: str | None = None
    """The report's main assertion, if it was graded."""
    claims: tuple[Claim, ...] = ()
    unchecked: tuple[str, ...] = ()
    """The sentences that were not read as a claim, or that no evidence bears on."""
    truncated: str | None = None
    """Why the transcript is incomplete, if it is. It is then never `supported`."""
    reviewer_error: str | None = None
    """Why the reviewer model's reading is missing, if one was asked."""


class TestChanges(Record):
    """One command's tests on the result, against the base. Each list keeps its first 50 names."""

    passed: int
    failed: int
    skipped: int
    fixed: tuple[Excerpt, ...] = ()
    broken: tuple[Excerpt, ...] = ()
    already_failing: tuple[Excerpt, ...] = ()
    gone: tuple[Excerpt, ...] = ()
    newly_skipped: tuple[Excerpt, ...] = ()
    added: tuple[Excerpt, ...] = ()
    flaky: tuple[Excerpt, ...] = ()

    def describe(self) -> str:
        totals = {"passed": self.passed, "failed": self.failed, "skipped": self.skipped}
        moves = {"fixed": self.fixed, "broken": self.broken, "added": self.added, "gone": self.gone}
        moved = [f"{len(names)}{'+' * (len(names) == MAX_NAMES)} {word}" for word, names in moves.items() if names]
        counted = ", ".join(f"{number:,} {word}" for word, number in totals.items() if number) or "no tests"
        return counted + (f" ({', '.join(moved)})" if moved else "")


class CheckResult(Record):
    kind: str
    label: Excerpt
    origin: Origin
    hidden: bool = False
    outcome: Literal["passed", "failed", "unproven"]
    passed_before: bool | None = None
    """Whether the base satisfied it too. Null if that cannot be asked."""
    exit_code: int | None = None
    seconds: float | None = None
    tests: TestChanges | None = None
    output: str | None = None
    """The SHA-256 under which its output is kept."""
    failures: str | None = None
    """The SHA-256 of a JSON object with each failing test's own output, for the first 200."""


class ProofItem(Record):
    """Something that Keryx ran, which fails without the work and passes with it."""

    kind: Literal["check", "test", "review"]
    name: Excerpt
    by: Literal["asker", "worker", "examiner"]
    """Who wrote it."""
    trial: Literal["base", "knock_out", "old_functions", "whole_change", "review"]
    """Where it failed: on the base, with a changed function knocked out, with the old functions put back, or with the
    change outside functions taken back."""


class FunctionResult(Record):
    """What the tests make of a changed function."""

    name: Excerpt
    path: Excerpt
    line: int
    is_new: bool
    outcome: FunctionOutcome
    """Whether a test noticed its knock-out. Under `no-regression` it is only `reached` or not."""


class Proof(Record):
    summary: Excerpt
    """One sentence on what the work was shown to do, or on why it was not."""
    require: Require
    shown: bool
    """Something fails without the work and passes with it. Always false under `no-regression`."""
    items: tuple[ProofItem, ...] = ()
    """The first 50."""
    functions: tuple[FunctionResult, ...] = ()
    """The first 200, those that no test would miss first."""

    @property
    def untested(self) -> tuple[FunctionResult, ...]:
        """The changed functions that no test would miss."""
        return tuple(each for each in self.functions if each.outcome in ("unnoticed", "unreached"))


class ExamTest(Record):
    name: Excerpt
    outcome: Literal["passed", "failed", "struck"]
    observed: Excerpt = ""
    """What a failure showed, without the test's own lines."""


class RequirementResult(Record):
    """One thing that the goal asks for, with the evidence that it was done."""

    text: Excerpt
    by: Literal["asker", "examiner"]
    """The asker's are the goal's acceptance bullets."""
    evidence: RequirementEvidence
    """`test` if its tests of the exam passed, and `failed` if one did not. A person may have `struck` it."""
    tests: tuple[ExamTest, ...] = ()


class Judgement(Record):
    """A verdict on one snapshot, with all that it rests on."""

    verdict: Verdict
    proof: Proof | None = None
    """Null if none was asked for."""
    findings: tuple[Finding, ...]
    evidence: Evidence
    """The strongest kind of evidence behind the verdict."""
    checks: tuple[CheckResult, ...]
    requirements: tuple[RequirementResult, ...] = ()
    claims: tuple[Claim, ...] = ()
    unchecked_sentences: int = 0
    """How many sentences of the report were not read as a claim, or had no evidence for or against them."""
    reviews: tuple[Review, ...] = ()
    artifacts: tuple[Artifact, ...] = ()
    base: str
    result: str
    files_changed: int
    environment: str
    """A digest of the PATH and of the listing of the borrowed environment."""
    isolation: Isolation
    """How the checks were run."""
    check_files: tuple[str, ...] = Field((), exclude=True)
    """The changed files that decide what is run or what passes. They are for showing, and in no receipt."""
    to_approve: tuple[str, ...] = Field((), exclude=True)
    """The changed tests and settings that stand against the result until a person approves them."""

    @property
    def has_false_claim(self) -> bool:
        return any(finding.kind == "false_claim" for finding in self.findings)

    def without_hidden(self, criteria: Criteria | None = None) -> "Judgement":
        """Return a copy that reveals nothing of the hidden checks, for a receipt."""
        findings, checks, reviews, artifacts = masked_results(self, criteria or Criteria())
        return self.changed(findings=findings, checks=checks, reviews=reviews, artifacts=artifacts)


class _Judged(Protocol):
    """A judgement, or a task."""

    @property
    def findings(self) -> tuple[Finding, ...]: ...
    @property
    def checks(self) -> tuple[CheckResult, ...]: ...
    @property
    def reviews(self) -> tuple[Review, ...]: ...
    @property
    def artifacts(self) -> tuple[Artifact, ...]: ...


def masked_results(
    judged: _Judged, criteria: Criteria
) -> tuple[tuple[Finding, ...], tuple[CheckResult, ...], tuple[Review, ...], tuple[Artifact, ...]]:
    """Return the four fields, changed to say that hidden checks passed or failed but not what they are or found."""
    hidden = [check for check in criteria.all if check.hidden]
    reviewers = {check.reviewer for check in hidden}
    kept = {name for check in hidden for name in check.kept_files}
    found = "A hidden check found this."
    return (
        tuple(
            each.changed(message=found, detail="", correction="") if each.hidden else each.without_private()
            for each in judged.findings
        ),
        tuple(
            each.changed(label="hidden", tests=None, output=None, failures=None) if each.hidden else each
            for each in judged.checks
        ),
        tuple(each.changed(reason="", citations=()) if each.reviewer in reviewers else each for each in judged.reviews),
        tuple(each for each in judged.artifacts if each.name not in kept),
    )


def case_against(findings: Iterable[Finding]) -> str:
    """Return the first three findings that count, as text that a receipt or a planner may be given."""
    counted = [
        "A hidden check did not pass." if each.hidden else each.message for each in findings if each.effect != "notes"
    ]
    return " ".join(list(dict.fromkeys(counted))[:3])


def verdict_of(findings: Iterable[Finding]) -> Verdict:
    effects = {finding.effect for finding in findings}
    return "refuted" if "refutes" in effects else "unproven" if "doubts" in effects else "verified"


class Committed(Record):
    """How a judged snapshot became a commit."""

    tree: str
    """The commit's tree. Unlike the snapshot it has hidden files, submodules as links, and git's line ends."""
    work: str
    """The task's own result, before it was merged."""


class Receipt(Record):
    """A verdict with its criteria and circumstances: the predicate of the signed statement."""

    keryx_version: str
    issued_at: datetime
    task_id: str | None
    attempt: int | None
    project: str | None
    agent_isolation: Isolation | None
    """Null for work that Keryx did not run."""
    satellite: str | None = None
    """Where the agent ran, if not on the hub. `agent_isolation` is then as that satellite reported it."""
    base: Base
    criteria: Criteria
    """Without the hidden checks."""
    hidden_criteria: str | None
    """The SHA-256 of the whole criteria, if some are hidden. They stay in the home that issued this."""
    judgement: Judgement
    committed: Committed | None = None
    """Set for a commit whose tree is not exactly the task's result."""

    @property
    def commit_tree(self) -> str:
        return self.committed.tree if self.committed else self.judgement.result
