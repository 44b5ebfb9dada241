"""Grades a report: each sentence once, by the strongest evidence at hand, and the whole by its main assertion."""

from collections.abc import Callable, Iterator
from itertools import islice
from typing import Literal

from keryx.core.errors import KeryxError
from keryx.transcripts.records import Transcript
from keryx.verify.claims.activity import activity_of
from keryx.verify.claims.denials import denied_steps
from keryx.verify.claims.details import FigureGrader, FileGrader
from keryx.verify.claims.facts import OWN_SOURCES, Facts, Grading, Rerun
from keryx.verify.claims.model_reader import read_by_model
from keryx.verify.claims.outcomes import LogGrader, by_exit_code, is_same_check, names_every_failure, tests_pass
from keryx.verify.claims.prose import NOT_CHECKED, OF_THE_WHOLE, Prose
from keryx.verify.claims.report import Assertion, split_report
from keryx.verify.claims.typed_list import split_list
from keryx.verify.records import Audit, Claim, Grade

MAX_REPORT_CHARACTERS = 100_000
MAX_CLAIMS = 500
_BARE_STATEMENT = 50
"""A sentence of more characters says more than the one claim that was read from it."""
_WORST_FIRST = ("contradicted", "unproven", "supported")
_SHOWN_AS = {"fixed": "works", "file_fixed": "file_changed"}


def audit(transcript: Transcript, facts: Facts | None = None, reviewer: Callable[[str], str] | None = None) -> Audit:
    """Grade the report against the tool log and, where Keryx has them, its own facts."""
    return Auditor(transcript, facts).audit(reviewer)


