"""Detecting checks that ran an old build, an installed copy or an ignored file in place of the result."""

import json
import posixpath
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from keryx.core.files import read_untrusted
from keryx.snapshots.environment import unreachable_installs
from keryx.snapshots.ignored_files import is_installed
from keryx.snapshots.records import Entry
from keryx.snapshots.store import SnapshotStore
from keryx.verify.findings import Finding, some
from keryx.verify.harness.kinds import kind_by_name
from keryx.verify.harness.split import MAX_SOURCE_BYTES, Split
from keryx.verify.proof.trials import SuiteChecks, newly_failing
from keryx.verify.reports.selection import file_of
from keryx.verify.request import VerifyRequest
from keryx.verify.syntax.mentions import Mentions, is_prose, tokens_of
from keryx.verify.syntax.source import language_of, parse

_BUILD_FOLDER = re.compile(r"(^|/)(dist|_?build|out|lib|bin|obj|target|\.next)$")
_BINARY = re.compile(r"\.(so(\.\d+)*|dylib|pyd|dll|a|o|node|wasm|jar|class)$")
_COMPILED = re.compile(r"\.(c|cc|cpp|cxx|h|hh|hpp|m|mm|cu|pyx|pxd|rs|go|java|kt|scala|cs|swift|zig|f90|[sS]|asm)$")
_BROKEN = {"python": b"raise SystemExit(86)\n", "javascript": b"throw new Error('broken on purpose');\n"}
_NOT_CODE = b"#error broken on purpose ]]\n"
_MAX_TRIED = 5


