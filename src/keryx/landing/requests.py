"""Queueing landings: when a person asks, when a task that asked is verified, and when the gate lets one through."""

from dataclasses import dataclass
from pathlib import Path

from keryx.access.limits import allowed_workspace
from keryx.actions.queries import action_moved_by
from keryx.actions.records import REFUSED, Action
from keryx.core.errors import Conflict
from keryx.core.events import Event, EventData
from keryx.core.operations import Reloader, handles
from keryx.core.principals import Caller
from keryx.db.store import Store
from keryx.db.transaction import Reader, Transaction
from keryx.landing.approval import LAND, close_actions
from keryx.landing.destinations import destination_of
from keryx.landing.merged import require_wanted
from keryx.landing.operations import LANDING_DISMISS, TASK_LAND, Landings, TaskLand
from keryx.landing.repository import Repository
from keryx.tasks.intake import landing_request
from keryx.tasks.operations import TaskRef
from keryx.tasks.queries import find_task, get_state, get_task, save_task
from keryx.tasks.records import Landing, Task
from keryx.tasks.services import TaskServices
from keryx.tasks.state import LandingRequest, TaskState
from keryx.tasks.transitions import end_landing, queue_landing

_MAY_DECIDE_ONE = ("task.finished", "task.accepted", "task.rejected")
_MAY_END_AN_APPROVAL = (
    "task.replied", "task.retried", "task.rechecked", "task.rejected", "task.failed", "task.landed",
    "landing.queued", "landing.sent_back", "landing.stopped",
)  # fmt: skip


@dataclass(frozen=True)
class LandingCommands:
    store: Store
    reloader: Reloader[TaskServices]

    @handles(TASK_LAND)
    def land(self, caller: Caller, request: TaskLand) -> Landings:
        """Queue all of them, or none."""
        services, who = self.reloader.reload(), caller.principal
        with self.store.read() as reader:
            tasks = {task.id: task for task in (find_task(reader, each, who.reach) for each in request.task_ids)}
            for task in tasks.values():
                if not _is_on_its_way(task, get_state(reader, task.id)):
                    _require_landable(reader, task, request)
        wishes = {task.id: _request_for(services, caller, request, task) for task in tasks.values()}
        with self.store.write() as transaction:
            for task_id, wish in wishes.items():
                task, state = get_task(transaction, task_id), get_state(transaction, task_id)
                if _is_on_its_way(task, state):
                    if state.landing and state.landing.to != wish.to:
                        raise Conflict(f"task {task.id} is on its way to {state.landing.branch} already")
                    services.git_variables.setdefault(task.id, caller.git_variables)  # a restart has lost them
                    continue
                _require_landable(transaction, task, request)
                services.git_variables[task.id] = caller.git_variables
                _queue(transaction, task, state, wish.changed(result=task.result), who.name)
            return Landings(tasks=tuple(get_task(transaction, each) for each in tasks))

    @handles(LANDING_DISMISS)
    def dismiss(self, caller: Caller, request: TaskRef) -> Task:
        with self.store.write() as transaction:
            task = find_task(transaction, request.task_id, caller.principal.reach)
            if task.landing is None or task.landing.status != "stopped":
                raise Conflict(f"task {task.id} has no landing that has stopped")
            if not task.has_stopped_landing:
                return task
            data: EventData = {"branch": task.landing.branch}
            return save_task(
                transaction, task.with_landing_dismissed(), "landing.dismissed", data, by=caller.principal.name
            )


def _is_on_its_way(task: Task, state: TaskState) -> bool:
    return state.landing is not None and task.is_under_way


