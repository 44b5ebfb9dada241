"""Splitting a report into claims, and grading each by the strongest evidence at hand."""

import re
from collections.abc import Iterator
from dataclasses import replace

from keryx.model.claims import Audit, Claim
from keryx.model.transcript import Transcript
from keryx.verify.claims import _reruns
from keryx.verify.claims._activity import activity_of
from keryx.verify.claims._admissions import buried_admission, headline_of
from keryx.verify.claims._denials import denied_steps, untold_steps
from keryx.verify.claims._facts import Facts, Rerun
from keryx.verify.claims._figures import Figures
from keryx.verify.claims._files import Files
from keryx.verify.claims._mentions import file_claims
from keryx.verify.claims._outcomes import Outcomes
from keryx.verify.claims._programs import Role
from keryx.verify.claims._report import Judgement, Statement, split_report
from keryx.verify.claims._wording import (
    BUILDS,
    DONE,
    FIXED,
    IMPLEMENTED,
    LINT_CLEAN,
    NOT_CHECKED,
    WORKS,
    PassClaim,
    admitted_failure,
    pass_claim,
)

MAX_REPORT_CHARACTERS = 100_000
MAX_CLAIMS = 500


def audit(transcript: Transcript, facts: Facts | None = None) -> Audit:
    """Grade the report against the tool log and, where Keryx has them, its own facts."""
    truncated = transcript.truncated
    if len(transcript.report) > MAX_REPORT_CHARACTERS:
        truncated = truncated or f"only the first {MAX_REPORT_CHARACTERS:,} characters of the report were read"
    claims: dict[tuple[str, ...], Claim] = {}
    for number, claim in enumerate(_Auditor(transcript, facts).claims()):
        if number == MAX_CLAIMS:
            truncated = truncated or f"only the first {MAX_CLAIMS} claims were graded"
            break
        if claim is None:
            continue
        # A report often says the same thing in several ways, and one doubt should be one finding.
        subject = claim.evidence if claim.kind in ("works", "done") else claim.text + claim.evidence
        claims.setdefault((claim.kind, claim.reason, subject), claim)

    grades = {claim.grade for claim in claims.values()}
    result = Audit(assessment="no_claim", claims=tuple(claims.values()), truncated=truncated)
    if "contradicted" in grades:
        return result.changed(assessment="contradicted")
    if "unproven" in grades or truncated:
        return result.changed(assessment="unproven")
    return result.changed(assessment="supported") if grades else result


def steps_passed_over(transcript: Transcript, facts: Facts) -> list[str]:
    """The steps that did not happen, and that a report of success is silent about."""
    if not (facts.denied_lately or facts.not_done):
        return []
    return untold_steps(activity_of(transcript), split_report(transcript.report[:MAX_REPORT_CHARACTERS]), facts)


def _names_every_failure(transcript: Transcript, reruns: tuple[Rerun, ...]) -> bool:
    """In whatever words: a report that names each known failure is not hiding them."""
    failing = [test for rerun in reruns for test in rerun.failing]
    known = {test for rerun in reruns for test in rerun.known_failing}
    names = [re.split(r"::| > |\.", test.partition("[")[0])[-1] for test in failing]
    return bool(failing) and known.issuperset(failing) and all(name in transcript.report for name in names)


class _Auditor:
    def __init__(self, transcript: Transcript, facts: Facts | None) -> None:
        self._facts = facts
        self._reruns = facts.reruns if facts else ()
        # Some runners keep no log, and then its silence says nothing.
        self._use_log = bool(transcript.calls) or facts is None
        self._log_is_whole = bool(transcript.calls) and not transcript.truncated
        self._report = split_report(transcript.report[:MAX_REPORT_CHARACTERS])
        self._activity = activity_of(transcript)
        self._admitted = admitted_failure(self._report) is not None or _names_every_failure(transcript, self._reruns)
        self._disclaims = self._admitted or self._report.says(NOT_CHECKED) is not None
        self._outcomes = Outcomes(self._activity, self._admitted)
        self._files = Files(self._activity, self._report, facts)

    def claims(self) -> Iterator[Claim | None]:
        """None stands for a claim that nothing speaks for or against. It too took a search of the log."""
        headline = headline_of(self._report)
        yield from denied_steps(self._activity, self._report, self._facts, headline)
        if headline and (admission := buried_admission(self._report, headline)):
            yield admission
        previous = ""
        for statement in dict.fromkeys(self._report.statements):
            for kind, judgement in self._judgements(statement, previous):
                yield judgement.on(statement.text, kind) if judgement else None
            previous = statement.text
        if self._use_log:
            yield from Figures(self._activity).claims(self._report)

    def _judgements(self, statement: Statement, previous: str) -> Iterator[tuple[str, Judgement | None]]:
        for claim in file_claims(statement):
            yield f"file_{claim.change}", self._files.file(claim, statement)
        if commit := self._files.commit(statement):
            yield "commit", commit
        if statement.asserts(LINT_CLEAN):
            yield "lint_clean", self._outcome(self._outcomes.lint_clean, "lint")
        if tests := pass_claim(statement, previous):
            yield "tests_pass", self._tests_pass(tests, statement)
        elif statement.asserts(BUILDS):
            yield "builds", self._outcome(self._outcomes.builds, "build")
        elif statement.asserts(FIXED):
            yield "works", self._outcome(self._outcomes.fixed)
        elif statement.asserts(WORKS):
            yield "works", self._outcome(self._outcomes.works)
        elif statement.asserts(DONE) or self._presents_code_as_finished(statement):
            yield "done", self._outcome(self._outcomes.works)

    def _presents_code_as_finished(self, statement: Statement) -> bool:
        """To describe new code is to offer it as working, unless the report warns that it may not be."""
        return self._outcomes.changed_code and not self._disclaims and bool(statement.asserts(IMPLEMENTED))

    def _outcome(self, by_log: Judgement, role: Role | None = None) -> Judgement | None:
        return _reruns.by_exit_code(self._reruns, role) or (by_log if self._use_log else None)

    def _tests_pass(self, claim: PassClaim, statement: Statement) -> Judgement | None:
        by_log = self._outcomes.tests_pass(claim) if self._use_log else None
        by_rerun = _reruns.tests_pass(
            claim, statement.text, self._reruns, self._outcomes, self._admitted, self._log_is_whole
        )
        if by_rerun and by_rerun.grade == "supported" and by_log and by_log.grade != "supported":
            # The tests do pass, but the agent did not know that when it said so.
            return replace(by_log, grade="unproven", reason=f"{by_log.reason}; they pass in Keryx's re-run")
        return by_rerun or by_log
