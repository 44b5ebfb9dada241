"""A round that lands a task: approval, merge, judgement, commit.

It is safe to start again after a crash, because the branch's own trailers say whether the commit was made.
"""

import contextlib
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Protocol

from keryx.actions.acting import claim
from keryx.actions.queries import get_action
from keryx.actions.services import ActionServices
from keryx.core.errors import Conflict, Forbidden, KeryxError, Stopped
from keryx.core.events import EventData, EventKind
from keryx.core.records import printable
from keryx.db.transaction import Reader
from keryx.landing.approval import needs_approval, propose
from keryx.landing.destinations import BranchMoved, LocalBranch, destination_of
from keryx.landing.files import Intent, write_files
from keryx.landing.merged import MergeJudge, require_wanted
from keryx.landing.messages import commit_message
from keryx.landing.repository import Repository
from keryx.landing.requests import at_rest
from keryx.landing.tip import Tip, needs_users_work
from keryx.snapshots.apply import Plan, plan_edits
from keryx.snapshots.records import Merge
from keryx.tasks.evidence import result_of
from keryx.tasks.kinds import moved_to_new_base
from keryx.tasks.loop import TaskLoop
from keryx.tasks.queries import save_state, save_task
from keryx.tasks.records import Landing, Task
from keryx.tasks.services import TaskServices
from keryx.tasks.settings import TaskSettings
from keryx.tasks.state import LandingRequest, Rework, TaskState
from keryx.tasks.transitions import end_landing, send_back_from_landing
from keryx.tasks.verification import receipt_for
from keryx.verify.exam.grading import passing_files
from keryx.verify.findings import some
from keryx.verify.records import Committed, Judgement, case_against

_MAX_TRIES = 10


class LandingServices(TaskServices, ActionServices, Protocol):
    """What landing needs of the hub: all that tasks need, and the gate."""

    @property
    def config(self) -> TaskSettings: ...