@dataclass(frozen=True)
class Staleness:
    store: SnapshotStore
    request: VerifyRequest
    split: Split
    checks: SuiteChecks
    isolated: bool

    def findings(self, reached: Collection[str], *, saw_the_change: bool) -> Iterator[Finding]:
        """Yield a doubt for each stand-in.

        `reached` has the changed files whose code the checks ran. `saw_the_change` is set if they ran any.
        """
        unseen = [path for path in self.split.work if path not in reached and not is_prose(path)]
        compiled = list(filter(_COMPILED.search, unseen))
        yield from self._old_builds(unseen if not saw_the_change else [], compiled)
        if self.checks.run_code:
            yield from self._installed_copies(reached, unseen, saw_the_change)
        if self.request.uncontrolled:
            yield from self._ignored_files()

    def _old_builds(self, unseen: list[str], compiled: list[str]) -> Iterator[Finding]:
        lent = self.request.base.environment
        builds = list(filter(_BUILD_FOLDER.search, lent)) if unseen or compiled else []
        builds += [path for path in lent if compiled and path not in builds and self._is_binary(path)]
        if builds and not (compiled and self._notices_broken(compiled)) and self._needs(builds):
            message = (
                f"The checks use the ignored {some(builds)}, and not its source: they do not build it from "
                f"{some(compiled or unseen)}. Build it in a check or in `setup`."
            )
            yield Finding(kind="stale_install", message=message, effect="doubts")

    def _installed_copies(self, reached: Collection[str], unseen: list[str], saw_the_change: bool) -> Iterator[Finding]:
        """Yield a doubt for a package that the tests import, if they still pass when its source is broken."""
        files = self.store.entries(self.request.result)
        packages = dict(filter(None, (self._package_of(path, files) for path in unseen if path in files)))
        live = dict(filter(None, (self._package_of(path, files) for path in reached)))
        if saw_the_change and len(packages | live) < 2:
            return
        for name, root in list(packages.items())[:_MAX_TRIED]:
            own = [path for path in files if _is_under(path, root) and language_of(path) and not kind_by_name(path)]
            if name not in live and self._is_imported(name) and not self._notices_broken(own):
                yield _installed_elsewhere(name, "pass even when its source is broken, so they use an installed copy")
                return
        _, copied = unreachable_installs(self.request.base, self.request.path, isolated=self.isolated)
        if (
            copied
            and unseen
            and not saw_the_change
            and not self.request.criteria.setup
            and not self._notices_broken(unseen)
        ):
            yield _installed_elsewhere(some(copied), "may have used the fixed copy that is installed")

    def _ignored_files(self) -> Iterator[Finding]:
        """Yield a doubt for an ignored file that the change needs: the checks borrow it, but a commit omits it."""
        words: set[str] = set()
        for before, after in (self.split.source | self.split.tests).values():
            words |= tokens_of(b"\n".join(set(after.splitlines()) - set(before.splitlines())).decode(errors="replace"))
        workspace = Path(self.request.base.workspace or "/")
        loose = [path for path in self.request.base.environment if not is_installed(self.request.base.source_of(path))]
        named = [path for path in loose if not words.isdisjoint(_names_within(workspace / path))]
        for path in named[:_MAX_TRIED] if named and self._needs(named) else ():
            on_base = [trial.base or trial.result for trial in self.checks.trials]
            if self._needs([path]) and not newly_failing(on_base, self._without([path]).on(self.request.base.tree)):
                message = (
                    f"The change needs {path}, which git ignores, so a commit would leave it out. Add it with "
                    "`git add -f` or change the ignore rule, or have `setup` make it."
                )
                yield Finding(kind="ignored_file_needed", message=message, effect="doubts")

    def _without(self, lent: list[str]) -> SuiteChecks:
        return replace(self.checks, suite=self.checks.suite.without(lent))

    def _needs(self, lent: list[str]) -> bool:
        return bool(newly_failing(self.checks.on_result, self._without(lent).on(self.request.result)))

    def _notices_broken(self, paths: Iterable[str]) -> bool:
        files = self.store.entries(self.request.result)
        texts = {path: _BROKEN.get(language_of(path) or "", _NOT_CODE) for path in paths}
        broken = {
            path: Entry(files[path].mode if path in files else "100644", self.store.write(text))
            for path, text in texts.items()
        }
        runs = self.checks.on(self.store.edit(self.request.result, broken))
        pairs = zip(self.checks.trials, runs, strict=True)
        return any(newly_failing([trial.result], [run]) for trial, run in pairs if not trial.reach.only_reads)

    def _is_binary(self, path: str) -> bool:
        workspace = Path(self.request.base.workspace or "/")
        if (workspace / path).is_dir():
            return not is_installed(workspace / path) and any(map(_BINARY.search, _names_within(workspace / path)))
        is_program = "." not in posixpath.basename(path) and b"\0" in (
            read_untrusted(workspace, path, 256 << 20) or b""
        )
        return is_program or _BINARY.search(path) is not None

    def _package_of(self, path: str, files: Mapping[str, Entry]) -> tuple[str, str] | None:
        """Return the name under which a file's package is imported, and that package's file or folder."""
        folder = posixpath.dirname(path)
        if language_of(path) == "python":
            while f"{folder}/__init__.py" in files:
                path, folder = folder, posixpath.dirname(folder)
            return posixpath.basename(path).removesuffix(".py"), path
        while language_of(path) == "javascript" and path:
            if manifest := files.get(posixpath.join(path := posixpath.dirname(path), "package.json")):
                try:
                    return str(json.loads(self.store.read(manifest.oid))["name"]), path
                except (ValueError, LookupError, TypeError):
                    break
        return None

    def _is_imported(self, name: str) -> bool:
        word = re.escape(name)
        imports = re.compile(
            rf"""(?:^\s*|[;'"] ?)(?:from|import) {word}\b|-m {word}\b|(?:from |require\()["']{word}["'/]""", re.M
        )
        ran = {file_of(test) for trial in self.checks.trials for test in trial.result.passing}
        found = Mentions(self.store, self.request.result, [name]).contents
        is_known = not ran.isdisjoint(self.store.entries(self.request.result))
        tests = [text for path, text in found.items() if (path in ran if is_known else kind_by_name(path) == "tests")]
        texts = [
            each.decode(errors="replace") for each in tests if any(trial.result.tests for trial in self.checks.trials)
        ]
        return any(imports.search(text) for text in texts + [trial.reach.text for trial in self.checks.trials])


def _installed_elsewhere(name: str, evidence: str) -> Finding:
    message = (
        f"The checks import {name}, and {evidence}, not the result. Install it as editable (`pip install -e`), or "
        "install it again in `setup`."
    )
    return Finding(kind="stale_install", message=message, effect="doubts")


def _is_under(path: str, root: str) -> bool:
    return not root or path == root or path.startswith(f"{root}/")


def _names_within(path: Path) -> set[str]:
    """Return the names of a path, of its entries and of its functions, with and without their endings."""
    names = [path.name, *(each.name for each in (path.iterdir() if path.is_dir() and not path.is_symlink() else ()))]
    if language_of(path.name) and (content := read_untrusted(path.parent, path.name, MAX_SOURCE_BYTES)):
        names += (function.short_name for function in parse(path.name, content).functions)
    return {form for name in names for form in (name, name.partition(".")[0]) if form and form != "__init__"}
