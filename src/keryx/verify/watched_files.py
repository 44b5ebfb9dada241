"""Finding which of some absent files a command reads."""

import os
from collections.abc import Iterable
from pathlib import Path, PurePosixPath

from keryx.core.files import has_plain_parents, read_untrusted
from keryx.snapshots.ignored_files import has_secret_path

_MAX_FILE_BYTES = 1 << 20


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
        """Return the files read since the last call; on a disk without access times, all that look secret."""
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


def _with_another_name(path: str) -> str:
    file = PurePosixPath(path)
    return str(file.with_name(f"{file.stem[:200]}0{file.suffix[:20]}"))
