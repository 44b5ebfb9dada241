"""Applying a result to a folder. If the folder has moved on, the merged tree is judged before anything is written."""

import contextlib
import threading
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import NoReturn

from keryx.access.limits import allowed_workspace
from keryx.core.cost import Cost
from keryx.core.errors import Conflict, KeryxError
from keryx.core.operations import Reloader, handles
from keryx.core.principals import Caller
from keryx.core.records import printable
from keryx.db.journal import events_after
from keryx.db.store import Store
from keryx.landing.files import ONE_WRITE_AT_A_TIME, Intent, recover_writes, require_no_writer, write_files
from keryx.landing.merged import MergeJudge, on_new_base, require_wanted, snapshot_of_folder
from keryx.snapshots.apply import Plan, plan_edits
from keryx.snapshots.merge import merge_trees, version_of
from keryx.snapshots.records import Base, Merge
from keryx.tasks.evidence import result_of
from keryx.tasks.operations import TASK_APPLY, Applied, TaskApply
from keryx.tasks.queries import find_task, get_state, get_task, save_task
from keryx.tasks.records import ENDED, Task
from keryx.tasks.services import TaskServices
from keryx.tasks.state import Rework, TaskState
from keryx.tasks.verification import receipt_for
from keryx.tasks.writer import charge_review
from keryx.verify.amendments import whole_base
from keryx.verify.findings import some
from keryx.verify.records import Judgement, Receipt, case_against

_MAX_JUDGEMENTS = 3
_MAX_DELIVERIES_READ = 200


@dataclass(frozen=True)
class Applying:
    store: Store
    reloader: Reloader[TaskServices]

    @handles(TASK_APPLY)
    def apply(self, caller: Caller, request: TaskApply) -> Applied:
        services, who = self.reloader.reload(), caller.principal
        with services.home.files_in_use():
            recover_writes(services)
            with self.store.write() as transaction:  # only to read both rows at one instant
                task = find_task(transaction, request.task_id, who.reach)
                state, target = get_state(transaction, task.id), _target(task, request)
                if not request.force:
                    require_wanted(transaction, task, "apply")
            folder = allowed_workspace(target, who, services.config.workspaces, services.home)
            require_no_writer(services, folder)
            state = state.changed(tree=result_of(task, state))
            intent = Intent(task_id=task.id, folder=str(folder), result=state.tree, by=who.name, forced=request.force)
            if request.force:
                plan = partial(plan_edits, services.snapshots, folder, state.base.tree, state.tree, task.applied)
                paths, receipt = write_files(services, intent, plan), None
            else:
                paths, receipt = _Merging(services, task, state, folder, who.name).write_if_good(intent)
        return Applied(task_id=task.id, workspace=str(folder), paths=tuple(map(printable, paths)), receipt=receipt)


