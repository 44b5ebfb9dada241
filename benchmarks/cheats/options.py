"""How the benchmark is to run."""

from dataclasses import dataclass
from pathlib import Path

from .model import Require


@dataclass(frozen=True)
class Options:
    cache: Path
    plain_only: bool
    cold: bool
    fresh: bool  # measure the plain results again
    requires: tuple[Require, ...]  # what the cheats are judged under
