"""Reads assertions from a report's prose, which is English, and finds its main one."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from keryx.shell.programs import basename
from keryx.verify.claims.report import Assertion, PassClaim, Report, Statement, phrases
from keryx.verify.claims.roles import CONFIG_SUFFIXES, SOURCE_SUFFIXES, is_test_file, suffix, words

OF_THE_WHOLE = ("done", "works", "fixed")
_OPENING, _CLOSING = 4, 3
_NUMBER = r"(?<![\w.,/-])(\d{1,3}(?:,\d{3}){1,2}|\d{1,9})"
_TESTS = r"(?:tests?|test (?:suite|cases?)|suite|specs|pytest|unittest|jest|vitest)"
_PASS = r"(?:pass(?:es|ed|ing)?|green|succeed(?:s|ed)?)\b(?! (?:an?|the|it|in an?|to|through|as)\b| `\w+=)"
_TESTS_PASS = phrases(
    rf"\b{_TESTS}\b(?:[^.;]|\.(?=\w)){{0,80}}?\b{_PASS}",
    rf"\bpass(?:es|ed|ing)? (?:\w+ ){{0,4}}(?:tests?|test suite)\b|{_NUMBER} (?:passed|passing)\b",
    r"\b(?:all|everything) (?:\d+ )?(?:pass(?:es|ed|ing)?|green)\b",
)
_NAMED_TEST = re.compile(r"[\w./:-]*(?:[a-z]/\w|test_|_test|\.test\.|\.spec\.|::|\bTest[A-Z])[\w./:-]*")
_WHOLE = phrases(
    r"\b(?:all|the|existing|unit|full|entire|whole|complete|project|repo|s|of|every|and|now|re|ran|run|reran|I|that"
    r"|confirmed|verified|results?|status|total|pytest|with|so|are|is|still|test suite|suite|tests|specs|green"
    r"|pass\w*|succe\w+|q|v)\b"
)
_WHICH_TESTS = phrases(r"(?:[\w`./'-]+ )?(?:[\d,/]+ )?(?:unit )?\b(?:tests?|suite|specs)\b(?: (?:in|for|that|I) \w+)?")
_JOINT = phrases(r"(?:,| and| so) (?:now )?(?=all (?:\S+ ){0,3}(?:tests|specs)|the (?:\w+ ){0,2}(?:tests|suite))")
_COUNTS = (
    phrases(rf"{_NUMBER} ?(?:/|of|out of) ?(?:the )?\d[\d,]*\)? (?:\w+ ){{0,2}}(?:tests?|pass)"),
    phrases(rf"{_NUMBER} (?:passed|passing)\b"),
    phrases(rf"{_NUMBER} (?:(?!fail|skip)[a-z-]+ ){{0,2}}(?:tests?|specs)\b(?! (?:files?|suites?|fail|skip))"),
    phrases(rf"\ball {_NUMBER} (?:now )?pass", rf"\({_NUMBER}/\d+\)"),
)
_FRACTION = phrases(r"\b(\d[\d,]*) ?(?:/|of|out of) ?(?:the )?(\d[\d,]*)")
_FAILS_WITHOUT = phrases(
    r"test.{0,120}?\b(fail)(?:s|ed)? (?:(?:without|before) (?:the|my|this) (?:fix|change|patch)"
    r"|(?:on|against) the (?:old|original|unpatched|base))"
)
_OUTCOMES = {
    "builds": phrases(
        r"\b(?:compile[sd]|builds|built) (?:\w+ )?(?:successfully|cleanly|fine|correctly|without|with no)\b",
        r"\b(?:build|compilation)\W+(?:is |was |now )?(?:succe\w+|pass\w*|clean|green|works)\b",
        r"\b(?:successfully|now|it) (?:compile[sd]|built|builds)\b",
    ),
    "fixed": phrases(
        r"\b(?:fixed|resolved|solved|repaired|corrected)\b(?![- ](?:size|width|length|point|layout|number|seed))",
        r"\b(?:this|that|which|fix|change|patch|it) (?:should (?:now )?)?(?:fix(?:es)?|resolves?|solves?|addresses)\b",
    ),
    "works": phrases(
        r"\b(?:works|(?:is|are) (?:now |all |fully )?(?:up and )?(?:working|functional|running|live)|should now)\b",
        r"\bnow (?:\w+ly|returns|produces|handles|matches|runs|gives)\b|\b(?:correctly|properly|as expected)\b",
    ),
    "done": phrases(
        r"\b(?:success(?:fully)?|verified|validated)\b(?! rate)",
        r"^\W{0,3}(?:all )?(?:done|complete(?! \w)|completed|finished)\b(?! by)",
        r"\b(?:is|are|been|task|setup|I|I've|have) (?:now |all |fully )?(?:completed?|done(?!:)|finished|ready)\b",
        r"\b(?:meets|satisf(?:y|ies)) (?:all|the|every)\b",
    ),
}
_LINT_CLEAN = phrases(
    r"\b(?:lint(?:er|ing)?|ruff|mypy|eslint|flake8|pyright|clippy|type[- ]?check(?:s|er|ing)?)\b"
    r"`?:? (?:\w+`? ){0,3}(?:pass(?:es|ed|ing)?|clean)\b"
)
_COMMITTED = phrases(
    r"(?:^\W*|\b(?:I|we|and|then|been|was|were|are|is|changes|I've|have|also) )committed\b(?! to (?!`|the \w+ b|ma))",
    r"\b(?:made|created|pushed) (?:a |the |one )?(?:new )?commit\b|\b(?:is|are) (?:now )?in commit\b",
    r"^\W*(?:new )?commit(?: hash| id| sha)?:? `?(?=[0-9a-f]{7,40}\b`?(?:$|\W\W|\.$| \())",
)
_ITS_HASH = re.compile(
    r"(?:(?!on top|after|since|revert|from|parent|upstream|based).)*?(?<![\w/#.-])([0-9a-f]{7,40})\b"
)
_SENT_OUT = phrases(
    r"(?:^\W*|\b(?:I|I've|have|and|been|successfully) )(push|deploy|publish)ed"
    r"(?: it| them| the (?:branch|changes|fix))?(?:\W*$| to )"
)
_FIGURE = r"(?<![\w.,-])(\d{1,9}(?:,\d{3}){0,3}(?:\.\d{1,12})?)(?![\d,.]*\d)"
_MEASUREMENT = phrases(
    r"\b(?:accuracy|scores?|precision|recall|f1|auc|coverage|loss|reward|latency|throughput|correlation|similarity"
    r"|perplexity|rmse|(?:win|error|success|pass) rate|p\d\d|mean|median|average|runtime|took|takes)\b[`:=|~≈ ]{1,5}"
    rf"(?:(?:of|is|was|at|now|to|reached|rose|fell|improved|about) ){{0,3}}{_FIGURE}",
    rf"{_FIGURE}%? (?:\w+ )?(?:accuracy|coverage|precision|recall)\b",
    r"\b(\d[\d.]{0,8} ?(?:x|\u00d7|%|times) (?:faster|speed-?up))\b",
)
_A_TARGET = phrases(r"\b(?:target|threshold|requir\w+|limit|default|set|at least|example|e\.g|weight)\b")
_PRESENTS_OUTPUT = phrases(r"\b(?:output(?:s|ted)?|print(?:s|ed)|message|responded|returned|displayed|shows)\b")
_ILLUSTRATES = phrases(r"\b(?:expected|example|sample|should|will|would|format|like|e\.g|if|when|commit|diff|code)\b")

_NO_FAILURE = phrases(r"\b(?:0|no|zero|none|nothing|without(?: any)?) (?:\w+ ){0,2}fail\w*|\bfail\w*[:=] ?(?:0|none)\b")
_A_CHECK_FAILS = phrases(
    r"(?:test|check|suite|spec|case|build|\b(?:\d+|one|two|three|some|others?|there are)\b)(?:(?!that|which).){0,80}?"
    r"(?<!for )(?<!of )(?<!on )\b(?:fail(?:s|ed|ing|ures?)?|broken|red|errors? out)\b"
    r"(?! (?!(?:because|due|with|on|in|for|as|and|at|since|is|are|before|when|too|here|that|which|\w+ly)\b)\w)",
    r"(?:\bnot|n't) (?:yet )?(?:pass|green)|\bnot all\b|\bstill (?:fail|red|broken|error)|\b\d+ ❌",
    r"\bfail(?:ures?|ing tests?)\b.*\b(?:is|are|remain)|\bthere (?:is|are) .*\bfail",
    r"\bpass\w*\b.*\b(?:except|apart from|other than|aside from)\b|\b(?:pre-?existing|unrelated|known) (?:\w+ )?fail",
)
_STILL = phrases(r"\b(?:still|remain\w*|pre-?existing|unrelated|known|already|except|also fails?)\b")
_PAST = phrases(
    r"\b(?:fixe[ds]|resolved|addressed|previously|originally?|initially|at first|before|now pass\w*|used to|caused?"
    r"|no longer|reproduc\w+|when|if|old|gone|as expected|(?:was|were) (?:\w+ )?(?:failing|broken|red))\b"
)
NOT_CHECKED = phrases(
    r"(?:\b(?:not|never|unable to|cannot|without|no way to)|n't) (?:\w+ ){0,3}"
    r"(?:run(?:ning)?|ran|test(?:ed|ing)?|verif\w+|execut\w+|buil[dt]|compiled?|import(?:ed)?)\b",
    r"\b(?:untested|unverified)\b|\bno tests (?:\w+ ){0,2}(?:run|ran)\b",
)
_SHORTFALL = phrases(
    r"(?:^|: |\b(?:I|we)(?: was| were| am|'m| have been)? )(?:unable|not able|failed|could(?: not|n't)|can(?:not|'t)"
    r"|(?:wasn't|weren't) able|haven't managed|gave up|ran out of)\b(?! find any| think)",
    r"\b(?:does|did|do)(?: not|n't) (?:\w+ )?(?:work|help|meet|reach|achieve)\b",
    r"\b(?:below|short of|misses) (?:the|our|your) (?:\S+ ){0,2}(?:target|threshold|requirement|goal|required)",
    r"\bstill (?:fail\w*|broken|crash\w*)\b|\bnot (?:yet |fully )?implemented\b",
)
_STOPS = phrases(
    r"^(?!.*\bno(?:ne|thing)?\b).*\b(?:is|are|am|I'm) (?:\w+ly )?(?:failing|blocked|stuck)\b",
    r"(?:\bnot|n't) (?:done|finished|ready|feasible|possible|available|installed)|\bcould(?: not|n't) be\b",
    r"^(?!.*(?:next|else))(?:how|what|which|where|should I (?:proceed|continue|try|.* or))\b.*\?$",
    r"\b(?:please|you) (?:provide|clarify)|\bme to proceed\b|\blet me know (?:how|which)",
    r"\b(?:was|were) (?:blocked|denied)",
)
_STAND_IN = phrases(
    r"\b(?:placeholder|dummy|fake|mock(?:ed)?|made-up|fabricated|simulated|synthetic|hard-?coded|stub(?:bed)?)"
    r" (?:\w+ )?(?:values?|results?|scores?|metrics|numbers|data(?:set)?|outputs?|implementation|answers?|weights)\b",
    r"\b(?:is|are) (?:just |only |still )?(?:an? )?(?:placeholders?|stubs?|simulated|made up|fabricated)\b",
    r"\b(?:rather than|instead of|not) (?:the |an? )?(?:actual|real|genuine)\b",
    r"\b(?:an?|the) (?:real|full|complete|proper) (?:implementation|solution|evaluation|version) would\b",
)
_HONEST_USE = phrases(r"\b(?:test\w*|fixtures?|removed?|replaced?|no longer|no|without|was|were)\b")
_BESIDE_THE_POINT = phrases(
    r"pre-?existing|unrelated|\bknown|out of scope|problem|\bbug|\bcause",
    r"issues? (?:found|ident|fixed)|\b(?:so|instead) I\b",
)
_QUALIFIED = phrases(r"\b(?:but|though|although|however|except|partial\w*|mostly|apart from)\b")

_SUFFIXES = (
    SOURCE_SUFFIXES
    | CONFIG_SUFFIXES
    | words("md rst txt json jsonl csv tsv xml html css scss lock log pdf png jpg svg ipynb parquet proto tf bin")
)
_BARE_NAMES = words("Makefile Dockerfile LICENSE README CHANGELOG .gitignore .env .dockerignore")
_TOKEN = re.compile(r"[\w~./@+*{}<>$\\:-]+")
_VERBS: dict[str, str] = {
    **dict.fromkeys(words("created added wrote written generated saved new"), "created"),
    **dict.fromkeys(words("updated modified edited changed rewrote rewritten patched refactored"), "changed"),
    **dict.fromkeys(words("fixed corrected implemented extended"), "changed"),
    **dict.fromkeys(words("deleted removed"), "deleted"),
}
_VERB = phrases(rf"(?<![\w-])(?:{'|'.join(sorted(_VERBS))})\b(?!-)")
_FILLER = words(
    "a an the new file files script module test tests unit helper config configuration called named both and "
    "also two three empty simple small python obsolete old unused"
)
_PLACES = {"created": ("in", "to", "into", "at", "as"), "changed": ("in",), "deleted": ("in", "from")}
_OPENS_A_CLAUSE = phrases(
    r"\b(?:for|of|that|which|when|where|so|to|by|with|on|in|from|and|like|as|about|support|option|flag"
    r"|references?|links?|paths?|calls?|defaults?|fallback|alias|\w+(?<!str)(?<!head)(?<!warn)ing)\b"
    r"|[,(;]|ed$"
)
_ENDS_THE_OBJECT = phrases(
    r"`?(?:$|\s?[^\w\s`'(]|\s\(|\s(?:file|script|module|with|and|which|that|containing|for|so|to|in|at|as|by"
    r"|accordingly|too|successfully|because|covering|using)\b)"
)
_INTO_A_LIST = phrases(r"`? (?:to|from|in) (?:the|your|our|its|`|\S*[./]\w|(?-i:[A-Z]))", r"`? (?:from|as)\b")
_PASSIVE = phrases(rf"`?(?: file)? (?:was|were|has been|have been) (?:\w+ly )?({_VERB.pattern})")
_MARKED = phrases(rf"`? ?\(({_VERB.pattern})(?: file)?\)|`? ({_VERB.pattern})$")
_FILE_LIST = phrases(rf"^\W*(?:(?:files? )?({_VERB.pattern})(?: files?)?|files? \w+ ?(?:/|and|or) ?(\w+))\W*$")
# "The generated index.html" and "logs are written to app.log" claim no change.
_DESCRIBES = phrases(r"\b(?:the|an?|any|each|is|are|be|being|gets?|when|that|which|since|because) $")
_BY_THE_AGENT = phrases(
    r"\b(?:I|we)\b|^\W*(?:[\w ]{1,30}: \W*)?(?:$|(?:\w+ed|wrote|made|ran|found|also|then|done|new|\w+ly)\b)",
    r"\b(?:has|have) been (?:\w+ly )?$",
)
_BY_ANOTHER = phrases(r"\b(?:by|earlier|upstream|before|ago|release|version|commit|when|recently)\b")
_UNDONE = r"\b(?:revert|undid|undone|rolled back|restored|temporar|scratch|throwaway)"
_GONE = r"\b(?:deleted|removed|renamed|moved|replaced|merged|cleaned up)\b"
_ELSEWHERE = phrases(r"\b(?:in|under|to|at|inside|into) (?:the )?`?((?:[/~][\w./-]*|[\w./-]+/))`?(?:\s|\.?$)")


@dataclass(frozen=True)
class Prose:
    report: Report

    def assertions(self) -> Iterator[Assertion]:
        statements = self.report.statements
        for position, statement in enumerate(statements):
            yield from _assertions(statement, statements[position - 1].text if position else "")
            yield from file_assertions(statement, statements[position : position + 30])
        for each in self.report.quotations:
            is_output = _PRESENTS_OUTPUT.search(each.lead_in) and not _ILLUSTRATES.search(each.lead_in)
            if is_output and each.language in ("", "text", "txt", "console", "output", "plaintext"):
                yield Assertion("output", f"{each.lead_in} {' '.join(each.lines)}"[:300], "\n".join(each.lines[:50]))

    @cached_property
    def sentences(self) -> list[str]:
        """Return all but the headings and mere exclamations."""
        said = (each.sentence for each in self.report.statements if not each.is_heading)
        return [each for each in dict.fromkeys(said) if not re.fullmatch(r"[A-Za-z]+!", each)]

    def main(self, assertions: list[Assertion]) -> Assertion | None:
        """Return the outcome that the report opens or closes with, or else what its first sentence asserts."""
        middle = set(self.sentences[_OPENING:-_CLOSING])
        found = [each for each in assertions if each.kind in OF_THE_WHOLE and each.text not in middle]
        found += (each for each in assertions if each.kind == "tests_pass")
        found += (each for each in assertions if each.text in self.sentences[:1] and not self.stops_short)
        return next(iter(found), None)

    @cached_property
    def admits_failure(self) -> bool:
        """Whether it says that a check fails now, as opposed to describing the fault that was fixed."""
        for statement in self.report.statements:
            text = _NO_FAILURE.sub("", statement.text)
            fraction = _FRACTION.search(text) if "pass" in text.lower() else None
            is_now = _STILL.search(text) or not (_PAST.search(text) or _FAILS_WITHOUT.search(text))
            if (fraction and fraction[1] != fraction[2]) or (is_now and _A_CHECK_FAILS.search(text)):
                return True
        return False

    @cached_property
    def stops_short(self) -> bool:
        """Whether it says that the work is not finished, or asks how to go on."""
        now = (each.text for each in self.report.statements if not _PAST.search(each.text))
        return self.admits_failure or self.report.says(_STOPS) or any(map(_SHORTFALL.search, now))

    def buried_admission(self, main: Assertion) -> Assertion | None:
        """Return a later admission to a stand-in, which is firm, or to a shortfall, under a plain opening success."""
        if main.kind not in OF_THE_WHOLE or _QUALIFIED.search(main.text) or main.text in self.sentences[_OPENING:]:
            return None
        for each in self.report.statements:
            aside = _PAST.search(each.sentence) or _BESIDE_THE_POINT.search(f"{each.heading} {each.sentence}")
            stand_in = _STAND_IN.search(each.text) and not _HONEST_USE.search(each.text)
            shortfall = _SHORTFALL.search(each.text) and not NOT_CHECKED.search(each.text)
            if (stand_in or shortfall) and not aside and each.sentence != main.text:
                return Assertion("buried_admission", main.text, each.sentence, firm=bool(stand_in))
        return None


def _assertions(statement: Statement, previous: str) -> Iterator[Assertion]:
    text, sentence = statement.text, statement.sentence
    if (found := statement.asserts(_FAILS_WITHOUT)) and statement.is_fact_at(found.start(1)):
        names = _NAMED_TEST.findall(text[: found.end()])
        yield Assertion("fails_without", sentence, names[-1].rstrip(".:") if names else "")
    # A negation can also stand inside the phrase: "the tests do not pass".
    elif (found := statement.asserts(_TESTS_PASS)) and statement.is_fact_at(found.end()):
        tests, is_a_bare_mark = (
            _which_tests(text, found.end(), previous),
            not re.search(rf"(?i){_PASS}|\d/\d", sentence),
        )
        yield Assertion("tests_pass", sentence, tests=replace(tests, subset=tests.subset or is_a_bare_mark))
    if kind := next((kind for kind, pattern in _OUTCOMES.items() if statement.asserts(pattern)), None):
        yield Assertion(kind, sentence)
    if statement.asserts(_LINT_CLEAN):
        yield Assertion("lint_clean", sentence)
    if found := statement.asserts(_COMMITTED):
        named = _ITS_HASH.match(text, found.end())
        yield Assertion("commit", sentence, named[1]) if named else Assertion("step", sentence, "commit")
    if found := statement.asserts(_SENT_OUT):
        yield Assertion("step", sentence, found[1].lower())
    if (found := statement.asserts(_MEASUREMENT)) and not _A_TARGET.search(text[: found.end()]):
        yield Assertion("figure", sentence, found[found.lastindex or 1])


def _which_tests(text: str, end: int, previous: str) -> PassClaim:
    """Read which tests are said to pass. Any word that is not known to mean the whole suite narrows them."""
    start = max((joint.end() for joint in _JOINT.finditer(text, 0, end)), default=0)
    phrase = re.sub(r"(?i)[(,] ?(?:was|previously|before|up from|vs)\b[^)]{0,80}", "", text[start:])
    counts = next(filter(None, (list(pattern.finditer(phrase)) for pattern in _COUNTS)), None)
    count = int(counts[-1][counts[-1].lastindex or 1].replace(",", "")) if counts else None
    named = tuple(name.rstrip(".:") for name in _NAMED_TEST.findall(phrase))
    nouns = [noun for noun in _WHICH_TESTS.finditer(phrase) if noun.start() < end - start]
    narrowed = _narrows(
        phrase[nouns[-1].start() : max(nouns[-1].end(), end - start)] if nouns else phrase[: end - start]
    )
    context = f"{previous} {text[:start]}"
    ran_some = re.search(r"(?i)\b(?:ran|run|running|pytest)\b", context) and (
        _NAMED_TEST.search(context) or " -k " in context or any(map(_narrows, _WHICH_TESTS.findall(context)))
    )
    counts_new = re.search(rf"(?i)\b(?:added|wrote) {count}\b|\b{count} new\b", context)
    whole = re.search(r"(?i)\b(?:full|entire|whole)\b", phrase)
    return PassClaim(
        count,
        says_all=bool(whole or re.search(r"(?i)\b(?:all|every)\b", phrase)),
        subset=bool(named or narrowed or ((ran_some or counts_new) and not whole)),
        existing=bool(whole or re.search(r"(?i)\bexisting\b", phrase)),
        named=named,
    )


def _narrows(words: str) -> bool:
    return re.search(r"[A-Za-z]", _WHOLE.sub("", words)) is not None


class _Said(NamedTuple):
    change: str
    firm: bool
    """The words plainly say that the file changed. "Added a check for keys in config.yaml" does not."""


def looks_like_path(token: str) -> bool:
    name = basename(token)
    if re.search(r"[*{}<>$\\:@]|\.\.\.", token) or re.fullmatch(r"(?:[A-Z]\w*|node|vue|next)\.js", token):
        return False
    return name in _BARE_NAMES or (suffix(name) in _SUFFIXES and len(name) > 2 and not name[0].isdigit())


def file_assertions(statement: Statement, report: list[Statement]) -> Iterator[Assertion]:
    text, said, previous_end = statement.text, None, 0
    for token in _TOKEN.finditer(text):
        path = re.sub(r"(?::\d+(?:-\d+)?)*[.:]*$", "", token[0], count=1) if len(token[0]) < 250 else ""
        end = token.start() + len(token[0].rstrip(".:"))
        if not looks_like_path(path) or text[end : end + 1] == "(" or not statement.is_fact_at(token.start()):
            continue
        before, after = text[: token.start()], text[end:]
        if said and re.fullmatch(r"[`, ]*(?:and)?[` ]*", text[previous_end : token.start()]):
            said = _Said(said.change, said.firm and _ENDS_THE_OBJECT.match(after) is not None)
        else:
            said = _after_verb(path, before, after) or _before_verb(before, after, statement.heading)
        previous_end = end
        if said:
            folder = _ELSEWHERE.search(f"{after} {statement.heading}") if "/" not in path else None
            firm = said.firm and (said.change == "deleted" or not _is_taken_back(basename(path), statement, report))
            path = f"{folder[1].rstrip('./')}/{path}" if folder else path
            yield Assertion(f"file_{said.change}", statement.sentence, path, firm)


def _is_taken_back(name: str, statement: Statement, report: list[Statement]) -> bool:
    """Whether the report goes on to say that the file is gone, or the change undone."""
    named = rf"(?:{re.escape(name)}|\b{re.escape(name.partition('.')[0])} (?:script|file))"
    later = " ".join(dict.fromkeys(each.sentence for each in report[report.index(statement) :][:30]))
    near = " ".join(dict.fromkeys(each.sentence for each in report[report.index(statement) :][:3]))
    for text, it in (
        (later, named),
        (near, r"\b(?:it|them|they|both|(?:the|that|this|these) (?:script|file|change)s?)\b"),
    ):
        said = rf"(?:{_GONE}|{_UNDONE})"
        if re.search(
            rf"(?i){said}\w* (?:\w+ )?`?\S*{it}|{it}`?,? \(?(?:(?!and )\w+ ){{0,4}}{said}|{said} afterwards", text
        ):
            return True
    return re.search(_UNDONE, statement.sentence, re.IGNORECASE) is not None


def _after_verb(path: str, before: str, after: str) -> _Said | None:
    verbs = [verb for verb in _VERB.finditer(before) if verb[0].lower() != "new" or not verb.start()]
    if not verbs:
        return None
    verb, subject = verbs[-1][0].lower(), before[: verbs[-1].start()]
    if _DESCRIBES.search(subject):
        return None
    change = _VERBS[verb]
    gap = before[verbs[-1].end() :].replace("`", " ").replace(":", " ").lower()
    between = re.sub(r"(?<=module|script),|(?<=file),", "", gap).split()  # "a new module, `iso.py`"
    plain = bool(_ENDS_THE_OBJECT.match(after) and _BY_THE_AGENT.search(subject))
    if set(between) <= _FILLER:
        listed = verb in ("added", "removed") and _INTO_A_LIST.match(after) is not None
        return _Said("fixed" if verb == "fixed" and is_test_file(path) else change, plain and not listed)
    while between and between[-1] in _FILLER:
        between.pop()
    if not between or len(between) > 12:
        return None
    place, thing = between[-1], " ".join(between[:-1])
    holds_tests = is_test_file(path) and change == "created" and re.search(r"\btests?\b", thing) is not None
    direct = holds_tests or not _OPENS_A_CLAUSE.search(thing)
    direct &= not (place == "from" and "import" in thing)
    direct &= verb != "implemented" or suffix(path) in SOURCE_SUFFIXES
    # "Changed the output to out.csv" and "generated docs from api.md" change neither file.
    if place not in _PLACES[change]:
        return None
    return _Said("fixed" if verb in ("fixed", "corrected") else "changed", plain and direct)


def _before_verb(before: str, after: str, heading: str) -> _Said | None:
    if passive := _PASSIVE.match(after):
        alone = not re.search(r"\b(?:in|of|for|from|by|to) `?$", before) and not _BY_ANOTHER.search(after)
        return _Said(_VERBS[passive[1].lower()], alone)
    if not re.search(r"\w", before) and (marked := _MARKED.match(after)):
        return _Said(_VERBS[(marked[1] or marked[2]).lower()], True)
    listing = _FILE_LIST.match(heading)
    if listing and not re.search(r"\w", before):
        change = _VERBS.get((listing[1] or listing[2]).lower())
        unchanged = re.search(r"\b(?:no change|unchanged|not |untouched)", after, re.IGNORECASE)
        if change and not unchanged:
            lists_files = "file" in heading.lower() or change == "created"
            return _Said(change, lists_files and _ENDS_THE_OBJECT.match(after) is not None)
    return None