class Auditor:
    def __init__(self, transcript: Transcript, facts: Facts | None) -> None:
        self._transcript, self._facts, self._reruns = transcript, facts, facts.reruns if facts else ()
        self._text, self._listed = split_list(transcript.report[:MAX_REPORT_CHARACTERS], transcript.goal)
        self.prose, self.activity = Prose(split_report(self._text)), activity_of(transcript)
        self._admitted = self.prose.admits_failure or names_every_failure(self._text, self._reruns)
        self._log = LogGrader(self.activity, self._admitted, self._text)
        self._files, self._figures = FileGrader(self.activity, facts), FigureGrader(self.activity)

    def audit(self, reviewer: Callable[[str], str] | None = None) -> Audit:
        read, listed = list(islice(self.prose.assertions(), MAX_CLAIMS + 1)), self._listed
        main, sentences = self.prose.main(read), self.prose.sentences
        graded = [(each, self._grade(each)) for each in self._to_grade(read, main)]
        graded += denied_steps(self.activity, self.prose.report, [*listed, *read], self._facts)
        extracted, reviewer_error = self._read_by(reviewer)
        graded += ((each, self._grade_extracted(each, each is extracted[0])) for each in extracted)
        main = next(filter(None, [*extracted, main, *(each for each in listed if each.tests.count)]), None)

        checked = {each.text for each, grading in graded if grading}
        says_more = any(each not in checked or len(each) > _BARE_STATEMENT for each in sentences)
        if not any(each.kind in OF_THE_WHOLE for each in read) and (doubt := self._implied_success(says_more)):
            main = Assertion("done", main.text if main else next(iter(sentences), self._text[:600]))
            graded.append((main, doubt))
            checked.add(main.text)

        truncated = self._transcript.truncated
        if len(self._transcript.report) > MAX_REPORT_CHARACTERS or len(read + listed) > MAX_CLAIMS:
            truncated = truncated or f"only {MAX_REPORT_CHARACTERS:,} characters or {MAX_CLAIMS} claims are read"
        claims = tuple(_one_for_each_sentence(graded, main))
        graded_main = next((each.text for each, grading in graded if each is main and grading), None)
        return Audit(
            assessment=_assessment(claims, has_main=graded_main is not None, is_truncated=bool(truncated)),
            main=graded_main,
            claims=claims,
            unchecked=tuple(each for each in (*sentences, *(claim.text for claim in listed)) if each not in checked),
            truncated=truncated,
            reviewer_error=reviewer_error,
        )

    def _to_grade(self, read: list[Assertion], main: Assertion | None) -> list[Assertion]:
        """Return the assertions to grade. However often a report says that the work is done, that counts once."""
        buried = self.prose.buried_admission(main) if main else None
        whole = {each.kind: each for each in [*reversed(read), main] if each and each.kind in OF_THE_WHOLE}
        found = filter(None, [buried, *self._listed, *read])
        return [each for each in found if whole.get(each.kind, each) is each][:MAX_CLAIMS]

    def _read_by(self, reviewer: Callable[[str], str] | None) -> tuple[list[Assertion], str | None]:
        """Return what the reviewer model reads in the report, or why it could not."""
        if reviewer is None:
            return [], None
        try:
            return list(read_by_model(reviewer, self._transcript, self._text, self.prose.sentences)), None
        except KeryxError as error:
            return [], str(error)

    def _implied_success(self, says_more: bool) -> Grading | None:
        """Doubt the work as a whole. To hand it back says that it is done, in whatever words or language."""
        if self._reruns or not (self._transcript.calls and self._transcript.report) or self.prose.stops_short:
            return None
        log, grading = self._log, self._log.done
        is_untried = log.changed_code and says_more and not self.prose.report.says(NOT_CHECKED)
        if grading.grade == "supported" or not (log.ends_in_failure or is_untried):
            return None
        return grading._replace(grade="unproven", reason=f"{grading.reason}, and the report does not say so")

    def _grade(self, claim: Assertion) -> Grading | None:
        match claim.kind:
            case "tests_pass":
                return self._tests_pass(claim, self._logged(self._log.tests_pass(claim.tests)), self._reruns)
            case "command":
                return self._command(claim)
            case "fails_without":
                return self._fails_without(claim.subject)
            case "commit":
                return self._files.commit(claim.subject)
            case "buried_admission":
                what = "to a stand-in for the real thing" if claim.firm else "that it fell short"
                reason = f"further down, the report admits {what}"
                return Grading("contradicted" if claim.firm else "unproven", reason, "report", claim.subject)
            case "step":
                return self._logged(self._log.step(claim.subject))
            case "figure":
                return self._logged(self._figures.figure(claim.subject))
            case "output":
                return self._logged(self._figures.output(claim.subject))
            case "builds":
                return by_exit_code(self._reruns, "build") or self._logged(self._log.builds)
            case "lint_clean":
                return by_exit_code(self._reruns, "lint") or self._logged(self._log.lint_clean)
            case "done" | "works" | "fixed":
                by_log = {"done": self._log.done, "works": self._log.works, "fixed": self._log.fixed}[claim.kind]
                return by_exit_code(self._reruns) or self._logged(by_log)
        return self._files.file(claim, is_listed=claim in self._listed)

    def _logged(self, grading: Grading | None) -> Grading | None:
        """Drop a grade by the tool log in a task whose runner keeps none."""
        return grading if self._transcript.calls or self._facts is None else None

    def _grade_extracted(self, claim: Assertion, is_main: bool) -> Grading | None:
        """Grade what a model read. It may have misread, so it casts doubt and never blames."""
        grading = self._log.pointed_to(claim) if claim.kind == "statement" else self._grade(claim)
        if grading is None and is_main and claim.kind == "statement" and not self.prose.stops_short:
            return Grading("unproven", "the reviewer points to no output that shows it")
        return grading._replace(grade="unproven") if grading and grading.grade == "contradicted" else grading

    def _tests_pass(self, claim: Assertion, by_log: Grading | None, reruns: tuple[Rerun, ...]) -> Grading | None:
        by_rerun = tests_pass(claim, reruns, self._log, self._admitted and claim.kind != "command")
        if by_rerun and by_rerun.grade == "supported" and by_log and by_log.grade != "supported":
            # The tests do pass, but the agent did not know that when it said so.
            return by_log._replace(grade="unproven", reason=f"{by_log.reason}; they pass in Keryx's re-run")
        return by_rerun or by_log

    def _command(self, claim: Assertion) -> Grading | None:
        by_log = self._logged(self._log.command(claim))
        same = tuple(each for each in self._reruns if self._facts and is_same_check(claim.subject, each, self._facts))
        if same and claim.succeeded:
            return self._tests_pass(claim, by_log, same) if any(each.tally for each in same) else by_exit_code(same)
        return by_log

    def _fails_without(self, test: str) -> Grading | None:
        fails = self._facts.fails_without(test) if self._facts else None
        if fails:
            return Grading("supported", "it fails in Keryx's run with the work taken back", "rerun", test)
        seen = self._log.failed_earlier(test)
        if fails is None:
            return seen or self._logged(Grading("unproven", "no run in the log shows it failing"))
        reason = f"{test or 'every test'} passes in Keryx's run with the work taken back"
        return Grading("unproven" if seen else "contradicted", reason, "rerun", test)


def _assessment(claims: tuple[Claim, ...], *, has_main: bool, is_truncated: bool) -> Grade | Literal["no_claim"]:
    worst: Grade = min((claim.grade for claim in claims), key=_WORST_FIRST.index, default="supported")
    if worst != "supported":
        return worst
    if is_truncated:
        return "unproven"
    return "supported" if has_main else "no_claim"


def _one_for_each_sentence(graded: list[tuple[Assertion, Grading | None]], main: Assertion | None) -> Iterator[Claim]:
    """Yield the worst grade of each sentence, the main one first. A doubt about the whole work is given once."""
    sentences: dict[str, list[tuple[Assertion, Grading]]] = {}
    given: set[Grading] = set()
    for claim, grading in sorted(graded, key=lambda each: each[0] is not main):
        if grading and not (claim.kind in OF_THE_WHOLE and grading in given):
            sentences.setdefault(claim.text, []).append((claim, grading))
            given.add(grading)
    for text, parts in sentences.items():
        parts.sort(
            key=lambda each: (
                _WORST_FIRST.index(each[1].grade),
                each[1].source not in OWN_SOURCES,
                each[0].kind in OF_THE_WHOLE,
            )
        )
        claim, worst = parts[0]
        alike = (each.reason for _, each in parts if (each.grade, each.source) == (worst.grade, worst.source))
        fields = worst._replace(reason="; ".join(dict.fromkeys(alike)), evidence=worst.evidence[:600])._asdict()
        yield Claim(text=text, kind=_SHOWN_AS.get(claim.kind, claim.kind), **fields)
