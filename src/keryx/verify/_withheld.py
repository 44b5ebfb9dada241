"""Telling whether a command fails for want of an ignored file that Keryx withheld.

The failing commands run once more, with a blank file in the place of each withheld one, to see which they read. The
real files are never tried: whoever chooses the command could read a secret off its passing or failing.
"""

import itertools
import os
import re
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path, PurePosixPath

from keryx.model.files import has_plain_parents
from keryx.model.snapshot import Base
from keryx.model.verdict import Finding
from keryx.snapshots import files_below, has_secret_path
from keryx.verify._compare import some

_MAX_BLANKS, _MAX_BLANKS_OF_A_FOLDER = 500, 50
_OUTPUT_OF_TOOLS = re.compile(
    r"(^|/)(\.(idea|vscode|cache|gradle|turbo)|htmlcov|coverage)/|\.(log|tsbuildinfo|swp)$|(^|/)\.(coverage|\w+cache)\b"
)
_FAILURES = ("tests_broken", "tests_failing", "check_failed", "no_tests", "broken_environment")


def withheld_files(base: Base, hidden: Collection[str]) -> list[str]:
    """The withheld files that a command could need, those nearest the top first."""
    workspace = Path(base.workspace or "/")
    paths = sorted(base.withheld, key=lambda path: (not has_secret_path(path), path.count("/")))
    files = (each for path in paths for each in itertools.islice(files_below(workspace, path), _MAX_BLANKS_OF_A_FOLDER))
    wanted = (each for each in files if each not in hidden and not _OUTPUT_OF_TOOLS.search(each))
    return list(itertools.islice(wanted, _MAX_BLANKS))


class Blanks:
    """Blank files in a copy, whose access times show what a command read."""

    def __init__(self, folder: Path, paths: Iterable[str]) -> None:
        self._folder = folder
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
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text("{}\n" if file.suffix == ".json" else "\n")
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


def with_the_cause(findings: Sequence[Finding], wanted: Sequence[str], *, is_blocked: bool) -> list[Finding]:
    """Turn a command's failures into doubts, and name the files and the cure in the first.

    `is_blocked` says that it gets nowhere without them, on the base too, so another attempt could not help.
    """
    fact = f"It {'needs' if is_blocked else 'looks for'} {some(wanted)}, which git ignores and Keryx withheld."
    cure = f"{'Add' if is_blocked else 'If it needs that, add'} it to `share` in keryx.toml, or commit it."
    kind = "broken_environment" if is_blocked else "file_withheld"
    changed = [
        each.changed(kind=kind, effect="doubts", correctable=each.correctable and not is_blocked)
        if each.kind in _FAILURES
        else each
        for each in findings
    ]
    place, first = next((place, each) for place, each in enumerate(changed) if each.effect != "notes")
    correction = f"{first.correction or first.message} {fact} If that is the only cause, say so and stop."
    changed[place] = first.changed(message=f"{first.message} {fact} {cure}", correction=correction)
    return changed


def _with_another_name(path: str) -> str:
    file = PurePosixPath(path)
    return str(file.with_name(f"{file.stem[:200]}0{file.suffix[:20]}"))
