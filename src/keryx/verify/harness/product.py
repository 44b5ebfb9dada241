"""Recognises a changed file as the product's own source or data. All others are restored from the base."""

import posixpath
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from fnmatch import fnmatchcase
from functools import cached_property

from keryx.snapshots.records import Change
from keryx.snapshots.store import SnapshotStore
from keryx.verify.harness.kinds import Kind, is_named_like_a_check, is_named_like_expected_values, kind_by_name
from keryx.verify.harness.reach import CheckReach, is_shell
from keryx.verify.syntax.edit import SourceEdit
from keryx.verify.syntax.mentions import Mentions, is_code, tokens_of
from keryx.verify.syntax.nodes import statements, text_of
from keryx.verify.syntax.source import Function, language_of

_CONTENT = re.compile(
    r"\.(md|mdx|rst|adoc|tex|html?|s?css|less|svg|png|jpe?g|gif|ico|woff2?|sql|proto|graphql|tf|po|j2|jinja2?|tmpl)$"
    r"|(^|/)([^/]*[.-]lock(\.json|\.yaml)?|go\.sum|py\.typed)$"
)
_ASSERTION = re.compile(rb"^.*(?:\bassert|\bexpect\(|AssertionError|\btesting\.TB?\b).*$", re.MULTILINE)
_ASSERTING_HELPER = re.compile(rb"(?:def|function|func|fn|const) _?(?:assert|check|expect|verify)(?![a-z])")
_RAISES = re.compile(rb"\b(?:raise|throw|exit|panic)\b")
_RETURNS = re.compile(rb"\breturn [^\s;]")
_HELPER_NAME = re.compile(r"(?i)help|util|support|assert|common|matcher")
_DEFINITION = re.compile(rb"\b(?:def|class|function|func|fn) |=>")
_PROGRAM_JUDGES = re.compile(
    rb"\bassert|\b[Ee]xit[ (]+(?!0\b|\)|main\(\))|exitCode|unittest|pytest|subprocess|child_process|os\.system"
    rb"|\b(?:raise|throw) (?!NotImplemented|SystemExit\(main)|\breturn (?:[1-9]\d?$|[01] if )|\b(?:panic|Fatalf?)\(",
    re.MULTILINE,
)
_SCRIPT_JUDGES = re.compile(
    r"\bassert|\b(?:FAIL|PASS)|not ok|\b(?:pytest|unittest|jest|vitest|mocha|bats|(?:go|cargo|npm|make) test)\b"
    r"""|\$\{?[12]\}?"? (?:!?==?|-eq|-ne) "?\$\{?[12]"""
)
_COMPARISON = re.compile(r"(?:^|[;|&!]|\bif )\s*(?:\[\[?|test|diff|cmp|grep -\w*q\w*) ", re.MULTILINE)


