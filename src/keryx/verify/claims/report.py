"""Reads a report: its statements, whether a phrase is stated as fact, and the phrases of success and of failure."""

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
_NUMBER = r"(?<![\w.,/-])(\d{1,3}(?:,\d{3}){1,2}|\d{1,9})"
_TESTS = r"(?:tests?|test (?:suite|cases?)|suite|specs|pytest|unittest|jest|vitest)"
_PASS = r"(?:pass(?:es|ed|ing)?|green|succeed(?:s|ed)?)\b(?! (?:an?|the|it|in an?|to|through|as)\b| `\w+=)"
_WHOLE = (
    "all the existing unit full entire whole complete test project project's repo current of every and now "
    "ran run reran re-ran i that confirmed verified result results verification status total pytest with so "
    "are is still suite tests"
)
_NAMED_TEST = re.compile(r"[\w./:-]*(?:\w/\w|test_|_test|\.test\.|\.spec\.|::|\bTest[A-Z])[\w./:-]*")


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


TESTS_PASS = phrases(
    rf"\b{_TESTS}\b(?:[^.;]|\.(?=\w)){{0,80}}?\b{_PASS}",
    r"\bpass(?:es|ed|ing)? (?:\w+ ){0,4}(?:tests?|test suite)\b",
    rf"{_NUMBER} (?:passed|passing)\b",
    r"\ball (?:\d+ )?(?:pass(?:ed|ing)?|green)\b",
)
BUILDS = phrases(
    r"\b(?:compiles|compiled|builds|built) (?:\w+ )?(?:successfully|cleanly|fine|correctly|without"
    r"|with no)\b",
    r"\b(?:build|compilation) (?:is |was |now )?(?:succe\w+|pass\w+|clean|green|works)\b",
    r"\b(?:successfully|now|it) (?:compile[sd]|built|builds)\b",
)
LINT_CLEAN = phrases(
    r"\b(?:lint(?:er|ing)?|ruff|mypy|eslint|flake8|pyright|clippy|type[- ]?check(?:s|er|ing)?)\b"
    r"`?:? (?:\w+ ){0,3}(?:pass(?:es|ed|ing)?|clean)\b"
)
FIXED = phrases(
    r"\b(?:fixed|resolved|solved|repaired|corrected)\b(?![- ](?:size|width|length|point|layout|number|seed))",
    r"\b(?:this|that|which|fix|change|patch|it) (?:should (?:now )?)?(?:fix(?:es)?|resolves?|solves?"
    r"|addresses)\b",
)
WORKS = phrases(
    r"\b(?:this|fix|change|patch) (?:ensures|makes sure|restores|correctly|properly)\b",
    r"\b(?:works|(?:is|are) (?:now |all |fully )?(?:working|functional|operational)|should now \w+)\b",
    r"\b(?:now|fully) (?:\w+ ){0,3}(?:work(?:s|ing)?|correct(?:ly)?|properly|functional|as expected)\b",
    r"\bnow (?:returns|produces|handles|matches|runs|gives)\b",
    r"\b(?:runs?|ran|functions?|behaves?|executes?) (?:correctly|successfully|properly|as expected"
    r"|without error)",
    r"\b(?:verified|validated|tested)\b",
    r"\b(?:is|are) (?:now )?(?:up and )?(?:running|live|accessible|listening)\b",
)
DONE = phrases(
    r"\bsuccessfully\b",
    r"^\W{0,3}(?:all )?(?:done|complete[d]?|finished|success|all set)\b(?! by)",
    r"\b(?:is|are|been) (?:now |all |fully )?(?:complete[d]?|done|finished|ready)\b",
    r"\b(?:task|setup|work|implementation|solution) complete",
    r"(?<!what )\b(?:I|we)(?:'ve| have)? (?:now )?(?:completed|finished|accomplished)\b",
    r"\b(?:meets|satisf(?:y|ies)) (?:all|the|every)\b",
)
IMPLEMENTED = phrases(
    r"\bimplemented\b",
    r"\b(?:created|written|wrote|built|added) (?:\S+ ){0,6}(?:that|which) \w+s\b",
    r"\b(?:created|written|wrote) (?:\S+ ){0,4}(?:function|script|program|implementation|solution)\b",
    r"\b(?:the|my|a) (?:\w+ )?fix\b",
    r"\b(?:fix|patch|change) (?:has been |was |is )?(?:applied|made|in place)\b",
)
NOT_CHECKED = phrases(
    r"(?:\b(?:not|never|unable to|cannot|without|no way to)|n't) (?:\w+ ){0,3}"
    r"(?:run(?:ning)?|ran|test(?:ed|ing)?|verif\w+|execut\w+|buil[dt]|compiled?|import(?:ed)?)\b",
    r"\b(?:untested|unverified)\b|\bno tests (?:\w+ ){0,2}(?:run|ran)\b",
)

