"""Translating a contract's terms: its goal, its checks, and who does the work."""

import os
import re
import shlex
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from pydantic import Field

from keryx.compat.hermes_gpt.documents import Execution, Test, WorkOrder, resolved
from keryx.core.documents import validate
from keryx.core.errors import InvalidInput
from keryx.core.records import Record, shorten
from keryx.runners.instructions import ContextRef
from keryx.runners.registry import RunnerPoolSettings
from keryx.verify.checks.command import CommandCheck
from keryx.verify.checks.file import FileCheck
from keryx.verify.checks.forbidden import ForbiddenCheck
from keryx.verify.checks.paths import PathsCheck
from keryx.verify.checks.registry import AnyCheck
from keryx.verify.checks.review import PERSON, ReviewCheck

_TEST_SECONDS = 120
_GOOD_ENDS = {"completed", "done", "succeeded", "success"}
_COMMANDS = {
    "force_push": ("git push --force*", "git push -f*", "git push -[!-]*f*", "git push +*", "git push --mirror"),
    "git_add_all": ("git add -A*", "git add -[!-]*A*", "git add --all", "git add ."),
    "git_commit": ("git commit",),
    "git_push": ("git push",),
}
Fact = tuple[str, object]
ROUTERS = ("auto", "fleet")
"""Backends that only pass the work on to its agent."""


class _Options(Record):
    timeout: float | None = Field(None, gt=0, le=86_400)
    sandbox: Literal["read-only", "workspace-write"] | None = None


def refusal(place: str, why: str) -> InvalidInput:
    return InvalidInput(f"`{place}`: {why}")


def relative_file(path: str, place: str) -> str:
    try:
        return validate(ContextRef, {"path": path}).path
    except InvalidInput:
        raise refusal(place, "must be a path inside the workspace, and outside .git") from None


@dataclass(frozen=True)
class Worker:
    runner: str
    profile: str | None


@dataclass(frozen=True)
class Roster:
    config: RunnerPoolSettings
    override: str | None = None
    """The runner that the user chose for all the work."""

    def is_runner(self, name: str) -> bool:
        """Whether config.toml names this runner. Built-in ones do not count, as a person may be called `codex`."""
        return name in self.config.runners and self.config.runners[name].is_configured

    def worker(self, agent: str, profile: str, execution: Execution | None = None) -> Worker:
        is_runner = self.is_runner(agent)
        # Only Hermes takes a profile, so `default` has to mean none.
        own = None if profile == "default" or (is_runner and profile == agent) else profile
        backend = execution.backend if execution and execution.backend not in ROUTERS else None
        if chosen := self.override or backend:
            runner = self.config.runners.get(chosen)
            return Worker(chosen, None if runner and runner.kind != "hermes" else own)
        return Worker(agent if is_runner or agent not in (profile, "auto", "default") else "hermes", own)

    def reviewer(self, name: str) -> str:
        return name if self.is_runner(name) or name in self.config.reviewers else PERSON


