"""Judging a result that is merged with newer work, under the base and the criteria that it then has."""

import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from keryx.core.cost import Cost
from keryx.core.errors import Conflict
from keryx.db.journal import last_word_on
from keryx.db.transaction import Reader
from keryx.snapshots.capture import capture_base
from keryx.snapshots.records import Base, Entry, Merge
from keryx.snapshots.store import EMPTY_TREE
from keryx.snapshots.surroundings import with_outside_environments
from keryx.tasks.records import Task
from keryx.tasks.services import TaskServices
from keryx.tasks.state import Rework, TaskState
from keryx.tasks.verification import verify_request_of
from keryx.verify.amendments import carried_over, version_of_file
from keryx.verify.checks.command import CommandCheck
from keryx.verify.correction import correction
from keryx.verify.criteria import fix_criteria, project_file
from keryx.verify.findings import some
from keryx.verify.records import CheckResult, Judgement, Receipt
from keryx.verify.request import VerifyRequest
from keryx.verify.requirements import Criteria, FixedCheck

_MAX_LANDED_CHECKS = 20
_FILES_NAMED = 20


def require_wanted(reader: Reader, task: Task, verb: Literal["land", "apply"]) -> None:
    """Raise unless the task's result is verified and not rejected, or a person has accepted it."""
    accept = f"first run `keryx accept {task.id}`"
    if task.result and last_word_on(reader, task.project, task.result, task.id) == "task.rejected":
        raise Conflict(f"task {task.id} was rejected; to {verb} it anyway, {accept}")
    if not task.is_wanted and task.to_approve:
        cure = f"`keryx recheck {task.id} --approve` shows them, and has it judged with them allowed"
        raise Conflict(f"task {task.id} is {task.outcome}, since it changes tests or their settings; {cure}")
    if not task.is_wanted:
        cures = [accept] * (task.status == "finished") + ["use --force"] * (verb == "apply")
        raise Conflict(f"task {task.id} is {task.outcome}, not verified; to {verb} it anyway, {', or '.join(cures)}")


def snapshot_of_folder(services: TaskServices, state: TaskState, folder: Path) -> Base:
    snapshot = capture_base(services.snapshots, folder).changed(folder=state.base.folder)
    return with_outside_environments(snapshot, state.toolchain.path)


def on_new_base(
    services: TaskServices, state: TaskState, snapshot: Base, commit: str = "HEAD", settings: Mapping[str, Entry] = {}
) -> TaskState:
    """Return the task's state with the base and the criteria that it has on a newer snapshot.

    `settings` is a keryx.toml of the user's own, which counts beside the snapshot's. Hidden files that the snapshot
    lacks still count.
    """
    store, config, old = services.snapshots, services.config, state.criteria
    present, hidden = store.entries(snapshot.tree), store.entries(old.hidden_tree or EMPTY_TREE)
    added = {path: entry for path, entry in hidden.items() if path not in present} | dict(settings)
    whole = snapshot.changed(tree=store.edit(snapshot.tree, added))
    named = config.checks_for(state.spec.workspace) | config.checks_for(snapshot.workspace)
    also = project_file(store, snapshot)[1] if settings else None
    base, new = fix_criteria(store, whole, state.spec, old.goal, named, config.require, commit=commit, also=also)
    base = base.changed(tree=store.edit(snapshot.tree, dict.fromkeys(store.entries(new.hidden_tree or EMPTY_TREE))))
    new = new.changed(settings_tree=store.edit(EMPTY_TREE, settings) if settings else None)
    stricter = old.changed(require="proof") if old.require and new.require == "proof" else old
    return state.changed(base=base, criteria=carried_over(stricter, new))


