"""Content stored by its SHA-256, and the files that hubs on one database share."""

import hashlib
import os
import re
from pathlib import Path
from typing import Protocol

from keryx.core.errors import NotFound
from keryx.core.files import write_atomically


class SharedFiles(Protocol):
    def put(self, name: str, file: Path, *, replace: bool = False) -> None: ...

    def add(self, folder: str, file: Path) -> str:
        """Store a file under a new name, which sorts after all that were in `folder` before."""

    def get(self, name: str, to: Path) -> bool:
        """Whether it is there. `to` appears whole or not at all."""

    def names(self, folder: str, after: str = "") -> list[str]:
        """List a folder's names in order."""


class Blobs:
    def __init__(self, folder: Path, shared: SharedFiles | None = None) -> None:
        """With shared files, the folder is only a cache."""
        self._folder, self._shared = folder, shared

    def put(self, content: bytes) -> str:
        digest = hashlib.sha256(content).hexdigest()
        path = self._folder / digest[:2] / digest
        try:
            os.utime(path)  # retention goes by it
        except FileNotFoundError:
            path.parent.mkdir(exist_ok=True)
            write_atomically(path, content)
        if self._shared:
            self._shared.put(f"blobs/{digest[:2]}/{digest}", path)
        return digest

    def get(self, digest: str) -> bytes:
        try:
            return self.path(digest).read_bytes()
        except FileNotFoundError:
            raise NotFound(f"nothing is stored under {digest}") from None

    def path(self, digest: str) -> Path:
        if not re.fullmatch(r"[0-9a-f]{64}", digest):
            raise NotFound(f"{digest[:80]!r} is not a SHA-256")
        path = self._folder / digest[:2] / digest
        if self._shared and not path.exists():
            self._shared.get(f"blobs/{digest[:2]}/{digest}", path)
        return path