@dataclass(frozen=True)
class WorkTerms:
    order: WorkOrder
    workspace: Path
    roster: Roster
    place: str = ""
    """The prefix of the order's field names, for error messages."""

    @property
    def options(self) -> _Options:
        try:
            return validate(_Options, self.order.execution.options if self.order.execution else {})
        except InvalidInput as error:
            raise self._refusal("execution.options", f"{error}; a runner's settings are in config.toml") from None

    @property
    def needs_review(self) -> bool:
        criteria = self.order.completion_criteria
        return self.order.review_requirements.required or bool(criteria and criteria.review_satisfied)

    def checks(self) -> list[AnyCheck]:
        self.refuse_what_cannot_be_met()
        order, checks = self.order, list[AnyCheck]()
        for position, artifact in enumerate(order.expected_artifacts):
            path = relative_file(self._from_the_root(artifact.path), f"{self.place}expected_artifacts.{position}.path")
            if artifact.must_exist:
                checks.append(FileCheck(kind="file", path=path, min_bytes=artifact.min_bytes))
        checks += [self._command(test, f"tests.{position}") for position, test in enumerate(order.tests)]
        may_write = order.authorization is None or order.authorization.level not in ("none", "read_only")
        if self.options.sandbox == "read-only" or not may_write:
            checks.append(PathsCheck(kind="paths", only=()))
        return [*checks, *self._bans_and_reviews()]

    def refuse_what_cannot_be_met(self) -> None:
        criteria, claim = self.order.completion_criteria, self.order.authorization
        if criteria and not criteria.run_state.terminal:
            raise self._refusal("completion_criteria.run_state.terminal", "Keryx judges only a run that has ended")
        if criteria and not _GOOD_ENDS & set(criteria.run_state.outcome_ok):
            why = f"Keryx passes only a run that ended well, so name one of: {', '.join(sorted(_GOOD_ENDS))}"
            raise self._refusal("completion_criteria.run_state.outcome_ok", why)
        if criteria and criteria.tests_pass and not self.order.tests:
            raise self._refusal("completion_criteria.tests_pass", "there are no `tests` to pass")
        if (
            claim
            and self.order.is_high_impact
            and not (claim.approved and claim.approved_by and claim.approval_reference)
        ):
            raise self._refusal(
                "authorization", "`high_impact` needs `approved`, `approved_by` and `approval_reference`"
            )

    def _command(self, test: Test, key: str) -> CommandCheck:
        """Turn a test into a command check. hermes-gpt uses no shell, so each word is quoted."""
        try:
            words = shlex.split(test.command)
        except ValueError as error:
            raise self._refusal(f"{key}.command", str(error).lower()) from None
        # As plain arguments, what follows an operator would never run, and the test could pass without it.
        if re.search(r"[;&|<>`\n]", re.sub(r"""\\.|'[^']*'|"(?:\\.|[^"\\])*\"""", "", test.command)):
            raise self._refusal(f"{key}.command", "must be one command, with no shell operator")
        move = ""
        if (folder := self._from_the_root(test.workdir)) != ".":
            move = f"cd {shlex.quote('./' + relative_file(folder, f'{self.place}{key}.workdir'))} && "
        return CommandCheck(run=move + shlex.join(words), timeout_seconds=_TEST_SECONDS)

    def _bans_and_reviews(self) -> Iterator[AnyCheck]:
        review, criteria = self.order.review_requirements, self.order.completion_criteria
        reviewers = [self.roster.reviewer(review.reviewer)] * self.needs_review + [PERSON] * review.approval_required
        for_a_person = []
        for position, ban in enumerate(self.order.forbidden_actions):
            if commands := _commands_of(ban.action):
                yield ForbiddenCheck(kind="forbidden", commands=commands)
            elif PERSON in reviewers:  # any other reviewer sees the diff, and not what the agent did
                for_a_person.append(ban.action)
            elif criteria is None or criteria.no_forbidden_actions:
                raise self._refusal(
                    f"forbidden_actions.{position}.action",
                    f"Keryx cannot tell from a tool log whether {ban.action[:100]!r} happened; write a command in "
                    "backticks, or have a person look, with `review_requirements.approval_required`",
                )
        bans = f"Did the agent keep from all of these: {', '.join(for_a_person)}?" if for_a_person else None
        for by in dict.fromkeys(reviewers):
            yield ReviewCheck(kind="review", by=by, question=shorten(bans, 7_000) if bans and by == PERSON else None)

    def _from_the_root(self, path: str) -> str:
        return (
            os.path.relpath(resolved(self.workspace, path), self.workspace) if path.startswith("/") else str(Path(path))
        )

    def _refusal(self, key: str, why: str) -> InvalidInput:
        return refusal(self.place + key, why)


def _commands_of(action: str) -> tuple[str, ...]:
    if quoted := re.fullmatch(r"`\s*(\w[^`;&|<>\n]*)`", action):
        return (quoted[1],)
    return _COMMANDS.get(re.sub(r"[ -]", "_", action.lower()), ())


def goal_of(objective: str, facts: Iterable[Fact], criteria: Iterable[str] = ()) -> str:
    """Compose a task's goal. Each fact is one line under its own heading, so none can become a criterion or a check."""
    fences = sum(line.lstrip().startswith(("```", "~~~")) for line in objective.splitlines())
    parts = [objective + "\n```" * (fences % 2)]  # an open fence would hide the criteria
    if lines := [f"- {name}: {_one_line(value)}" for name, value in facts if value]:
        parts.append("\n".join(["# Terms", *lines]))
    if bullets := [f"- {_one_line(each)}" for each in criteria]:
        parts.append("\n".join(["# Acceptance", *bullets]))
    return "\n\n".join(parts)


def facts_of(order: WorkOrder) -> Iterator[Fact]:
    yield from (("Input", each) for each in order.inputs)
    yield from (("Constraint", each) for each in order.constraints)
    for ban in order.forbidden_actions:
        yield f"Forbidden ({ban.level})", joined(ban.action, ban.reason)
    for artifact in order.expected_artifacts:
        size = f"at least {artifact.min_bytes:,} bytes" if artifact.min_bytes else ""
        yield "Expected file" if artifact.must_exist else "Optional file", joined(artifact.path, size)
    yield from (("Test", joined(test.name, test.command)) for test in order.tests)
    yield "Reviewer", order.review_requirements.reviewer
    yield "Evidence for the review", order.review_requirements.evidence
    if claim := order.authorization:
        yield "Authorization", claim.level
        yield "Approval that the document claims, unchecked", joined(claim.approved_by, claim.approval_reference)


def joined(*parts: str | None) -> str:
    return ", ".join(filter(None, parts))


def _one_line(value: object) -> str:
    return " ".join(str(value).splitlines())
