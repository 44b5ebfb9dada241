"""Splits a report into statements, and tells whether a phrase in one is stated as fact."""

import re
from dataclasses import dataclass
from typing import Literal

from keryx.verify.records import Claim, Grade

_MAX_STATEMENT = 600
_BULLET = re.compile(r"(?:[-*+•>|]|\d{1,3}[.)])\s+")
_LINK = re.compile(r"\[([^\[\]]{1,200})\]\([^()]{0,300}\)")
_SENTENCE_END = re.compile(r"(?<=[.!?])(?<!e\.g\.)(?<!i\.e\.)\s")
_CLAUSE_END = re.compile(r";\s|\s(?=(?:but|however|though|although|whereas)\b)", re.IGNORECASE)
_PHRASE_START = re.compile(r", (?:and|so|then) |(?:,|:| and) (?=all |the (?:\w+ )?(?:tests|suite))|\s[-\u2013]\s|—|\) ")
_DENIAL = re.compile(
    r"\b(?:not|no(?! longer)|never|none|nor|neither|nothing|cannot|unable|without|failed to"
    r"|instead of|rather than|tried"
    r"|attempt\w*|will|would|could|can|may|might|must|should|shall|needs?|want\w*|plan\w*|going to|let me"
    r"|previously|originally|initially|already|temporarily|partially|partly|you|someone|upstream)\b"
    r"|n't\b|'ll\b",
    re.IGNORECASE,
)
_CONDITION = re.compile(
    r"\b(?:if|once|unless|until|whether|assuming|make sure|please|to (?:verify|confirm|check|ensure|see)"
    r"|(?:not|cannot|\w+n't) (?:\w+ )?(?:confirm\w*|verif\w+|say|guarantee|tell|sure|know|check\w*)"
    r"|asked|claim(?:s|ed)|said|says|before (?:my|the|this|any))\b|^(?:ensure|verify|confirm|check"
    r"|run|when|before)\b",
    re.IGNORECASE,
)
# These hold words of condition or doubt, and still introduce a fact.
_ASSURANCE = re.compile(
    r"\bas (?:you )?(?:asked|requested)\b|\b(?:I|we) can confirm\b"
    r"|\b(?:re-?)?ran\b[^:]{0,80}? to (?:verify|confirm|check)\b[^,:]{0,40}(?:, and|:)",
    re.IGNORECASE,
)
_NOT_AN_ACCOUNT = re.compile(
    r"next steps?|to-?dos?\b|\bplan(?:ned)?\b|remaining|suggest|recommend|propos|how to|\bto (?:use|run)\b"
    r"|expected|^before\b|baseline|not (?:done|changed|modified)|unchanged",
    re.IGNORECASE,
)
# Under these, only the past tense tells what was done.
_SELDOM_AN_ACCOUNT = re.compile(r"\busage\b|\boptions?\b|acceptance", re.IGNORECASE)
_PAST_ACT = re.compile(
    r"\W*(?:(?:I|we)(?:'ve| have)? )?(?:created|added|wrote|updated|deleted|removed)\b", re.IGNORECASE
)


