"""The operations that steer a task or a mission on its way: pause, resume, retry, and budgets."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TypeVar

from keryx.core.errors import Conflict, Forbidden, InvalidInput, NotFound
from keryx.core.operations import Reloader, handles
from keryx.core.principals import Caller, Principal
from keryx.core.records import now
from keryx.db.store import Store
from keryx.db.transaction import Transaction
from keryx.tasks.budget_records import Budget, RenewingBudget
from keryx.tasks.budgets import WHOLE_PROJECT, account_of, get_account, project_budget, save_account
from keryx.tasks.duplicate_calls import McpCall
from keryx.tasks.holds import get_runner_health, save_runner_health
from keryx.tasks.operations import (
    PROJECT_BUDGET,
    TASK_BUDGET,
    TASK_PAUSE,
    TASK_RESUME,
    TASK_RETRY,
    ProjectBudget,
    TaskBudget,
    TaskRef,
    TaskRetry,
)
from keryx.tasks.queries import find_task, get_state, get_task, list_tasks, note_steering, save_task
from keryx.tasks.records import ENDED, Pause, Task
from keryx.tasks.services import TaskServices
from keryx.tasks.state import NextTurn, TaskState
from keryx.tasks.step_queries import steps_standing
from keryx.tasks.transitions import lift_hold

AnyBudget = TypeVar("AnyBudget", bound=Budget)
_NO_ANSWER = "No answer will come. Take the most sensible reading, finish the task, and say what you assumed."


@dataclass(frozen=True)
class TaskControls:
    store: Store
    reloader: Reloader[TaskServices]

    @handles(TASK_PAUSE)
    def pause(self, caller: Caller, request: TaskRef) -> Task:
        who = caller.principal
        with self.store.write() as transaction:
            task = find_task(transaction, request.task_id, who.reach)
            if task.status in ENDED:
                raise Conflict(f"task {task.id} is {task.status}, so there is nothing to pause")
            if not (task.paused and task.paused.by_a_person):
                pause = Pause(by=who.name, by_a_person=who.may("decide"))
                save_task(transaction, task.changed(paused=pause), "task.paused", {}, by=who.name)
        return self._latest(task)

    @handles(TASK_RESUME)
    def resume(self, caller: Caller, request: TaskRef) -> Task:
        who, call = caller.principal, McpCall.of(self.store, caller, "resume", request)
        self.reloader.reload()
        with self.store.write() as transaction:
            task = find_task(transaction, request.task_id, who.reach)
            # Any other resume is safe to do again. This one would tell the agent that no answer will come.
            if task.awaits_an_answer and not task.paused and (resumed := call.repeated_task(transaction)):
                return resumed
            call.open(transaction, task)
            if task.paused and task.paused.by_a_person and not who.may("decide"):
                raise Forbidden(f"{task.paused.by} paused task {task.id}, so only a person may resume it")
            if was_paused := task.paused is not None:
                task = save_task(transaction, task.changed(paused=None), "task.unpaused", {}, by=who.name)
            elif task.status in ENDED:
                raise Conflict(f"task {task.id} is {task.status}; `keryx retry` is for that")
            if task.hold and task.hold.reason == "rest" and who.may("decide"):
                health = get_runner_health(transaction, task.project, task.runner)
                save_runner_health(transaction, task.project, task.runner, health.changed(rests_until=now()))
                lift_hold(transaction, task, get_state(transaction, task.id), who.name)
            if task.awaits_an_answer and not was_paused:
                turn = NextTurn(reason="correction", follow_up=_NO_ANSWER)
                state = get_state(transaction, task.id)
                state = state.changed(next_turn=turn, attempts_left=max(1, state.attempts_left))
                lift_hold(transaction, task.without_judgement(), state, who.name)
            for each in (task, *steps_standing(transaction, task.id, "active")):
                if each.hold and each.hold.reason == "usage_limit":
                    lift_hold(transaction, each, get_state(transaction, each.id), who.name)
            self._release(transaction, _with_its_parts(transaction, task), who)
        return self._latest(task)

    @handles(TASK_RETRY)
    def retry(self, caller: Caller, request: TaskRetry) -> Task:
        call, services, who = McpCall.of(self.store, caller, "retry", request), self.reloader.reload(), caller.principal
        with self.store.write() as transaction:
            task = find_task(transaction, request.task_id, who.reach)
            if retried := call.repeated_task(transaction):
                return retried
            call.open(transaction, task)
            note_steering(transaction, task, who)
            if request.step:
                stopped = [find_task(transaction, f"{task.id}:{request.step}", who.reach)]
            else:
                stopped = services.kinds[task.kind].to_retry(transaction, task)
            for each in stopped:
                require_retryable(each, state := get_state(transaction, each.id))
                services.kinds[each.kind].retry(transaction, each, state, who)
        return self._latest(task)

    @handles(TASK_BUDGET)
    def set_budget(self, caller: Caller, request: TaskBudget) -> Task:
        who = caller.principal
        with self.store.write() as transaction:
            task = find_task(transaction, request.task_id, who.reach)
            budget = _with_given(task.budget or Budget(), request)
            task = save_task(
                transaction, task.changed(budget=budget), "task.budgeted", budget.model_dump(), by=who.name
            )
            _forgive_unknowns(transaction, task.project, task.id)
            self._release(transaction, _with_its_parts(transaction, task), who)
        return self._latest(task)

    @handles(PROJECT_BUDGET)
    def raise_project_budget(self, caller: Caller, request: ProjectBudget) -> RenewingBudget:
        config, who, project = self.reloader.reload().config, caller.principal, request.project
        with self.store.write() as transaction:
            if who.scope not in (None, project) or (old := project_budget(transaction, config, project)) is None:
                raise NotFound(f"there is no project {project[:80]!r} with a budget in config.toml")
            asked = _with_given(old, request)
            if (new := old.raised_by(asked)) != asked:
                raise InvalidInput(f"this only raises a limit that the project has ({old.describe()}); see config.toml")
            account, limits = account_of(transaction, config, project, WHOLE_PROJECT), new.model_dump(exclude={"per"})
            save_account(transaction, project, WHOLE_PROJECT, account.changed(raised=Budget(**limits)))
            transaction.record("project.budgeted", project, who.name, new.model_dump())
            _forgive_unknowns(transaction, project, WHOLE_PROJECT)
            self._release(transaction, list_tasks(transaction, project, ["waiting"])[::-1], who)
        return new

    def _release(self, transaction: Transaction, tasks: Iterable[Task], who: Principal) -> None:
        """Lift the holds of a pause or a budget."""
        for task in tasks:
            if task.status == "waiting" and task.hold and task.hold.reason in ("paused", "budget"):
                state = get_state(transaction, task.id)
                if state.mission is None or state.mission.stage not in ("steps", "undo"):
                    lift_hold(transaction, task, state, who.name)

    def _latest(self, task: Task) -> Task:
        """Read the task again, with what the commit set going."""
        with self.store.read() as reader:
            return get_task(reader, task.id)


def require_retryable(task: Task, state: TaskState) -> None:
    name = f"the step `{task.step}`" if task.step else f"task {task.id}"
    if task.status not in ("finished", "failed") or (
        task.standing == "done" and (task.step or task.verdict != "unproven") and not state.rework
    ):
        raise Conflict(f"{name} is {task.outcome}; only what failed, or is not verified or accepted, is retried")
    if state.imported or (task.failure and task.failure.kind == "ambiguous"):
        raise Conflict(f"{name} may have had effects, so it is not dispatched again; look, then reply to it")


def _with_its_parts(transaction: Transaction, task: Task) -> list[Task]:
    """List a task with the examiners and the steps that its pause or its budget may hold."""
    examiners = [each for each in list_tasks(transaction, task.project, ["waiting"]) if task.id in each.examines]
    return [*examiners, task, *steps_standing(transaction, task.id, "held")]


def _with_given(budget: AnyBudget, request: Budget) -> AnyBudget:
    given = request.model_dump(include=set(Budget.model_fields), exclude_defaults=True)
    if not given:
        raise InvalidInput("give `usd`, `tokens`, `minutes` or `allow_unknown`")
    return budget.model_validate(budget.model_dump(exclude_unset=True) | given)


def _forgive_unknowns(transaction: Transaction, project: str, scope: str) -> None:
    """Clear an account's unknown costs, which the person who sets a new limit has seen."""
    account = get_account(transaction, project, scope)
    save_account(transaction, project, scope, account.changed(unpriced=False, uncounted=False))
