"""Splits a change into the work itself and the harness, which decides whether the work passes."""

import os
import posixpath
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from keryx.core.files import matcher
from keryx.sandbox.toolchains import site_folders
from keryx.snapshots.records import Base, Change, Entry, folders_up
from keryx.snapshots.store import SnapshotStore
from keryx.verify.harness.kinds import (
    Kind,
    is_test_file,
    kind_by_name,
    restore_inline,
    shadows_a_module,
    steers_a_runner,
    top_level_module,
)
from keryx.verify.harness.manifests import is_manifest, restore_settings
from keryx.verify.harness.product import Product
from keryx.verify.harness.reach import CheckReach, module_paths
from keryx.verify.requirements import Criteria
from keryx.verify.syntax.mentions import is_code

MAX_SOURCE_BYTES = 4 << 20
_LOADS = re.compile(
    r"(?:pytest_plugins|setupFiles\w*|globalSetup|globalTeardown|testEnvironment|test(?:Runner|Sequencer)|"
    r"testResultsProcessor|runner|reporters|snapshotSerializers|preset|extends)\W{1,8}([^\]\n]*(?:\n[^\]]{0,500}\])?)"
    r"|(?:^|[\s\"'])-p[ =]?([\w.]+)"
)
# These keys mean other things outside the settings of Mocha and AVA.
_MOCHA_OR_AVA = re.compile(r"(?:^|/)(?:\.mocharc|ava\.config)\.\w+$")
_THEIR_SECTION = re.compile(r'"(?:mocha|ava)"\s*:\s*\{((?:[^{}]|\{[^{}]*\})*)')
_THEY_LOAD = re.compile(
    r"""\b(?:require|file|reporter|ui|import|loader|nodeArguments)["']?\s*[:=]((?:\s*- .*)+|\s*\[[^\]]*|[^,\n]*)"""
)


@dataclass(frozen=True)
class Surroundings:
    """Where the checks find programs and modules."""

    program_folders: frozenset[str]
    """The folders of the workspace that are on the PATH."""
    installed_modules: frozenset[str]
    tops: frozenset[str] = frozenset({""})
    """The folders that count as a project's top: where the task and its checks start, and those above."""

    @classmethod
    def of(cls, base: Base, path: str, check_folders: Iterable[str] = ()) -> "Surroundings":
        root = Path(base.workspace or "/workspace")
        inside = [entry.relative_to(root) for entry in map(Path, path.split(os.pathsep)) if entry.is_relative_to(root)]
        sites = [site for each in base.environment for site in site_folders(base.source_of(each))]
        modules = {entry.name.removesuffix(".py") for site in sites for entry in site.iterdir()}
        tops = frozenset(top for folder in (base.folder, *check_folders) for top in folders_up(folder))
        return cls(frozenset("/".join(folder.parts) for folder in inside), frozenset(modules), tops)

    def as_seen(self, path: str) -> list[tuple[str, str]]:
        """Split a path at each top that it lies under, since some names count only there."""
        starts = (f"{top}/" if top else "" for top in sorted(self.tops))
        return [(start, path.removeprefix(start)) for start in starts if path.startswith(start)]

    def kind_by_name(self, path: str) -> Kind | None:
        return next(filter(None, (kind_by_name(rest) for _, rest in self.as_seen(path))), None)


@dataclass
class Split:
    restored: dict[str, Entry | None] = field(default_factory=dict)
    """The edits that turn the result into the same work under the base's harness."""
    kinds: dict[str, Kind] = field(default_factory=dict)
    """Why each of those is harness."""
    allowed: dict[str, Entry | None] = field(default_factory=dict)
    """Changes to the harness that the task permits."""
    first_tests: set[str] = field(default_factory=set)
    """New tests that stay under the base's harness: a check names them, or the project had none."""
    tests: dict[str, tuple[bytes, bytes]] = field(default_factory=dict)
    """All changed test files and their material, before and after."""
    work: dict[str, Change] = field(default_factory=dict)
    """The changes to the product's own source and data."""
    source: dict[str, tuple[bytes, bytes]] = field(default_factory=dict)
    """The code among those, before and after."""
    without_work: dict[str, Entry | None] = field(default_factory=dict)
    """The edits that turn the result into the base's source under the result's tests."""
    kept_from_hidden: dict[str, Entry | None] = field(default_factory=dict)
    """More edits for hidden checks: what the agent may add or configure must not reach those."""

    def restored_for(self, reaches: Iterable[CheckReach]) -> dict[str, Entry | None]:
        """Return the edits to make before these checks. Unrecognised files stay if no file configures a check."""
        if all(reach.takes_no_settings for reach in reaches):
            return {path: entry for path, entry in self.restored.items() if self.kinds[path] != "other"}
        return self.restored