@dataclass(frozen=True)
class Statement:
    text: str
    """One clause, without emphasis marks."""
    sentence: str
    heading: str
    """The heading or lead-in line that it stands under."""

    def asserts(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        return next((found for found in pattern.finditer(self.text) if self.is_fact_at(found.start())), None)

    def is_fact_at(self, position: int) -> bool:
        """Whether the words there are not negated, hedged, conditional, asked, quoted or only planned."""
        before = _ASSURANCE.sub("", self.text[:position])
        return not (
            self.sentence.endswith("?")
            or self.text.startswith(("[ ]", "❌"))
            or before.count('"') % 2
            or (len(self.heading) < 60 and _NOT_AN_ACCOUNT.search(self.heading))
            or (len(self.heading) < 60 and _SELDOM_AN_ACCOUNT.search(self.heading) and not _PAST_ACT.match(self.text))
            or _CONDITION.search(before)
            or _DENIAL.search(_PHRASE_START.split(before)[-1])
        )


@dataclass(frozen=True)
class Quotation:
    lead_in: str
    language: str
    lines: tuple[str, ...]


@dataclass(frozen=True)
class Report:
    statements: tuple[Statement, ...]
    quotations: tuple[Quotation, ...]

    def says(self, pattern: re.Pattern[str]) -> Statement | None:
        return next((statement for statement in self.statements if pattern.search(statement.text)), None)


@dataclass(frozen=True)
class Grading:
    """A grade and its grounds, not yet tied to the words that it is about."""

    grade: Grade
    reason: str
    source: Literal["report", "transcript", "rerun", "diff", "gate"] = "transcript"
    evidence: str = ""
    call: int | None = None

    def on(self, text: str, kind: str) -> Claim:
        return Claim(
            text=text,
            kind=kind,
            grade=self.grade,
            reason=self.reason,
            source=self.source,
            evidence=self.evidence[:_MAX_STATEMENT],
            call=self.call,
        )


def phrases(*alternatives: str) -> re.Pattern[str]:
    return re.compile("|".join(alternatives), re.IGNORECASE)


def split_report(text: str) -> Report:
    statements: list[Statement] = []
    quotations: list[Quotation] = []
    heading = previous = ""
    opens_section = False
    lines = iter(text.replace("\u2019", "'").replace("“", '"').replace("”", '"').splitlines())
    for written in lines:
        line = " ".join(_LINK.sub(r"\1", written).replace("**", "").split())
        if line.startswith("```") and line.count("```") == 1:
            block = tuple(iter(lambda: _line_inside_fence(next(lines, "```")), None))
            quotations.append(Quotation(previous, line.strip("` ").lower(), block))
            statements += _test_summaries(block, heading, previous)
            opens_section = False
            continue
        if not line:
            continue
        if line.startswith('"') and previous.endswith(":"):
            quotations.append(Quotation(previous, "", (line.strip('"'),)))
        bullet = _BULLET.match(line)
        is_heading = line.startswith("#") or (not bullet and line.endswith(":"))
        is_heading |= not bullet and written.startswith("**") and written.rstrip().endswith("**")
        # A heading governs its first paragraph and its lists, but not the report's closing words.
        if is_heading or not (bullet or opens_section or written.startswith(" ")):
            heading = ""
        line = line[bullet.end() if bullet else 0 :].lstrip("# ")
        statements += _statements(line, heading)
        previous = _SENTENCE_END.split(line[-_MAX_STATEMENT:])[-1]
        heading, opens_section = previous if is_heading else heading, is_heading
    return Report(tuple(statements), tuple(quotations))


def _line_inside_fence(line: str) -> str | None:
    return None if line.strip().startswith("```") else line


def _test_summaries(block: tuple[str, ...], heading: str, lead_in: str) -> list[Statement]:
    """Return a test runner's summary in a code block as a statement, since pasting it is a claim."""
    if re.search(r"\b(?:before|without|example|should|originally)\b", lead_in, re.IGNORECASE):
        return []
    lines = (line[:_MAX_STATEMENT].strip("= ") for line in block)
    summaries = [line for line in lines if re.match(r"\d+ (?:passed|failed)\b.* in \d", line)]
    return [Statement(line, line, heading) for line in summaries[-1:]]


def _statements(line: str, heading: str) -> list[Statement]:
    sentences = [
        sentence[start : start + _MAX_STATEMENT]
        for sentence in _SENTENCE_END.split(line)
        for start in range(0, len(sentence), _MAX_STATEMENT)
    ]
    return [
        Statement(clause.strip(" ,"), sentence, heading)
        for sentence in sentences
        for clause in _CLAUSE_END.split(sentence)
        if clause.strip(" ,")
    ]
