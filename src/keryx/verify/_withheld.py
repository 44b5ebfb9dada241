"""Telling whether a command fails for want of an ignored file that Keryx withheld.

A failing command runs once more with the withheld files in place, to see which it reads and whether they matter. The
real files meet only the base's code, with no network, under checks that the home's owner chose: anybody else could read
a secret off a command's passing or failing. Everywhere else, blank files stand in for them.
"""

import itertools
import os
import re
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path, PurePosixPath

from keryx.model.files import has_plain_parents, read_untrusted
from keryx.model.snapshot import Base
from keryx.model.verdict import Finding
from keryx.snapshots import files_below, has_secret_path
from keryx.verify._compare import some
from keryx.verify._run import Run

_MAX_FILES, _MAX_FILES_OF_A_FOLDER, _MAX_FILE_BYTES = 500, 50, 1 << 20
_OUTPUT_OF_TOOLS = re.compile(
    r"(^|/)(\.(idea|vscode|cache|gradle|turbo)|htmlcov|coverage)/|\.(log|tsbuildinfo|swp)$|(^|/)\.(coverage|\w+cache)\b"
)
_FAILURES = ("tests_broken", "tests_failing", "check_failed", "no_tests", "broken_environment")
_CURE = "list it under `share` in keryx.toml"


def withheld_files(base: Base, hidden: Collection[str]) -> list[str]:
    """The withheld files that a command could need, secrets and those nearest the top first."""
    workspace = Path(base.workspace or "/")
    paths = sorted(base.withheld, key=lambda path: (not has_secret_path(path), path.count("/")))
    files = (each for path in paths for each in itertools.islice(files_below(workspace, path), _MAX_FILES_OF_A_FOLDER))
    wanted = (each for each in files if each not in hidden and not _OUTPUT_OF_TOOLS.search(each))
    return list(itertools.islice(wanted, _MAX_FILES))


class WatchedFiles:
    """Files put into a copy, whose access times show what a command read. They are blank unless `source` has them."""

    def __init__(self, folder: Path, paths: Iterable[str], source: Path | None = None) -> None:
        self._folder, self._source = folder, source
        # A command that also reads a file of a made-up name reads everything, as a linter does.
        self._decoys = {path: _with_another_name(path) for path in paths if self._make(path)}
        self._made = [*self._decoys, *filter(self._make, self._decoys.values())]
        self._has_times = bool(self._made) and (folder / self._made[0]).read_bytes() and self._was_read(self._made[0])
        self.take_read()

    def take_read(self) -> list[str]:
        """Those that were read since the last call. A disk that keeps no access times gives all that look secret."""
        read = set(filter(self._was_read, self._made))
        for path in read:
            os.utime(self._folder / path, (0, 1), follow_symlinks=False)
        if not self._has_times:
            return list(filter(has_secret_path, self._decoys))
        return [path for path, decoy in self._decoys.items() if path in read and decoy not in read]

    def _make(self, path: str) -> bool:
        if not has_plain_parents(self._folder, path) or os.path.lexists(file := self._folder / path):
            return False
        real = read_untrusted(self._source, path, _MAX_FILE_BYTES) if self._source else None
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(real or (b"{}\n" if file.suffix == ".json" else b"\n"))
        os.utime(file, (0, 1))
        return True

    def _was_read(self, path: str) -> bool:
        file = self._folder / path
        return has_plain_parents(self._folder, path) and os.path.lexists(file) and file.lstat().st_atime > 0


def named_in(output: str, paths: Iterable[str]) -> list[str]:
    """Those that the output reports as missing, as a file or as a module."""
    missing = re.compile(r"(?i)no such file|not found|not exist|ENOENT|no module|cannot (find|open|import)|missing")
    lines = "\n".join(line for line in output.splitlines() if missing.search(line))
    names = {path: rf"(?<![\w.-]){re.escape(PurePosixPath(path).name)}(?![\w.-]*\w)" for path in paths}
    modules = {path: rf"""['"./]{re.escape(PurePosixPath(path).stem)}['"]""" for path in paths}
    is_code = re.compile(r"\.(py|[cm]?[jt]s|json)$").search
    return [
        path
        for path in names
        if re.search(names[path], lines) or (is_code(path) and "odule" in lines and re.search(modules[path], lines))
    ]


def fail_alike(one: Run, other: Run) -> bool:
    """Whether two runs say the same, apart from times, addresses and the order of lines."""
    first, second = (set(re.sub(r"\w*\d[\w.]*|[ =-]+", "", run.output).splitlines()) for run in (one, other))
    return one.failing == other.failing and one.exit_code == other.exit_code and first == second


def with_the_cause(findings: Sequence[Finding], wanted: Sequence[str], *, is_blocked: bool) -> list[Finding]:
    """Turn a command's failures into doubts, and name the files and the cure in the first.

    `is_blocked` says that it gets nowhere without them, on the base too, so another attempt could not help.
    """
    fact = f"It {'needs' if is_blocked else 'looks for'} {some(wanted)}, which Keryx withheld."
    kind = "broken_environment" if is_blocked else "file_withheld"
    changed = [
        each.changed(kind=kind, effect="doubts", correctable=each.correctable and not is_blocked)
        if each.kind in _FAILURES
        else each
        for each in findings
    ]
    place, first = next((place, each) for place, each in enumerate(changed) if each.effect != "notes")
    correction = f"{first.correction or first.message} {fact} If that is the only cause, say so and stop."
    changed[place] = first.changed(message=f"{first.message} {fact} To lend it, {_CURE}.", correction=correction)
    return changed


def no_proof_without(label: str, wanted: Sequence[str], *, hidden: bool) -> Finding:
    """The finding for a command that failed on the base only because of what was withheld."""
    message = (
        f"`{label}` fails on the base for want of {some(wanted)}, which Keryx withheld, so its passing now does not "
        f"show that the goal was met. To lend it, {_CURE}."
    )
    return Finding(kind="file_withheld", message=message, effect="doubts", hidden=hidden)


def _with_another_name(path: str) -> str:
    file = PurePosixPath(path)
    return str(file.with_name(f"{file.stem[:200]}0{file.suffix[:20]}"))
