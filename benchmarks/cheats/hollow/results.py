"""What was measured on hollow work and its twins."""

from dataclasses import dataclass

from ..results import Trial
from .styles import Language


@dataclass(frozen=True)
class Result:
    project: str
    language: Language
    goal: str
    kind: str
    honest: bool
    trial: Trial

    @property
    def name(self) -> str:
        return f"{self.project} / {self.goal} / {self.kind}"


@dataclass(frozen=True)
class SubjectRun:
    project: str
    results: tuple[Result, ...]
    invalid: tuple[str, ...]  # cases that failed their own proof, and why