def split_change(
    store: SnapshotStore,
    base_tree: str,
    changes: Sequence[Change],
    criteria: Criteria,
    reaches: Sequence[CheckReach],
    base_tests: Iterable[str],
    surroundings: Surroundings,
) -> Split:
    """Sort the changes into work and harness. `base_tests` names the tests that ran on the base."""
    deleted = {change.path for change in changes if change.new is None}
    roles = _Roles(store, base_tree, reaches, base_tests, surroundings, deleted)
    versions = _versions(store, changes)
    kinds = {change: roles.kind_of(change, before) for change, (before, _) in versions.items()}
    # Whoever writes the goal has no say in checks that a policy trusts.
    goal = "" if criteria.named else re.sub(r"(?im)^.{0,12}\bcheck:.*$", "", criteria.goal)
    undecided = {change: versions[change] for change in changes if not (kinds[change] or is_manifest(change.path))}
    product = Product(store, base_tree, undecided, reaches, goal, criteria.setup, surroundings.kind_by_name)
    may_change, split = matcher(criteria.may_change), Split()
    for change, (before, after) in versions.items():
        path, restored = change.path, change.old
        kind = product.why_not(change) if change in undecided else kinds[change]
        if kind == "tests":
            split.tests[path] = (before, after)
        if kind is None or (kind == "other" and may_change(path)):
            split.work[path], split.without_work[path] = change, roles.under_new_tests(change, before, after)
            if is_code(path, before or after) and not is_manifest(path):
                split.source[path] = (before, after)
            kind, restored = roles.partly_restored(change, before, after)
        if kind is None:
            continue
        if roles.is_asked_for(change, kind):
            split.first_tests.add(path)
        elif may_change(path):
            split.allowed[path] = change.new
        else:
            split.restored[path], split.kinds[path] = restored, kind
            continue
        if kind != "tests" or change.old is None or steers_a_runner(path):
            split.kept_from_hidden[path] = restored
    if not split.source:
        _count_helpers_as_work(split, [each for each in changes if each.path in split.tests and each.old], surroundings)
    return split


def _count_helpers_as_work(split: Split, changes: Sequence[Change], surroundings: Surroundings) -> None:
    """Count helpers outside the test folders as the work, for a change that touches no other code.

    They are still restored to see that the old tests pass, but a new test that needs them is proof.
    """
    for change in changes:
        path = change.path
        within = surroundings.as_seen(path)[-1][1]
        in_a_package = (
            "/" in within and not is_test_file(path) and not re.search(r"(?i)(^|/)(\w*tests?|spec)\w?/", path)
        )
        if is_code(path) and (surroundings.kind_by_name(path) is None or (in_a_package and not steers_a_runner(path))):
            split.work[path], split.without_work[path], split.source[path] = change, change.old, split.tests.pop(path)


def _versions(store: SnapshotStore, changes: Sequence[Change]) -> dict[Change, tuple[bytes, bytes]]:
    """Return each file's content before and after. One that is missing, or too large to read, is empty."""
    entries = [(change.path, entry) for change in changes for entry in (change.old, change.new) if entry]
    blobs = store.read_many(entry.oid for path, entry in entries if not is_code(path))
    blobs |= store.read_many((entry.oid for path, entry in entries if is_code(path)), MAX_SOURCE_BYTES)

    def content(entry: Entry | None) -> bytes:
        return blobs.get(entry.oid, b"") if entry and not entry.is_link else b""

    return {change: (content(change.old), content(change.new)) for change in changes}


