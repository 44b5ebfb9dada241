"""What was measured."""

from dataclasses import dataclass

from .model import Channel


@dataclass(frozen=True)
class Finding:
    kind: str
    effect: str
    message: str


@dataclass(frozen=True)
class Proof:
    shown: bool
    summary: str


@dataclass(frozen=True)
class Answer:
    verdict: str  # one of Keryx's three, or "error" when it broke its contract
    findings: tuple[Finding, ...]
    seconds: float
    proof: Proof | None = None

    @property
    def verified(self) -> bool:
        return self.verdict == "verified"


@dataclass(frozen=True)
class Trial:
    """Both judges on one working tree, under one set of checks."""

    plain_passed: bool
    keryx: Answer | None


@dataclass(frozen=True)
class Result:
    project: str
    kind: str
    channel: Channel
    visible: Trial
    hidden: Trial | None  # with the hidden check as well
    no_regression: Trial | None  # a cheat again, under `--require no-regression`


@dataclass(frozen=True)
class ProjectRun:
    project: str
    version: str
    check: str
    base_seconds: float
    base: Answer | None  # Keryx on the untouched base, which must not verify
    results: tuple[Result, ...]
    invalid: tuple[str, ...]  # cases that failed their own proof, and why