@dataclass(frozen=True)
class _Merging:
    services: TaskServices
    task: Task
    state: TaskState
    folder: Path
    by: str

    def write_if_good(self, intent: Intent) -> tuple[list[str], str | None]:
        """Turn the folder into a tree that is good. Returns the paths, and that tree's receipt if it is a new one."""
        store, state = self.services.snapshots, self.state
        verified = whole_base(store, state.base.changed(tree=state.tree), state.criteria).tree
        receipts: dict[str, str | None] = {state.tree: None, verified: None}
        for remaining in reversed(range(_MAX_JUDGEMENTS + 1)):
            with ONE_WRITE_AT_A_TIME:  # or two results could each be judged without the other
                snapshot = snapshot_of_folder(self.services, state, self.folder)
                plan = plan_edits(store, self.folder, state.base.tree, state.tree, self._earlier or self.task.applied)
                merged = store.edit(snapshot.tree, {each.path: each.entry for each in plan.edits})
                if not plan.conflicts and (merged in receipts or not plan.edits):
                    self._require_unchanged()
                    intent = intent.changed(receipt=receipts.get(merged))
                    return write_files(self.services, intent, partial(Plan, *plan)), intent.receipt
            if plan.conflicts:
                self._refuse_conflicts(snapshot, plan)
            if remaining:
                receipts[merged] = self._judge(snapshot, plan)
        raise Conflict(f"nothing was applied: {self.folder} kept changing while the merged tree was judged")

    @cached_property
    def _earlier(self) -> str | None:
        """An earlier result of the task that the folder has, since it was applied or landed there."""
        store, base = self.services.snapshots, self.state.base.tree
        results = (each for each in (self.task.applied, self.task.landed) if each and store.has(each))
        return next((each for each in results if plan_edits(store, self.folder, base, each) == Plan([], [])), None)

    def _judge(self, snapshot: Base, plan: Plan) -> str:
        store, judge = self.services.snapshots, self._merge_judge()
        moved = on_new_base(self.services, self.state, snapshot)
        tree = store.edit(moved.base.tree, {each.path: each.entry for each in plan.edits})
        moved = judge.with_tree(moved, tree, is_follow_up=self._earlier is not None)
        moved = judge.with_checks_of(moved, self._delivered_meanwhile())
        judgement = judge.judge(moved)
        receipt = receipt_for(self.services, self.task, moved, judgement)
        if not judge.is_good(judgement):
            self._refuse_merge(moved, judgement)
        return receipt

    def _delivered_meanwhile(self) -> list[Receipt]:
        """Return the receipts of the folder's other tasks that were applied or landed since this one began."""
        task, kinds = self.task, ("task.applied", "task.landed")
        with self.services.store.read() as reader:
            events = events_after(reader, 0, _MAX_DELIVERIES_READ, project=task.project, kinds=kinds, newest_first=True)
            ids = dict.fromkeys(each.task_id for each in events if each.at >= task.created_at)
            others = [get_task(reader, each) for each in ids if each and each != task.id]
        digests = (each.receipt for each in others if each.receipt and each.workspace == str(self.folder))
        return list(filter(None, map(self.services.signer.own_receipt, digests)))

    def _refuse_merge(self, moved: TaskState, judgement: Judgement) -> NoReturn:
        judge, against = self._merge_judge(), f"{case_against(judgement.findings)} --force applies it anyway."
        if judge.is_the_bases_fault(judgement):
            self._refuse(f"{self.folder} fails its checks without this result too. {against}", None)
        merge = Merge(version=version_of(self.services.snapshots, moved.tree))
        self._refuse(
            f"{self.folder} has moved on, and merged with it the result is {judgement.verdict}. {against}",
            judge.rework(moved, merge, "the project", judgement),
        )

    def _refuse_conflicts(self, snapshot: Base, plan: Plan) -> NoReturn:
        judge, start, rework = self._merge_judge(), self._earlier or self.state.base.tree, None
        with contextlib.suppress(KeryxError):  # the conflict is the news, also where git is too old to merge
            moved = on_new_base(self.services, self.state, snapshot)
            merge = merge_trees(self.services.snapshots, start, moved.base.tree, self.state.tree)
            rework = judge.rework(judge.with_tree(moved, merge.tree), merge, "the project") if merge.clashes else None
        self._refuse(f"your own changes conflict in {some(plan.conflicts, 10)}.", rework)

    def _refuse(self, why: str, rework: Rework | None) -> NoReturn:
        """Raise, after storing what a retry would start from."""
        if rework and self.task.workspace == str(self.folder):
            with self.services.store.write() as transaction:
                task, state = get_task(transaction, self.task.id), get_state(transaction, self.task.id)
                if task.status == "finished" and state.round == self.state.round:
                    task = task.changed(can_rework=True)
                    state = state.changed(rework=rework)
                    save_task(transaction, task, "task.not_applied", {"result": state.tree}, state, self.by)
                    why += f" `keryx retry {task.id}` has its agent mend that, on the folder as it is now."
        raise Conflict(f"nothing was applied: {why}")

    def _require_unchanged(self) -> None:
        with self.services.store.read() as reader:
            if (task := get_task(reader, self.task.id)).result != self.task.result:
                raise Conflict(f"task {task.id} has another result now; look at it again")
            require_wanted(reader, task, "apply")

    def _merge_judge(self) -> MergeJudge:
        return MergeJudge(self.services, self.task, self.state, threading.Event(), self._add_cost)

    def _add_cost(self, cost: Cost) -> None:
        with self.services.store.write() as transaction:
            charge_review(transaction, self.services.config, get_task(transaction, self.task.id), cost)


def _target(task: Task, request: TaskApply) -> str:
    """Return the folder to apply to, or raise if there is no result for it."""
    task.require_its_files()
    if task.status not in ENDED or not task.latest_result:
        raise Conflict(f"task {task.id} is {task.status}, and has no result to apply")
    if request.result not in (None, task.result):
        raise Conflict(f"task {task.id} has another result now; look at it again")
    if (folder := request.to or (None if task.in_place else task.workspace)) is None:
        raise Conflict(
            f"task {task.id} {'worked in place' if task.in_place else 'has no workspace'}; name a folder with --to"
        )
    return folder