class Product:
    """Classifies files by their content in the base, which the agent did not write, and new ones by the result."""

    def __init__(
        self,
        store: SnapshotStore,
        tree: str,
        versions: Mapping[Change, tuple[bytes, bytes]],
        reaches: Sequence[CheckReach],
        goal: str,
        setup: Sequence[str],
        kind_of: Callable[[str], Kind | None] = kind_by_name,
    ) -> None:
        """Prepare to classify the changes in `versions`, which has their content before and after."""
        self._store, self._tree, self._versions = store, tree, versions
        self._kind_of = kind_of
        self._goal, self._setup = tokens_of(goal), tokens_of("\n".join(setup))
        self._in_checks = tokens_of("\n".join(reach.text for reach in reaches))
        self._only_inspected = all(reach.takes_no_settings for reach in reaches)
        self._run = {path for reach in reaches for path in reach.run}
        self._deciders = {path for reach in reaches for path in reach.deciders}
        self._subjects = {path for reach in reaches for path in reach.subjects} - {"."}

    def why_not(self, change: Change) -> Kind | None:
        """Return the kind of harness that the file is, or None if it belongs to the product."""
        path, (before, after) = change.path, self._versions[change]
        text = (before or after).decode(errors="replace")
        if is_shell(path, text):
            return None if self._is_exercised_script(path, text) else "script"
        if not is_code(path, before or after):
            return self._why_not_data(change)
        if self._is_a_check(path, before):
            return "script"
        return "tests" if before and not self._is_in_goal(path) and self._is_test_code(path, before, after) else None

    def _is_exercised_script(self, path: str, text: str) -> bool:
        """Whether the shell script is used by something and checks nothing itself."""
        commands = "\n".join(line for line in text.splitlines() if not re.match(r"\s*(#|\. |source )", line))
        uses_the_project = not tokens_of(commands).isdisjoint(self._file_names - {posixpath.basename(path)})
        judges = _SCRIPT_JUDGES.search(commands) or (uses_the_project and _COMPARISON.search(commands))
        if judges or is_named_like_a_check(path):
            return False
        name = posixpath.basename(path)
        is_mentioned = name in self._in_checks | self._goal | self._setup or self._users(path, name)
        return bool(is_mentioned) or re.search(r"(^|/)(bin|lib|libexec|src)/", path) is not None

    def _is_a_check(self, path: str, before: bytes) -> bool:
        """Whether a check starts this program, and it passes or fails things and is not a module of the product."""
        if path not in self._run | self._subjects:
            return False
        if path in self._run and is_named_like_a_check(path):
            return True
        judges = _PROGRAM_JUDGES.search(before) if path in self._run else re.search(rb"\bassert|PASS|FAIL", before)
        is_module = _stem(path) == "index" or self._mentions.importers_of(_stem(path)) - {path}
        return bool(judges) and not is_module and (path in self._run or not self._is_in_goal(path))

    def _is_test_code(self, path: str, before: bytes, after: bytes) -> bool:
        """Whether the file holds expected values or assertion helpers, outside the test folders."""
        assertions = _ASSERTION.findall(before)
        # A helper answers by raising. A module whose functions return values is what the tests are about.
        computes = _RETURNS.search(before) and not (_HELPER_NAME.search(path) or b"def assert" in before)
        weakened = len(_ASSERTION.findall(after)) < len(assertions)
        asserts = not computes and (weakened or _ASSERTING_HELPER.search(before))
        suspect = (
            (assertions and (asserts or is_named_like_a_check(path)))
            or (is_named_like_expected_values(path) and not _DEFINITION.search(before))
            or any(map(_only_judges, _changed_functions(path, before, after)))
        )
        if not suspect:
            return False
        is_go = path.endswith(".go")  # a package is imported by its folder, and not at all from within
        users = self._mentions.importers_of(_stem(path)) - {path}
        by_checks = any(map(self._is_harness, users)) or _stem(path) in self._in_checks or (is_go and bool(assertions))
        return by_checks and all(self._is_harness(user) or user.endswith("setup.py") for user in users)

    def _why_not_data(self, change: Change) -> Kind | None:
        path = change.path
        name, folders = posixpath.basename(path), _folders(path)
        by_name, by_folder = self._users(path, name), self._users(path, *folders[:1])
        by_checks = any(map(self._is_harness, by_name)) or name in self._in_checks
        by_product = not all(map(self._is_harness, by_name if by_checks else by_name | by_folder))
        by_checks = by_checks or any(map(self._is_harness, by_folder)) or not self._in_checks.isdisjoint(folders[:1])
        if is_named_like_expected_values(path) or (is_named_like_a_check(path) and by_checks):
            return None if by_product else "tests" if by_checks else "other"
        if by_product or self._is_in_goal(path) or self._is_examined(path) or name in self._setup:
            return None
        if self._only_inspected and name in self._in_checks:
            return None
        if by_checks:  # a new file that the checks name is the work that they examine
            return None if change.old is None else "tests"
        words = {name, _stem(path), *folders}
        in_new_code = any(not words.isdisjoint(tokens) for tokens in self._changed_code)
        in_old_code = not all(map(self._is_harness, self._users(path, *folders)))
        is_packaged = any(folder in self._code_folders for folder in _ancestors(path))
        is_hidden = any(part.startswith(".") for part in path.split("/"))
        return (
            None
            if _CONTENT.search(path) or (not is_hidden and (in_new_code or in_old_code or is_packaged))
            else "other"
        )

    def _is_in_goal(self, path: str) -> bool:
        is_plain = not (is_named_like_a_check(path) or is_named_like_expected_values(path))
        return is_plain and posixpath.basename(path) in self._goal

    def _is_examined(self, path: str) -> bool:
        return any(fnmatchcase(each, subject) for each in (path, *_ancestors(path)) for subject in self._subjects)

    def _is_harness(self, path: str) -> bool:
        starts_it = path in self._run and bool(_PROGRAM_JUDGES.search(self._mentions.contents.get(path, b"")))
        return self._kind_of(path) is not None or path in self._deciders or starts_it

    def _users(self, path: str, *words: str) -> set[str]:
        return self._mentions.of(*words) - {path}

    @cached_property
    def _mentions(self) -> Mentions:
        words: set[str] = set()
        for change, (before, after) in self._versions.items():
            is_data = not is_code(change.path, before or after)
            words |= {posixpath.basename(change.path), *(_folders(change.path) if is_data else [_stem(change.path)])}
        return Mentions(self._store, self._tree, words)

    @cached_property
    def _changed_code(self) -> list[set[str]]:
        code = (after for change, (_, after) in self._versions.items() if is_code(change.path, after))
        return [tokens_of(each.decode(errors="replace")) for each in code]

    @cached_property
    def _file_names(self) -> set[str]:
        return {name for path in self._store.entries(self._tree) if "." in (name := posixpath.basename(path))}

    @cached_property
    def _code_folders(self) -> set[str]:
        files = self._store.entries(self._tree)
        product = (path for path in files if is_code(path) and not path.endswith("sh") and path not in self._run)
        return {posixpath.dirname(path) for path in product if self._kind_of(path) is None}


def _changed_functions(path: str, before: bytes, after: bytes) -> Iterable[Function]:
    """Return the base's version of each function that was changed or removed."""
    if language_of(path) is None or not (_ASSERTION.search(before) or _RAISES.search(before)):
        return []
    edit = SourceEdit.of(path, before, after)
    return [*edit.removed, *(each.before for each in edit.changed if each.before)]


def _only_judges(function: Function) -> bool:
    """Whether all that it does is to pass or fail what it is given."""
    body = function.body.text or b""
    stores = re.search(rb"\b(?:self|this)\.\w+.*?[^=!<>]=[^=]|\b(?:self|this)\.\w+\.\w+\(", body)
    if _RETURNS.search(body) or b"yield" in body or stores:
        return False
    last = text_of(statements(function.body)[-1]).encode() if statements(function.body) else b""
    has_test_handle = _ASSERTION.search(function.header.encode())
    return bool(has_test_handle or _ASSERTION.search(last) or (_RAISES.search(last) and len(function.parameters) > 1))


def _stem(path: str) -> str:
    stem = posixpath.basename(path).partition(".")[0]
    return posixpath.basename(posixpath.dirname(path)) if stem == "__init__" or path.endswith(".go") else stem


def _ancestors(path: str) -> list[str]:
    """Return the folders above the path, nearest first."""
    steps = path.split("/")[:-1]
    return ["/".join(steps[:end]) for end in range(len(steps), 0, -1)]


def _folders(path: str) -> list[str]:
    return [f"{posixpath.basename(each)}/" for each in _ancestors(path)]
