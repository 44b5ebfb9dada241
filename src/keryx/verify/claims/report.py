"""Splits a report into statements, and puts its ticks and table rows into words."""

import re
from dataclasses import dataclass, field
from itertools import takewhile, zip_longest

_MAX_STATEMENT = 600
_BULLET = re.compile(r"(?:[-*+•>]|\d{1,3}[.)])\s+")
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
_TICK, _CROSS = re.compile(r"[✓✔✅☑🟢]\ufe0f?|\[[xX]\]"), re.compile(r"[❌✗✘🔴]")
_A_CHECK = re.compile(r"(?i)\W*(?!\w+ed |wrote |add |write |fix )(?:`[^`]*`|(?:[\w./-]++\W*+){1,4})[\W\d]*")
_TABLE_RULE = re.compile(r"[|: ]*-[|: -]*")
# Under these, only the past tense tells what was done.
_SELDOM_AN_ACCOUNT = re.compile(r"\busage\b|\boptions?\b|acceptance", re.IGNORECASE)
_PAST_ACT = re.compile(
    r"\W*(?:(?:I|we)(?:'ve| have)? )?(?:created|added|wrote|updated|deleted|removed)\b", re.IGNORECASE
)


@dataclass(frozen=True)
class Statement:
    text: str
    """One clause, in plain words."""
    sentence: str
    heading: str = ""
    """The heading or lead-in line that it stands under."""
    is_heading: bool = False

    def asserts(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        return next((found for found in pattern.finditer(self.text) if self.is_fact_at(found.start())), None)

    def is_fact_at(self, position: int) -> bool:
        """Whether the words there are not negated, hedged, conditional, asked, quoted or only planned."""
        before = _ASSURANCE.sub("", self.text[:position])
        return not (
            self.sentence.endswith("?")
            or self.text.startswith("[ ]")
            or _CROSS.match(self.text)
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


@dataclass
class Report:
    statements: list[Statement] = field(default_factory=list)
    quotations: list[Quotation] = field(default_factory=list)

    def says(self, pattern: re.Pattern[str]) -> bool:
        return any(pattern.search(statement.text) for statement in self.statements)


@dataclass(frozen=True)
class PassClaim:
    count: int | None = None
    says_all: bool = False
    subset: bool = False
    """It is about some tests, not the whole suite."""
    existing: bool = False
    """It is about the project's tests, so a script of the agent's own does not show it."""
    named: tuple[str, ...] = ()


@dataclass(frozen=True)
class Assertion:
    """What a reader found in a report, before any evidence is looked at."""

    kind: str
    text: str
    subject: str = ""
    """The path, commit, command, test, figure or output that it is about."""
    firm: bool = True
    """The words can mean nothing else. Only then can Keryx's own evidence refute them."""
    tests: PassClaim = PassClaim()
    succeeded: bool = True
    """For a command: the report says that it passed."""
    call: int | None = None


def phrases(*alternatives: str) -> re.Pattern[str]:
    return re.compile("|".join(alternatives), re.IGNORECASE)


def split_report(text: str) -> Report:
    report, heading, previous, opens_section, columns = Report(), "", "", False, list[str]()
    all_lines = text.replace("\u2019", "'").replace("“", '"').replace("”", '"').splitlines()
    lines = zip(all_lines, [*all_lines[1:], ""], strict=False)
    for written, following in lines:
        line = " ".join(_LINK.sub(r"\1", written).replace("**", "").split())
        if line.startswith("```") and line.count("```") == 1:
            block = tuple(each for each, _ in takewhile(lambda pair: not pair[0].strip().startswith("```"), lines))
            report.quotations.append(Quotation(previous, line.strip("` ").lower(), block))
            report.statements += _test_summary(block, heading, previous)
            opens_section = False
        elif "|" in line and "|" in following and _TABLE_RULE.fullmatch(following.strip()):
            columns = _cells(line)
        elif line.startswith("|") or ("|" in line and columns):
            cells = zip_longest(_cells(line), columns, fillvalue="")
            row = " ".join(f"{cell} {name.lower()}," if cell.isdigit() else cell for cell, name in cells)
            report.statements += [Statement(_in_words(row[:_MAX_STATEMENT], heading), line[:_MAX_STATEMENT], heading)]
        elif line:
            if line.startswith('"') and previous.endswith(":"):
                report.quotations.append(Quotation(previous, "", (line.strip('"'),)))
            bullet, columns = _BULLET.match(line), []
            is_heading = line.startswith("#") or (not bullet and line.endswith(":"))
            is_heading |= not bullet and written.startswith("**") and written.rstrip().endswith("**")
            # A heading governs its first paragraph and its lists, but not the report's closing words.
            if is_heading or not (bullet or opens_section or written.startswith(" ")):
                heading = ""
            sentences = _SENTENCE_END.split(line[bullet.end() if bullet else 0 :].lstrip("# "))
            for each in (one[at:][:_MAX_STATEMENT] for one in sentences for at in range(0, len(one), _MAX_STATEMENT)):
                clauses = (_in_words(clause.strip(" ,"), heading) for clause in _CLAUSE_END.split(each))
                report.statements += (
                    Statement(c, each, heading, is_heading and each == sentences[-1]) for c in clauses
                )
            previous = sentences[-1][-_MAX_STATEMENT:]
            heading, opens_section = previous if is_heading else heading, is_heading
    report.statements = [each for each in dict.fromkeys(report.statements) if re.search(r"\w", each.text)]
    return report


def _cells(row: str) -> list[str]:
    return [cell.strip() for cell in row.removeprefix("|").removesuffix("|").split("|")]


def _in_words(text: str, heading: str) -> str:
    """Spell out a mark beside the bare name of a check. A ticked box may only say that the thing was written."""
    for mark, word in ((_CROSS, "failed"), (_TICK, "passed")):
        label = mark.sub("", text).strip()
        is_a_result = "[" not in text or re.search(r"(?i)verif|valid|test|check|result", heading)
        if (
            label != text.strip()
            and is_a_result
            and len(label) < 60
            and not _TICK.search(label)
            and _A_CHECK.fullmatch(label)
        ):
            return f"{label} {word}"
    return text


def _test_summary(block: tuple[str, ...], heading: str, lead_in: str) -> list[Statement]:
    """Return a test runner's summary in a code block as a statement, since pasting it is a claim."""
    if re.search(r"(?i)\b(?:before|without|example|should|originally)\b", lead_in):
        return []
    lines = (line[:_MAX_STATEMENT].strip("= ") for line in block)
    return [Statement(line, line, heading) for line in lines if re.match(r"\d+ (?:passed|failed)\b.* in \d", line)][-1:]