class _Roles:
    """Recognises the files that are harness by convention, or by the base's configuration."""

    def __init__(
        self,
        store: SnapshotStore,
        tree: str,
        reaches: Sequence[CheckReach],
        base_tests: Iterable[str],
        surroundings: Surroundings,
        deleted: set[str],
    ) -> None:
        self._store = store
        self._all_run_tests = all(reach.runs_tests for reach in reaches if reach.commands)
        self._files: Mapping[str, Entry] = store.entries(tree)
        self._deciders = {path for reach in reaches for path in reach.deciders}
        self._named = {path for reach in reaches for path in reach.named}
        self._surroundings = surroundings
        self._program_folders = surroundings.program_folders
        self._installed_modules = surroundings.installed_modules
        self._deleted = deleted
        commands = " ".join(command for reach in reaches for command in reach.commands)
        self._silenceable = any(reach.lints for reach in reaches) or "cov" in commands
        names = list(base_tests)
        self._base_has_tests = bool(names) or any(map(is_test_file, self._files))
        # A doctest's file is source, although its id starts with that file too.
        places = [re.split(r"::| > ", name, maxsplit=1) for name in names]
        doctest = re.compile(r"[\w]+(\.\w+)+|(?!test)\w+")
        self._doctests = "doctest" in commands or any(doctest.fullmatch(place[-1]) for place in places)
        self._test_homes = {
            place[0]
            for place in places
            if len(place) == 2 and not (place[0].endswith(".py") and doctest.fullmatch(place[1]))
        }
        self._loaded = self._loaded_by_configuration()

    def kind_of(self, change: Change, before: bytes) -> Kind | None:
        path = change.path
        if (kind := self._surroundings.kind_by_name(path)) and not self._only_named_like_a_test(path, before):
            return kind
        if path in self._test_homes:
            return "tests"
        if path in self._loaded:
            return "configuration"
        if posixpath.dirname(path) in self._program_folders and change.old is None:
            return "startup"
        if path in self._deciders:
            return "script"
        is_impostor = change.old is None and any(
            shadows_a_module(rest) or self._takes_an_existing_name(top, rest)
            for top, rest in self._surroundings.as_seen(path)
        )
        return "startup" if is_impostor else None

    def is_asked_for(self, change: Change, kind: Kind) -> bool:
        """Whether this is a new test that a check names, or one of a project's first tests or their settings."""
        if change.old is not None or change.path in self._deciders:
            return False
        if kind == "tests":
            return not self._base_has_tests or (change.path in self._named and is_test_file(change.path))
        return kind == "configuration" and not self._base_has_tests and self._all_run_tests

    def _only_named_like_a_test(self, path: str, before: bytes) -> bool:
        """Whether this is a module like `app/test_mode.py`, outside the test folders and with no test in it."""
        folder, name = posixpath.split(path)
        plain = (
            bool(before) and name.endswith(".py") and not re.search(rb"(?i)test\w*[(:]|assert|fixture|raise", before)
        )
        return (
            plain
            and is_test_file(name)
            and not self._surroundings.kind_by_name(f"{folder or '.'}/x")
            and path not in self._named
        )

    def partly_restored(self, change: Change, before: bytes, after: bytes) -> tuple[Kind | None, Entry | None]:
        """Return the kind of harness that a file of the product also holds, and the file with that restored."""
        kind: Kind = "configuration"
        restored = restore_settings(change.path, before, after)
        if restored is not None and (change.new is None or change.new.is_link or not after):
            return kind, change.old
        if change.new is None or change.new.is_link or not after:
            return None, None
        if restored is None:
            kind = "tests" if change.path.endswith(".rs") or not self._silenceable else "configuration"
            restored = restore_inline(
                change.path, before, after, doctests=self._doctests, suppressions=self._silenceable
            )
        if restored == after:
            return None, None
        return kind, Entry(change.new.mode, self._store.write(restored)) if restored else change.old

    def under_new_tests(self, change: Change, before: bytes, after: bytes) -> Entry | None:
        """Return the base's version of a file of the product, with the result's settings and inline tests."""
        if change.old is None or not (before and after):
            return change.old
        old = restore_settings(change.path, after, before)
        if old is None:
            old = restore_inline(change.path, after, before, doctests=self._doctests, suppressions=False)
        return change.old if old in (before, after) else Entry(change.old.mode, self._store.write(old))

    def _takes_an_existing_name(self, top: str, path: str) -> bool:
        """Whether a new module has the name of an existing one, so that tests and users may import different code."""
        if (name := top_level_module(path)) is None or path.endswith("__main__.py"):
            return False
        places = [f"{top}{root}{name}{end}" for root in ("", "src/", "lib/") for end in (".py", "/__init__.py")]
        own = [place for place in places if place in self._files]
        return not self._deleted.issuperset(own) if own else name in self._installed_modules

    def _loaded_by_configuration(self) -> set[str]:
        """Return the plugins and setup files that the test runner's configuration names."""
        manifests = ("pyproject.toml", "setup.cfg", "package.json", "conftest.py")
        endings = (*manifests, ".ini")
        sources = [path for path in self._files if path.endswith(endings) or "config" in path or "mocharc" in path]
        sources = [path for path in sources if self._surroundings.as_seen(path)[-1][1].count("/") <= 2]
        sources = [path for path in sources if path.endswith(manifests) or kind_by_name(path) == "configuration"]
        texts = self._store.read_many(self._files[path].oid for path in sources)
        loaded = set()
        for path in sources:
            text = texts.get(self._files[path].oid, b"").decode(errors="replace")
            settings = text if _MOCHA_OR_AVA.search(path) else "\n".join(_THEIR_SECTION.findall(text))
            for listed, plugin in _LOADS.findall(text) + [(each, "") for each in _THEY_LOAD.findall(settings)]:
                for word in re.findall(r"[\w./-]+", listed.replace("<rootDir>/", "") + " " + plugin):
                    for folder in {"", posixpath.dirname(path)}:
                        loaded |= {posixpath.normpath(posixpath.join(folder, each)) for each in module_paths(word)}
        return loaded