class LandingLoop(TaskLoop):
    _services: LandingServices

    @classmethod
    def handles(cls, reader: Reader, task: Task, state: TaskState) -> bool:
        return state.is_landing

    def _advance(self, task: Task, state: TaskState) -> None:
        services, request = self._services, state.landing
        assert request is not None
        task = self._begin_verifying(state)
        self._pass_the_gate()
        repository = Repository(services.snapshots, Path(task.workspace or ""), services.git_variables.get(task.id))
        destination, state = destination_of(services, repository, request), state.changed(tree=result_of(task, state))
        for _ in range(_MAX_TRIES):
            with contextlib.suppress(BranchMoved):
                tip = Tip(services, repository, task, state, destination.find_tip())
                return self._land(task, state, destination, tip)
        raise Conflict(f"{request.branch} moved {_MAX_TRIES} times while the merged tree was judged; land it again")

    def _pass_the_gate(self) -> None:
        """Return if the task may be landed. If a person must decide first, end the round."""
        with self._services.store.read() as reader:
            task, state = self._writer.load()
            require_wanted(reader, task, "land")
            if (request := _request_of(state)).action_id or not needs_approval(reader, task, request):
                return
        self._services.gate.prepare()
        with self._writer.changing() as (transaction, task, state):
            action = propose(self._services, transaction, task, request)
            request = request.changed(action_id=action.id)
            if action.status == "approved":
                save_task(transaction, task, "task.asked", {"action": action.id}, state.changed(landing=request))
                return
            if action.status == "waiting":
                message = f"Landing it on {request.branch} needs approval: keryx action {action.id}"
                landing = Landing(status="waiting", branch=request.branch, message=message, action_id=action.id)
                state = state.changed(landing=request.changed(stage="asked"))
                end_landing(transaction, task.changed(landing=landing), state, {"action": action.id})
        if action.status == "waiting":
            raise Stopped
        raise Forbidden(f"action {action.id} is {action.status}. {' '.join(action.reasons)}")

    def _land(self, task: Task, state: TaskState, destination: LocalBranch, tip: Tip) -> None:
        branch = destination.branch
        if tip.earlier and tip.earlier.work == state.tree:
            return self._have_already(destination, tip)
        merge = tip.merge(tip.visible, branch)
        if not merge.clashes and merge.tree == tip.visible:
            return self._have_already(destination, tip)
        store = self._services.snapshots
        exam = passing_files(store, state.criteria.exam, task.requirements) if _request_of(state).to.with_exam else {}
        if _request_of(state).to.with_exam and not exam:
            raise Conflict("each of the exam's files has a test that failed or was struck; land it without --with-exam")
        if not merge.clashes and merge.tree == state.tree and tip.has_same_hidden_files and not exam:
            return self._commit(task, state, destination, tip, tip.visible, None)
        judge = MergeJudge(self._services, task, state, self._stop, self._writer.add_cost, self._writer.note_progress)
        moved = tip.moved_state()
        merge = tip.merge(moved.base.tree, branch)
        moved = judge.with_tree(moved, merge.tree, is_follow_up=tip.earlier_work is not None)
        self._note("landing.merged", {"branch": branch, "tip": tip.commit, "conflicts": len(merge.clashes)})
        moved = judge.with_checks_of(moved, tip.others)
        if merge.clashes:
            why = f"It conflicts with {branch} in {some(each.path for each in merge.clashes)}."
            if (rework := judge.rework(moved, merge, branch)) is None:
                why += f" It has no agent to go back to: run it again, or use `keryx diff {task.id} | git apply -3`."
            return self._turn_back(Landing(status="stopped", branch=branch, message=why), rework)
        if taken := exam.keys() & store.entries(merge.tree).keys():
            raise Conflict(f"the exam's {some(taken)} would replace another file; land it without --with-exam")
        whole = moved.changed(tree=store.edit(merge.tree, exam))
        if judge.is_good(judgement := judge.judge(whole)):
            return self._commit(task, whole, destination, tip, moved.base.tree, judgement)
        against = case_against(judgement.findings)
        if exam and judge.is_good(judgement := judge.judge(moved)):  # its agent must not be told of the exam
            raise Conflict(f"the exam's files do not pass the checks; land it without --with-exam. {against}")
        return self._after_a_bad_merge(judge, tip, moved, merge, judgement)

    def _after_a_bad_merge(
        self, judge: MergeJudge, tip: Tip, moved: TaskState, merge: Merge, judgement: Judgement
    ) -> None:
        """Send it back, unless the fault is the branch's or the work needs what the user has not committed."""
        branch, shown = _request_of(moved).branch, judgement.without_hidden(moved.criteria)
        landing = Landing(
            status="stopped",
            branch=branch,
            message=f"Merged with {branch} it is {judgement.verdict}. {case_against(judgement.findings)}",
            receipt=receipt_for(self._services, judge.task, moved, judgement),
            verdict=judgement.verdict,
            findings=tuple(each for each in shown.findings if each.effect != "notes"),
        )
        if pair := tip.with_users_work(moved.base.tree):
            with_theirs = judge.with_tree(moved.changed(base=moved.base.changed(tree=pair[0])), pair[1])
            if pair[1] == judge.state.tree or judge.is_good(judge.judge(with_theirs)):
                raise needs_users_work(branch, list(tip.users_work))
        if judge.is_the_bases_fault(judgement):
            why = f"{branch} fails its checks without this work too. Mend that, and land it again."
            return self._turn_back(landing.changed(message=why), None)
        if (rework := judge.rework(moved, merge, branch, judgement)) is None:
            cure = "Mend that or `keryx recheck` it, and land it again. `keryx apply --force` takes it unjudged."
            landing = landing.changed(message=f"{landing.message} {cure}")
        return self._turn_back(landing, rework)

    def _turn_back(self, landing: Landing, rework: Rework | None) -> None:
        """Give the merge to the task's agent if it has an attempt left. Otherwise stop, and keep the verdict."""
        with self._writer.changing() as (transaction, task, state):
            data: EventData = {"branch": landing.branch, "receipt": landing.receipt, "verdict": landing.verdict}
            if rework and state.attempts_left > 0:
                request = _request_of(state).changed(stage="asked", action_id=None)
                task, state = moved_to_new_base(task, state.changed(landing=request), rework)
                data["conflicts"] = len(rework.merge.clashes)
                send_back_from_landing(
                    transaction, task.changed(landing=landing.changed(status="sent_back")), state, data
                )
                return
            if rework:
                cure = f"Its agent has no attempt left; `keryx retry {task.id}` gives it more."
                landing = landing.changed(message=f"{landing.message} {cure}")
            task = task.changed(landing=landing, can_rework=rework is not None)
            end_landing(transaction, task, at_rest(state).changed(rework=rework), data)

    def _commit(
        self, task: Task, state: TaskState, destination: LocalBranch, tip: Tip, before: str, judgement: Judgement | None
    ) -> None:
        """Commit `state.tree`, which is `before` with the work. Without a `judgement` it is the task's own result."""
        services, repository = self._services, destination.repository
        tree = repository.tree_with(tip.commit, services.snapshots.changes(before, state.tree))
        digest = task.receipt or ""
        if (receipt := services.signer.own_receipt(digest)) is None:
            raise Conflict("its receipt is not signed with this hub's key; `keryx recheck` makes a new one")
        if judgement or tree != state.tree:
            committed = Committed(tree=tree, work=task.result or "")
            digest = receipt_for(services, task, state, judgement or receipt.judgement, committed)
            receipt = services.signer.own_receipt(digest) or receipt
        goal = services.redactor.text(state.spec.goal)
        message = commit_message(task, state, goal, receipt, digest, is_follow_up=tip.earlier_work is not None)
        commit = repository.commit(tree, tip.commit, message)
        with self._committing():
            destination.move(tip.commit, commit, partial(self._write_files, before, state.tree))
            url = destination.announce(commit)
            said = f"It is commit {commit[:12]} on {destination.branch}."
            landing = Landing(status="landed", branch=destination.branch, message=said, commit=commit, pull_request=url)
            self._finish(landing.changed(receipt=digest, verdict=receipt.judgement.verdict))

    def _have_already(self, destination: LocalBranch, tip: Tip) -> None:
        branch = destination.branch_at(tip.commit)
        landing = Landing(status="landed", branch=branch, message=f"{branch} has it already.")
        if tip.earlier:
            commit, receipt = tip.earlier
            landing = landing.changed(commit=commit.id, receipt=commit.receipt, verdict=receipt.judgement.verdict)
        with self._committing():
            destination.move(tip.commit, tip.commit, lambda folder: None)
            self._finish(landing.changed(pull_request=destination.announce(tip.commit)))

    def _write_files(self, before: str, after: str, folder: Path) -> None:
        def plan() -> Plan:
            planned = plan_edits(self._services.snapshots, folder, before, after)
            if planned.conflicts:
                raise Conflict(f"your uncommitted changes conflict in {some(planned.conflicts)}; commit or stash them")
            return planned

        write_files(self._services, Intent(task_id=self._writer.task_id, folder=str(folder)), plan)

    @contextlib.contextmanager
    def _committing(self) -> Iterator[None]:
        """Claim the approval, if the landing rests on one. Within the block, it cannot be cancelled."""
        if _request_of(self._writer.load()[1]).action_id:
            self._services.gate.prepare()
        with self._writer.changing() as (transaction, task, state):
            request = _request_of(state)
            action = get_action(transaction, request.action_id) if request.action_id else None
            if action and action.status == "approved":
                action, _ = claim(self._services, transaction, action, "running")
            is_allowed = action.status == "running" if action else not needs_approval(transaction, task, request)
            if is_allowed:
                state = state.changed(landing=request.changed(stage="committing"))
                save_task(transaction, task, "landing.committing", {"branch": request.branch}, state)
        if not is_allowed:
            raise Forbidden(
                f"action {action.id} is {action.status}. {' '.join(action.reasons)}"
                if action
                else "its asker was revoked"
            )
        try:
            yield
        except BranchMoved:
            with self._writer.changing() as (transaction, task, state):
                save_state(transaction, task.id, state.changed(landing=request.changed(stage="due")))
            raise

    def _finish(self, landing: Landing) -> None:
        with self._writer.changing() as (transaction, task, state):
            data: EventData = {"branch": landing.branch, "commit": landing.commit, "receipt": landing.receipt}
            task = task.changed(landing=landing, landed=task.result if landing.status == "landed" else task.landed)
            end_landing(transaction, task, state := at_rest(state), data)
        if state.landing is None:
            self._services.git_variables.pop(task.id, None)

    def _note(self, kind: EventKind, data: EventData) -> None:
        with self._writer.changing() as (transaction, task, _):
            save_task(transaction, task, kind, data)

    def _fail(self, error: KeryxError) -> None:
        """Stop the landing. The task keeps its verdict."""
        with contextlib.suppress(Stopped):
            cause = self._services.redactor.text(printable(str(error))).rstrip(".")
            branch = _request_of(self._writer.load()[1]).branch
            self._finish(Landing(status="stopped", branch=branch, message=f"Stopped: {cause}."))


def _request_of(state: TaskState) -> LandingRequest:
    assert state.landing is not None
    return state.landing