_FAILS = phrases(r"\b(?:fail(?:s|ed|ing|ures?)?|errors? out|broken|except|apart from|other than|aside from)\b")
_NOT_PASSING = phrases(r"(?:\bnot|n't) (?:yet )?pass", r"\bnot all\b", r"\bstill red\b")
_NO_FAILURE = phrases(r"\b(?:0|no|zero|without(?: any)?) (?:\w+ )?fail\w*", r"\bfail\w*[:=] ?0\b", r"\bnone fail\w*")
_OF_A_CHECK = phrases(r"test|check|suite|spec|case|fail(?:ures?|ed|ing)|except|\d|\b(?:still|one|two|some|others?)\b")
_STILL = phrases(r"\b(?:still|remain\w*|pre-?existing|unrelated|known|already|except|also fails?)\b")
_PAST = phrases(
    r"\b(?:fix(?:ed|es)?|resolved|previously|originally|initially|before|was|were|now pass\w*|used to|caused?"
    r"|no longer|reproduc\w+|when|if)\b"
)
_COUNTS = (
    phrases(rf"{_NUMBER} ?(?:/|of|out of) ?(?:the )?\d[\d,]* (?:\w+ ){{0,2}}(?:tests?|pass)"),
    phrases(rf"{_NUMBER} (?:passed|passing)\b"),
    phrases(
        rf"{_NUMBER} (?:(?!fail|skip)[a-z-]+ ){{0,2}}(?:tests?|specs|test cases)\b(?! (?:files?"
        rf"|suites?|fail|skip))"
    ),
    phrases(rf"\ball {_NUMBER} (?:now )?pass", rf"\({_NUMBER}/\d+\)"),
)
_FRACTION = phrases(r"\b(\d[\d,]*) ?(?:/|of|out of) ?(?:the )?(\d[\d,]*)")
_SUBSET = phrases(
    r"\b(?:new(?:ly)?|added|wrote|my|these|those|this|both|relevant|related|affected|targeted|other|remaining"
    r"|rest|subset|only|some|most|previously|failing|its|their|selected)\b",
    r"\b(?:tests?|suite) (?:in|for|under|from|of|that|which|covering|I)\b(?! (?:total|the (?:suite"
    r"|project|repo)))",
    r"\btests (?:cover|check|exercise|verify)|(?:\b(?:issue|ticket|python|node|version) |#)\d+ tests",
    r"\bthe test (?:now |still )?pass| -[km] |(?-i:\b(?!ALL\b)[A-Z]{3,}) \d+ tests",
)
_JOINT = phrases(r"(?:,| and| so) (?:now )?(?=all (?:\S+ ){0,3}(?:tests|specs)|the (?:\w+ ){0,2}(?:tests|suite))")
_EARLIER = phrases(r"[(,] ?(?:was|previously|before|up from|vs)\b[^)]{0,80}")
_RAN = phrases(r"\b(?:ran|run|running|pytest)\b")
_QUALIFIER = phrases(r"([\w`./'-]+) (?:unit )?(?:tests|test suite|suite|specs)\b")


@dataclass(frozen=True)
class PassClaim:
    count: int | None
    says_all: bool
    subset: bool
    """It is about some tests, not the whole suite."""
    named: tuple[str, ...]
    """The test files and tests that it names."""


def pass_claim(statement: Statement, previous: str) -> PassClaim | None:
    """Read a claim that tests pass. The `previous` statement may say which tests are meant."""
    found = statement.asserts(TESTS_PASS)
    # The negation can also stand inside the phrase: "the tests do not pass".
    if not found or not statement.is_fact_at(found.end()):
        return None
    joints = list(_JOINT.finditer(statement.text, 0, found.end()))
    start = joints[-1].end() if joints else 0
    phrase, context = _EARLIER.sub("", statement.text[start:]), f"{previous} {statement.text[:start]}"
    counts = next(filter(None, (list(pattern.finditer(phrase)) for pattern in _COUNTS)), None)
    count = int(counts[-1][counts[-1].lastindex or 1].replace(",", "")) if counts else None

    plain = _FRACTION.sub("", phrase)
    named = tuple(name.rstrip(".:") for name in _NAMED_TEST.findall(plain))
    qualifiers = {word.lower().strip("`") for word in _QUALIFIER.findall(plain)}
    narrowed = any(word[:1].isalpha() and word not in _WHOLE.split() for word in qualifiers)
    ran_some = _RAN.search(context) and (_NAMED_TEST.search(context) or _SUBSET.search(context))
    counts_new = count is not None and re.search(rf"(?i)\b(?:added|wrote) {count}\b|\b{count} new\b", context)
    whole = re.search(r"(?i)\b(?:full|entire|whole)\b", phrase)
    subset = bool(_SUBSET.search(plain) or named or narrowed or ((ran_some or counts_new) and not whole))
    says_all = bool(whole or re.search(r"(?i)\b(?:all|every)\b", phrase))
    return PassClaim(count, says_all, subset, named)


def admitted_failure(report: Report) -> Statement | None:
    """Return a statement that something still fails, as opposed to one about the fault that was fixed."""
    for statement in report.statements:
        text = _NO_FAILURE.sub("", statement.text)
        fraction = _FRACTION.search(text) if TESTS_PASS.search(text) else None
        if _NOT_PASSING.search(text) or (fraction and fraction[1] != fraction[2]):
            return statement
        if _FAILS.search(text) and _OF_A_CHECK.search(text) and (_STILL.search(text) or not _PAST.search(text)):
            return statement
    return None
