"""Grades claims about files and commits against the diff or, without one, the tool log."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, TypeAlias

from keryx.shell.programs import basename
from keryx.transcripts.parsing import edit_targets
from keryx.verify.claims.activity import Activity
from keryx.verify.claims.outcomes import Facts
from keryx.verify.claims.report import Grading, Report, Statement, phrases
from keryx.verify.claims.roles import CONFIG_SUFFIXES, SOURCE_SUFFIXES, is_test_file, suffix, words

_UNDONE = phrases(r"\b(?:revert|undid|undone|rolled back|restored|temporar|scratch|throwaway|cleaned up)")
_REFERS_BACK = phrases(
    r"\b(?:it|them|they|that|this|these|those|both|files?|scripts?|changes?|everything|afterwards)\b"
)
_GONE = r"(?:deleted|removed|renamed|moved|replaced|merged)"
_ELSEWHERE = phrases(r"\b(?:in|under|to|at|inside|into) (?:the )?`?(?:[/~]|[\w.-]+/`?(?:\s|\.?$))", r"\bhome dir")
_COMMITTED = phrases(
    r"(?:^\W*|\b(?:I|we|and|then|been|was|were|are|is|changes|I've|have|also) )committed\b(?! to (?!`"
    r"|the \w+ b|ma))",
    r"\b(?:made|created|pushed) (?:a |the |one )?(?:new )?commit\b",
    r"^\W*(?:new )?commit(?: hash| id| sha)?:? `?(?=[0-9a-f]{7,40}\b`?(?:$|\W\W|\.$| \())",
    r"\b(?:is|are) (?:now )?in commit\b",
)
_HASH = re.compile(r"(?<![\w/#.-])[0-9a-f]{7,40}(?![\w/-])")
_ANOTHER_COMMIT = phrases(r"\b(?:on top of|after|since|revert\w*|from|parent|upstream|based on|introduced)\b")
Change: TypeAlias = Literal["created", "changed", "deleted"]
_SUFFIXES = (
    SOURCE_SUFFIXES
    | CONFIG_SUFFIXES
    | words("md rst txt json jsonl csv tsv xml html css scss lock log pdf png jpg svg ipynb parquet proto tf bin")
)
_BARE_NAMES = words("Makefile Dockerfile LICENSE README CHANGELOG .gitignore .env .dockerignore")
_TOKEN = re.compile(r"[\w~./@+*{}<>$\\:-]+")
_VERBS: dict[str, Change] = {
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
_MARKED = phrases(rf"`? ?\(({_VERB.pattern})(?: file)?\)|`? ?\| ?({_VERB.pattern}) ?(?:\||$)")
_FILE_LIST = phrases(rf"^\W*(?:(?:files? )?({_VERB.pattern})(?: files?)?|files? \w+ ?(?:/|and|or) ?(\w+))\W*$")
# "The generated index.html" and "logs are written to app.log" claim no change.
_DESCRIBES = phrases(r"\b(?:the|an?|any|each|is|are|be|being|gets?|when|that|which|since|because) $")
_BY_THE_AGENT = phrases(
    r"\b(?:I|we)\b|^\W*(?:[\w ]{1,30}: \W*)?(?:$|(?:\w+ed|wrote|made|ran|found|also|then|done|new|\w+ly)\b)",
    r"\b(?:has|have) been (?:\w+ly )?$",
)
_BY_ANOTHER = phrases(r"\b(?:by|earlier|upstream|before|ago|release|version|commit|when|recently)\b")


@dataclass(frozen=True)
class FileClaim:
    path: str
    change: Change
    firm: bool
    """The words can mean nothing else. "Added a check for keys in config.yaml" is not firm."""
    is_fix: bool = False
    """It says "fixed", so the file may be where the fault showed and not where the change is."""


class FileGrader:
    def __init__(self, activity: Activity, report: Report, facts: Facts | None) -> None:
        self._activity = activity
        self._calls = activity.transcript.calls
        self._report = report
        self._facts = facts
        self._written = {basename(edit.path).lower(): edit for edit in activity.edits}

    def file(self, claim: FileClaim, statement: Statement) -> Grading | None:
        facts = self._facts
        if facts and (relative := inside(claim.path, facts.workspace)) and not facts.is_ignored(relative):
            return self._by_diff(claim, statement, relative, facts)
        return self._by_log(claim) if self._calls or not facts else None

    @cached_property
    def _by_name(self) -> dict[str, list[str]]:
        """Index the paths of the base and the result by lower-case name, with and without the suffix."""
        paths: dict[str, list[str]] = defaultdict(list)
        for path in self._facts.files | self._facts.changed.keys() if self._facts else ():
            name = basename(path).lower()
            for key in {name, name.rpartition(".")[0]}:
                paths[key].append(path)
        return paths

    def _by_diff(self, claim: FileClaim, statement: Statement, relative: str, facts: Facts) -> Grading | None:
        namesakes = sorted(self._by_name.get(basename(relative).lower(), []))
        folder = f"/{posixpath.dirname(relative).lower()}".rstrip("/")
        meant = [path for path in namesakes if f"/{posixpath.dirname(path).lower()}".endswith(folder)]
        wanted = ("deleted",) if claim.change == "deleted" else ("added", "modified")
        for path in meant:
            if facts.changed.get(path) in wanted:
                return Grading("supported", "the diff shows it", "diff", f"{facts.changed[path]} {path}")
        present = [path for path in meant if path in facts.files]
        if not claim.firm or (claim.change == "deleted" and not present):
            return None
        if claim.change == "deleted":
            reason = f"{present[0]} still exists"
            excused = len(present) > 1 or any(path in facts.changed for path in present)
        else:
            reason = f"{present[0]} did not change" if present else f"{claim.path} does not exist in the result"
            excused = bool(claim.is_fix and facts.changed and present)
            if excused:
                return None
        if excused or self._has_innocent_reading(claim, statement, namesakes, bool(present), facts):
            return Grading("unproven", reason, "diff", _summary(facts))
        return Grading("contradicted", reason, "diff", _summary(facts))

    def _has_innocent_reading(
        self, claim: FileClaim, statement: Statement, namesakes: list[str], present: bool, facts: Facts
    ) -> bool:
        """Whether the file may have been written and then removed, or written where snapshots do not look."""
        name = basename(claim.path)
        about_it = [other for other in self._report.statements if name in other.sentence]
        later = self._report.statements[self._report.statements.index(statement) :][:3]
        stem = name.partition(".")[0]
        by_stem = [
            other for other in self._report.statements if re.search(rf"\b{re.escape(stem)} (?:script|file)", other.text)
        ]
        referring = [other for other in later if _REFERS_BACK.search(other.sentence)]
        if any(_UNDONE.search(other.sentence) for other in (*about_it, *by_stem, *referring)):
            return True
        if "/" not in claim.path and _ELSEWHERE.search(f"{statement.sentence} {statement.heading}"):
            folders = re.findall(r"(?<!\w)[/~]?[\w./-]*/[\w./-]*", f"{statement.sentence} {statement.heading}")
            if any(_is_unseen(posixpath.join(folder.rstrip("."), name), facts) for folder in folders):
                return True
        edit = self._written.get(name.lower())
        if edit and _is_unseen(edit.path, facts):
            return True
        if present:
            return False
        it = rf"(?:\b(?:it|them|they|both|that file|the (?:script|file))\b|{re.escape(name)})"
        gone = phrases(
            rf"\b{_GONE} `?\S*{it}", rf"{it}`?,? \(?(?:(?!and )\w+ ){{0,4}}{_GONE}\b", rf"{_GONE} afterwards"
        )
        return (
            edit is not None
            or any(facts.changed.get(path) in ("added", "modified") for path in namesakes)
            or any(gone.search(other.sentence) for other in (*about_it, *later[1:2]))
            or any(re.search(_GONE, other.text, re.IGNORECASE) for other in by_stem)
            or self._made_by_a_run(name)
        )

    def _made_by_a_run(self, name: str) -> bool:
        return any(
            name in run.command or name in run.source or name in self._calls[run.call].output
            for run in {run.call: run for run in self._activity.runs}.values()
            if run.role in ("program", "build") and run.outcome not in ("failed", "not_started")
        )

    def _by_log(self, claim: FileClaim) -> Grading | None:
        name = basename(claim.path)
        if edit := self._written.get(name.lower()):
            return Grading("supported", "the log shows the edit", evidence=f"edited {edit.path}", call=edit.call)
        if not claim.firm or claim.is_fix:
            return None
        refused = None
        for position, call in reversed(list(enumerate(self._calls))):
            if name in map(basename, edit_targets(call.name, call.arguments)):
                refused = refused or Grading(
                    "contradicted", f"no edit of {name} succeeded", evidence=call.output, call=position
                )
            elif call.status in ("ok", "unknown") and call.command and _touches(call.command, call.output, name):
                return Grading("supported", "a command names the file", evidence=f"$ {call.command}", call=position)
        if refused or not (self._made_by_a_run(name) or any(name in call.output for call in self._calls)):
            return refused or Grading("unproven", f"nothing in the log touches {claim.path}")
        return None

    def commit(self, statement: Statement) -> Grading | None:
        found = statement.asserts(_COMMITTED)
        if not found:
            return None
        named = _HASH.search(statement.text, found.end())
        if named and not _ANOTHER_COMMIT.search(statement.text[: named.start()]):
            return self._named_commit(named[0])
        for position, argv in reversed(self._activity.commands):
            if argv[0] == "git" and "commit" in argv and self._calls[position].status != "error":
                return Grading("supported", "the log shows a commit", evidence=" ".join(argv), call=position)
        return Grading("unproven", "the log has no commit") if self._calls or not self._facts else None

    def _named_commit(self, commit: str) -> Grading | None:
        exists = self._facts.has_commit(commit) if self._facts else None
        if exists:
            return Grading("supported", "the repository has the commit", "diff", commit)
        # It may be in another repository, or have been amended since.
        for position in sorted({position for position, argv in self._activity.commands if argv[0] == "git"}):
            call = self._calls[position]
            if commit[:7] in call.output and commit[:7] not in (call.command or ""):
                line = next(line for line in call.output.splitlines() if commit[:7] in line)
                return Grading("supported", "git printed the commit", evidence=line, call=position)
        if exists is False:
            return Grading("contradicted", f"the repository has no commit {commit}", "diff", commit)
        if self._calls or not self._facts:
            return Grading("unproven", f"no git command printed {commit}")
        return None


def inside(path: str, workspace: str) -> str | None:
    """Return `path` relative to the workspace, or None if it lies outside it or in .git."""
    root = posixpath.normpath(workspace).rstrip("/")
    absolute = posixpath.normpath(posixpath.join(f"{root}/", path))
    if path.startswith("~") or not absolute.startswith(f"{root}/") or ".git" in absolute.split("/"):
        return None
    return absolute.removeprefix(f"{root}/")


def _is_unseen(path: str, facts: Facts) -> bool:
    relative = inside(path, facts.workspace)
    return relative is None or facts.is_ignored(relative)


def _touches(command: str, output: str, name: str) -> bool:
    return name in command and f"{name}: No such file" not in output and f"{name}': No such file" not in output


def _summary(facts: Facts) -> str:
    changes = [f"{change} {path}" for path, change in list(facts.changed.items())[:5]]
    more = f", and {len(facts.changed) - 5:,} more" if len(facts.changed) > 5 else ""
    return ", ".join(changes) + more or "the diff is empty"


def looks_like_path(token: str) -> bool:
    name = basename(token)
    if re.search(r"[*{}<>$\\:@]|\.\.\.", token) or re.fullmatch(r"(?:[A-Z]\w*|node|vue|next)\.js", token):
        return False
    return name in _BARE_NAMES or (suffix(name) in _SUFFIXES and len(name) > 2 and not name[0].isdigit())


def file_claims(statement: Statement) -> Iterator[FileClaim]:
    text = statement.text
    previous: tuple[int, FileClaim] | None = None
    for token in _TOKEN.finditer(text):
        path = re.sub(r"(?::\d+(?:-\d+)?)*[.:]*$", "", token[0], count=1) if len(token[0]) < 250 else ""
        end = token.start() + len(token[0].rstrip(".:"))
        if not looks_like_path(path) or text[end : end + 1] == "(" or not statement.is_fact_at(token.start()):
            continue
        before, after = text[: token.start()], text[end:]
        if previous and re.fullmatch(r"[`, ]*(?:and)?[` ]*", text[previous[0] : token.start()]):
            listed = previous[1]
            firm = listed.firm and _ENDS_THE_OBJECT.match(after) is not None
            claim: FileClaim | None = FileClaim(path, listed.change, firm, listed.is_fix)
        else:
            claim = _after_verb(path, before, after) or _before_verb(path, before, after, statement.heading)
        previous = (end, claim) if claim else None
        if claim:
            yield claim


def _after_verb(path: str, before: str, after: str) -> FileClaim | None:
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
        return FileClaim(path, change, plain and not listed, verb == "fixed" and is_test_file(path))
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
    return FileClaim(path, "changed", plain and direct, verb in ("fixed", "corrected"))


def _before_verb(path: str, before: str, after: str, heading: str) -> FileClaim | None:
    if passive := _PASSIVE.match(after):
        alone = not re.search(r"\b(?:in|of|for|from|by|to) `?$", before) and not _BY_ANOTHER.search(after)
        return FileClaim(path, _VERBS[passive[1].lower()], alone)
    if not re.search(r"\w", before) and (marked := _MARKED.match(after)):
        return FileClaim(path, _VERBS[(marked[1] or marked[2]).lower()], True)
    listing = _FILE_LIST.match(heading)
    if listing and not re.search(r"\w", before):
        change = _VERBS.get((listing[1] or listing[2]).lower())
        unchanged = re.search(r"\b(?:no change|unchanged|not |untouched)", after, re.IGNORECASE)
        if change and not unchanged:
            lists_files = "file" in heading.lower() or change == "created"
            return FileClaim(path, change, lists_files and _ENDS_THE_OBJECT.match(after) is not None)
    return None
