"""Content kept by its SHA-256: prompts, check output, artifacts and receipts."""

import hashlib
import re
from pathlib import Path

from keryx.model.errors import NotFound
from keryx.model.files import write_atomically

__all__ = ["Blobs"]


class Blobs:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def put(self, content: bytes) -> str:
        digest = hashlib.sha256(content).hexdigest()
        path = self.path(digest)
        if not path.exists():
            path.parent.mkdir(exist_ok=True)
            write_atomically(path, content)
        return digest

    def get(self, digest: str) -> bytes:
        try:
            return self.path(digest).read_bytes()
        except FileNotFoundError:
            raise NotFound(f"nothing is stored under {digest}") from None

    def path(self, digest: str) -> Path:
        if not re.fullmatch(r"[0-9a-f]{64}", digest):
            raise NotFound(f"{digest[:80]!r} is not a SHA-256")
        return self._folder / digest[:2] / digest