def _require_landable(reader: Reader, task: Task, request: TaskLand) -> None:
    task.require_its_files()
    if task.step:
        raise Conflict(f"task {task.id} is a step; land its mission, {task.mission_id}")
    if task.status != "finished":
        cure = f"; wait with `keryx watch {task.id}`" * task.is_under_way
        raise Conflict(f"task {task.id} is {task.status}, and has no result to land{cure}")
    if request.results.get(task.id, task.result) != task.result:
        raise Conflict(f"task {task.id} has another result now; look at it again")
    require_wanted(reader, task, "land")
    if request.with_exam and not any(each.evidence == "test" for each in task.requirements):
        raise Conflict(f"task {task.id} has no exam that passed")
    if task.workspace is None or not task.files_changed:
        raise Conflict(
            f"task {task.id} {'changed no file' if task.workspace else 'has no workspace'}, so there is nothing to land"
        )


def _request_for(services: TaskServices, caller: Caller, request: TaskLand, task: Task) -> LandingRequest:
    """Fill in the destination, and raise if nothing could be landed there."""
    folder = allowed_workspace(task.workspace or "", caller.principal, services.config.workspaces, services.home)
    repository = Repository(services.snapshots, Path(folder), caller.git_variables)
    usual = (
        task.branch if task.branch and repository.tip_of(task.branch) else repository.word("branch", "--show-current")
    )
    wish = landing_request(task.id, request, usual or None, caller.principal)
    destination_of(services, repository, wish).check()
    return wish


def _queue(
    transaction: Transaction, task: Task, state: TaskState, request: LandingRequest, by: str | None = None
) -> None:
    landing = Landing(status="queued", branch=request.branch, message=f"It is to be merged with {request.branch}.")
    state = state.changed(landing=request.changed(stage="due"), rework=None)
    queue_landing(transaction, task.changed(landing=landing, can_rework=False), state, by)


def at_rest(state: TaskState) -> TaskState:
    """Return the state after a landing. A request for one result is dropped; a task's own stays for later ones."""
    request = state.landing
    stands = request is not None and request.result is None
    return state.changed(landing=request.changed(stage="asked", action_id=None) if request and stands else None)


def follow_landing_event(transaction: Transaction, event: Event) -> None:
    if event.task_id is None:
        return
    if event.action_id:
        if event.data.get("action") == LAND.name and (action := action_moved_by(transaction, event)):
            _follow_action(transaction, get_task(transaction, event.task_id), action)
        return
    if event.kind in _MAY_DECIDE_ONE and (state := get_state(transaction, event.task_id)).landing and not state.step:
        _follow_verdict(transaction, get_task(transaction, event.task_id), state, state.landing)
    if event.kind in _MAY_END_AN_APPROVAL:
        task, request = get_task(transaction, event.task_id), get_state(transaction, event.task_id).landing
        is_live = task.is_wanted and task.landing is not None and task.landing.status in ("waiting", "queued")
        close_actions(transaction, task, keep=request.action_id if request and is_live else None)


def _follow_verdict(transaction: Transaction, task: Task, state: TaskState, request: LandingRequest) -> None:
    if task.status != "finished" or task.awaits_acceptance or (task.landing and task.landing.status != "sent_back"):
        return
    if task.verdict == "verified" and task.is_wanted and task.files_changed:
        _queue(transaction, task, state, request.changed(action_id=None))
    elif request.result or task.landing:
        of_verified = "changes nothing" if task.is_wanted else "was rejected"
        outcome = of_verified if task.verdict == "verified" else f"is {task.verdict}"
        message = f"After its agent's work on the newer {request.branch}, it {outcome}."
        landing = Landing(status="stopped", branch=request.branch, message=message)
        end_landing(transaction, task.changed(landing=landing), at_rest(state), {"branch": request.branch})


def _follow_action(transaction: Transaction, task: Task, action: Action) -> None:
    state, landing = get_state(transaction, task.id), task.landing
    if not (state.landing and landing and landing.status == "waiting" and landing.action_id == action.id):
        return
    if action.status == "approved":
        _queue(transaction, task, state, state.landing)
    elif action.status in REFUSED:
        stopped = landing.changed(
            status="stopped", message=" ".join(action.reasons), dismissed=action.status == "rejected"
        )
        end_landing(transaction, task.changed(landing=stopped), at_rest(state), {"branch": landing.branch})
