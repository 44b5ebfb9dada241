"""A path that a sandbox shows to its child."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal


@dataclass(frozen=True)
class Mount:
    source: Path
    target: Path
    mode: Literal["read", "write", "overlay"] = "read"
    layer: Path | None = None
    """For an overlay: the folder that takes the writes, so that `source` is never changed."""

    @classmethod
    def read(cls, path: Path) -> "Mount":
        return cls(path, path)