@dataclass(frozen=True)
class MergeJudge:
    """Judges what becomes of one task's result when it is merged."""

    services: TaskServices
    task: Task
    state: TaskState
    stop: threading.Event
    add_cost: Callable[[Cost], None]
    report_progress: Callable[[str], None] | None = None

    def with_tree(self, moved: TaskState, tree: str, *, is_follow_up: bool = False) -> TaskState:
        """Put a merged tree on a new base. A person's approval of a test goes with it, if that merged cleanly.

        A follow-up to work that the base has already needs no proof of its own, since the whole was proved.
        """
        store, criteria = self.services.snapshots, moved.criteria
        own = {each.path: version_of_file(each) for each in store.changes(self.state.base.tree, self.state.tree)}
        kept = {path for path, version in self.state.criteria.approved.items() if own.get(path) == version}
        approved = {
            each.path: version_of_file(each) for each in store.changes(moved.base.tree, tree) if each.path in kept
        }
        needs_no_proof = is_follow_up and criteria.require and not criteria.hub_requires_proof
        require = "no-regression" if needs_no_proof else criteria.require
        return moved.changed(tree=tree, criteria=criteria.changed(approved=approved, require=require))

    def with_checks_of(self, moved: TaskState, landed: Sequence[Receipt]) -> TaskState:
        """Add the commands by which other tasks were landed or applied meanwhile, where they pass on the new base."""
        criteria = moved.criteria
        commands = {
            fixed.check.model_dump_json(): FixedCheck(check=fixed.check, origin="landed")
            for receipt in landed
            for fixed in receipt.criteria.checks
            if isinstance(fixed.check, CommandCheck) and not (fixed.check.network or fixed.check in criteria.all)
        }
        if not (more := list(commands.values())[:_MAX_LANDED_CHECKS]):
            return moved
        tried = moved.changed(criteria=criteria.changed(checks=(*criteria.checks, *more)))
        passing = [
            each.check for each in self.services.verifier.try_base(self._request(tried)).trials if each.passed_on_base
        ]
        return moved.changed(
            criteria=criteria.changed(checks=(*criteria.checks, *(each for each in more if each.check in passing)))
        )

    def judge(self, moved: TaskState) -> Judgement:
        return self.services.verifier.judge(self._request(moved))

    def _request(self, moved: TaskState) -> VerifyRequest:
        request = verify_request_of(self.services, self.task, moved.changed(conflict=None), self.stop, self.add_cost)
        with self.services.store.read() as reader:
            request = self.services.kinds[self.task.kind].whole_request(reader, self.task, request)
        return replace(request.without_report(), in_place=False, report_progress=self.report_progress)

    def is_good(self, judgement: Judgement) -> bool:
        """Whether a merged tree is verified, or no worse than the result that a person accepted."""
        if judgement.verdict == "verified" or self.task.acceptance is None:
            return judgement.verdict == "verified"
        accepted = {(each.kind, each.effect) for each in self.task.findings}
        has_news = any(
            (each.kind, each.effect) not in accepted for each in judgement.findings if each.effect != "notes"
        )
        return not has_news and all(_is_no_worse(each, self._before(each)) for each in judgement.checks)

    def is_the_bases_fault(self, judgement: Judgement) -> bool:
        """Whether every check that does not pass is one that the newer work breaks without this result."""
        failing = [each for each in judgement.checks if each.outcome != "passed"]
        return bool(failing) and all(_fails_by_itself(each, self._before(each)) for each in failing)

    def _before(self, check: CheckResult) -> CheckResult | None:
        return next(
            (each for each in self.task.checks if (each.label, each.hidden) == (check.label, check.hidden)), None
        )

    def rework(self, moved: TaskState, merge: Merge, place: str, judgement: Judgement | None = None) -> Rework | None:
        """Return what the agent would go on from, or None if no agent could mend it."""
        task = self.task
        if not task.has_own_agent or task.in_place or task.step or self.state.single_turn:
            return None
        lead = f"Your work is done, but {place} has moved on since. Your copy now holds both."
        if judgement is None:
            paths = some((each.path for each in merge.clashes), _FILES_NAMED)
            told = (
                f"{lead} They conflict in {paths}. Between git's markers, the first side is the newer work and the "
                "second is yours. Resolve every conflict so that both changes still do what they were for."
            )
        elif any(each.correctable and each.effect != "notes" for each in judgement.findings):
            told = (
                f"{lead} Adapt your work to the newer work, and do not undo that.\n\n{correction(judgement.findings)}"
            )
        else:
            return None
        clashing = {each.path for each in merge.clashes}
        approved = {path: each for path, each in moved.criteria.approved.items() if path not in clashing}
        criteria: Criteria = moved.criteria.changed(approved=approved)
        return Rework(base=moved.base, criteria=criteria, merge=merge, follow_up=told)


def _is_no_worse(now: CheckResult, before: CheckResult | None) -> bool:
    if now.outcome == "passed" or before is None or before.outcome == "passed":
        return now.outcome == "passed"
    if not (now.tests and before.tests):
        return (now.outcome, now.tests) == (before.outcome, before.tests)
    return now.tests.failed <= before.tests.failed and set(now.tests.broken) <= set(before.tests.broken)


def _fails_by_itself(now: CheckResult, before: CheckResult | None) -> bool:
    if now.passed_before is not False:
        return False
    if now.tests and now.tests.already_failing:
        own = {*before.tests.fixed, *before.tests.added} if before and before.tests else set()
        return now.tests.failed <= len(now.tests.already_failing) and own.isdisjoint(now.tests.already_failing)
    return before is None or before.passed_before is True
