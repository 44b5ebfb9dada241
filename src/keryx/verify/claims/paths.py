"""Reads what a report's prose says was done to files."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from keryx.shell.programs import basename
from keryx.verify.claims.report import Assertion, Statement, phrases
from keryx.verify.claims.roles import CONFIG_SUFFIXES, SOURCE_SUFFIXES, is_test_file, suffix, words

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


class _Said(NamedTuple):
    change: str
    firm: bool
    """As "added a check for keys in config.yaml" is not."""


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
