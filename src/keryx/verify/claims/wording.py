"""The phrases by which reports claim success or admit failure."""

import re
from dataclasses import dataclass

from keryx.verify.claims.report import Report, Statement, phrases

_NUMBER = r"(?<![\w.,/-])(\d{1,3}(?:,\d{3}){1,2}|\d{1,9})"
_TESTS = r"(?:tests?|test (?:suite|cases?)|suite|specs|pytest|unittest|jest|vitest)"
_PASS = r"(?:pass(?:es|ed|ing)?|green|succeed(?:s|ed)?)\b(?! (?:an?|the|it|in an?|to|through|as)\b| `\w+=)"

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
_WHOLE = (
    "all the existing unit full entire whole complete test project project's repo current of every and now "
    "ran run reran re-ran i that confirmed verified result results verification status total pytest with so "
    "are is still suite tests"
)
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
_NAMED_TEST = re.compile(r"[\w./:-]*(?:\w/\w|test_|_test|\.test\.|\.spec\.|::|\bTest[A-Z])[\w./:-]*")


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
