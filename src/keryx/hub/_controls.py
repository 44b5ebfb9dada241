"""The operations that steer a task or a mission on its way: pause, resume, retry, replan, and budgets."""

from collections.abc import Iterable
from dataclasses import dataclass

from keryx.hub import _intake, missions
from keryx.hub._admission import requeue
from keryx.hub._budgets import WHOLE_PROJECT, account_of, project_budget
from keryx.hub._kit import Kit, Kits
from keryx.hub._queue import Queue
from keryx.hub._repeats import Call
from keryx.hub._setbacks import carried_on
from keryx.model.budget import Budget, RenewingBudget
from keryx.model.errors import Conflict, Forbidden, InvalidInput, NotFound
from keryx.model.failure import Pause
from keryx.model.principal import GRANTS, Caller, Principal
from keryx.model.record import now
from keryx.model.task import ENDED, Task
from keryx.model.work import NextTurn
from keryx.operations import mission_shapes, shapes
from keryx.store import Store, Transaction
from keryx.store._accounts import get_account, get_runner_health, save_account, save_runner_health
from keryx.store._actions import list_actions
from keryx.store._contributors import note_steering
from keryx.store._steps import steps_standing
from keryx.store._tasks import find_task, get_state, get_task, list_tasks, save_task
from keryx.verify import correction

_NO_ANSWER = "No answer will come. Take the most sensible reading, finish the task, and say what you assumed."


@dataclass(frozen=True)
class Controls:
    store: Store
    kits: Kits
    queue: Queue

    def pause(self, caller: Caller, request: shapes.TaskRef) -> Task:
        who = caller.principal
        with self.store.write() as transaction:
            task = find_task(transaction, request.task_id, who.reach)
            if task.status in ENDED:
                raise Conflict(f"task {task.id} is {task.status}, so there is nothing to pause")
            if not (task.paused and task.paused.by_a_person):
                pause = Pause(by=who.name, by_a_person=_is_person(who))
                save_task(transaction, task.changed(paused=pause), "task.paused", {}, by=who.name)
        return self._latest(task)

    def resume(self, caller: Caller, request: shapes.TaskRef) -> Task:
        who, call = caller.principal, Call.of(self.store, caller, "resume", request)
        self.kits.reload()
        with self.store.write() as transaction:
            task = find_task(transaction, request.task_id, who.reach)
            # Any other resume is safe to do again. This one would tell the agent that no answer will come.
            if task.awaits_an_answer and not task.paused and (resumed := call.repeated_task(transaction)):
                return resumed
            call.open(transaction, task)
            if task.paused and task.paused.by_a_person and not _is_person(who):
                raise Forbidden(f"{task.paused.by} paused task {task.id}, so only a person may resume it")
            if was_paused := task.paused is not None:
                task = save_task(transaction, task.changed(paused=None), "task.unpaused", {}, by=who.name)
            elif task.status in ENDED:
                raise Conflict(f"task {task.id} is {task.status}; `keryx retry` is for that")
            if task.hold and task.hold.reason == "rest" and _is_person(who):
                health = get_runner_health(transaction, task.project, task.runner)
                save_runner_health(transaction, task.project, task.runner, health.changed(rests_until=now()))
                requeue(
                    transaction, self.queue, task, get_state(transaction, task.id), "task.released", {}, by=who.name
                )
            if task.awaits_an_answer and not was_paused:
                turn = NextTurn(reason="correction", follow_up=_NO_ANSWER)
                work = get_state(transaction, task.id)
                work = work.changed(next_turn=turn, attempts_left=max(1, work.attempts_left))
                requeue(transaction, self.queue, task.without_judgement(), work, "task.released", {}, by=who.name)
            for each in (task, *steps_standing(transaction, task.id, "active")):
                if each.hold and each.hold.reason == "usage_limit":
                    requeue(
                        transaction, self.queue, each, get_state(transaction, each.id), "task.released", {}, by=who.name
                    )
            self._release(transaction, [task, *steps_standing(transaction, task.id, "held")], who)
        return self._latest(task)

    def retry(self, caller: Caller, request: mission_shapes.TaskRetry) -> Task:
        call, kit, who = Call.of(self.store, caller, "retry", request), self.kits.reload(), caller.principal
        with self.store.write() as transaction:
            task = find_task(transaction, request.task_id, who.reach)
            if retried := call.repeated_task(transaction):
                return retried
            call.open(transaction, task)
            note_steering(transaction, task, who)
            if request.step:
                stopped = [find_task(transaction, f"{task.id}:{request.step}", who.reach)]
            else:
                stopped = steps_standing(transaction, task.id, "stopped") or [task]
            is_implied = task.kind == "mission" and not request.step
            for each in stopped:
                if each.kind == "action" and is_implied and list_actions(transaction, None, ["failed"], each.id):
                    raise Conflict(f"the action of `{each.step}` ran and failed; to ask for it again, name that step")
                self._retry(kit, transaction, each, who)
        return self._latest(task)

    def _retry(self, kit: Kit, transaction: Transaction, task: Task, who: Principal) -> None:
        name, work = f"the step `{task.step}`" if task.step else f"task {task.id}", get_state(transaction, task.id)
        if task.status not in ("finished", "failed") or (
            task.standing == "done" and (task.step or task.verdict != "unproven")
        ):
            raise Conflict(f"{name} is {task.outcome}; only what failed, or is not verified or accepted, is retried")
        if work.imported or (task.failure and task.failure.kind == "ambiguous"):
            raise Conflict(f"{name} may have had effects, so it is not dispatched again; look, then reply to it")
        if task.kind == "mission" and task.acceptance and not task.failure:
            raise Conflict(f"{task.acceptance.by} has {task.acceptance.decision} this very result; reply to a step")
        if task.kind == "task" or work.next_turn:
            work = _intake.admit_again(kit, who, task, work)
            _intake.refuse_overlapping_writer(transaction, task)
        if work.mission and work.mission.stage != "plan":
            missions.reopen(transaction, task, work, who.name)
        elif task.step and task.kind != "task":
            missions.back_to_pending(transaction, task, work, who.name)
        else:
            if task.status == "finished":
                why = f"\n\n{task.acceptance.by} rejected the result: {task.acceptance.note}" if task.acceptance else ""
                work = work.changed(next_turn=NextTurn(reason="correction", follow_up=correction(task.findings) + why))
            elif work.next_turn and task.attempts:
                work = carried_on(transaction, task, work, "a fault")
            elif work.mission:
                work = work.changed(
                    next_turn=NextTurn(reason="correction", follow_up=f"{task.error}\nGive the plan again.")
                )
            work = work.changed(attempts_left=work.spec.max_attempts, interruptions=0, retries=0, persons_review=None)
            task = task.without_judgement().changed(error=None, report=None, replies=task.replies + 1)
            requeue(transaction, self.queue, task, work, "task.retried", {}, by=who.name)

    def replan(self, caller: Caller, request: shapes.TaskRef) -> Task:
        call, kit, who = Call.of(self.store, caller, "replan", request), self.kits.reload(), caller.principal
        with self.store.write() as transaction:
            task = find_task(transaction, request.task_id, who.reach)
            if replanned := call.repeated_task(transaction):
                return replanned
            call.open(transaction, task)
            work = get_state(transaction, task.id)
            if why := missions.why_no_replan(transaction, task, work):
                raise Conflict(f"task {task.id} cannot be replanned: {why}")
            work = _intake.admit_again(kit, who, task, work)
            note_steering(transaction, task, who)
            missions.reopen(transaction, task, work, who.name)
            work = missions.replanning(transaction, task, get_state(transaction, task.id))
            return requeue(
                transaction, self.queue, get_task(transaction, task.id), work, "mission.replanning", {}, by=who.name
            )

    def set_budget(self, caller: Caller, request: mission_shapes.TaskBudget) -> Task:
        who = caller.principal
        with self.store.write() as transaction:
            task = find_task(transaction, request.task_id, who.reach)
            budget = (task.budget or Budget()).changed(**_given(request))
            task = save_task(
                transaction, task.changed(budget=budget), "task.budgeted", budget.model_dump(), by=who.name
            )
            _forgive_unknowns(transaction, task.project, task.id)
            self._release(transaction, [task, *steps_standing(transaction, task.id, "held")], who)
        return self._latest(task)

    def raise_project_budget(self, caller: Caller, request: mission_shapes.ProjectBudget) -> RenewingBudget:
        config, who, project = self.kits.reload().config, caller.principal, request.project
        with self.store.write() as transaction:
            if who.scope not in (None, project) or (old := project_budget(transaction, config, project)) is None:
                raise NotFound(f"there is no project {project[:80]!r} with a budget in config.toml")
            asked = old.changed(**_given(request))
            if (new := old.raised_by(asked)) != asked:
                raise InvalidInput(f"this only raises a limit that the project has ({old.describe()}); see config.toml")
            account, limits = account_of(transaction, config, project, WHOLE_PROJECT), new.model_dump(exclude={"per"})
            save_account(transaction, project, WHOLE_PROJECT, account.changed(raised=Budget(**limits)))
            transaction.record("project.budgeted", project, who.name, new.model_dump())
            _forgive_unknowns(transaction, project, WHOLE_PROJECT)
            self._release(transaction, list_tasks(transaction, project, ["waiting"])[::-1], who)
        return new

    def _release(self, transaction: Transaction, tasks: Iterable[Task], who: Principal) -> None:
        """Each is looked at again as it starts, and held again if need be."""
        for task in tasks:
            if task.status == "waiting" and task.hold and task.hold.reason in ("paused", "budget"):
                work = get_state(transaction, task.id)
                if work.mission is None or work.mission.stage not in ("steps", "undo"):
                    requeue(transaction, self.queue, task, work, "task.released", {}, by=who.name)

    def _latest(self, task: Task) -> Task:
        """With what the commit set going."""
        with self.store.read() as reader:
            return get_task(reader, task.id)


def _is_person(who: Principal) -> bool:
    return "decide" in GRANTS[who.role]


def _given(request: Budget) -> dict[str, object]:
    given = request.model_dump(include=set(Budget.model_fields), exclude_defaults=True)
    if not given:
        raise InvalidInput("give `usd`, `tokens`, `minutes` or `allow_unknown`")
    return given


def _forgive_unknowns(transaction: Transaction, project: str, scope: str) -> None:
    """The person who sets a new limit has seen what is unknown so far."""
    account = get_account(transaction, project, scope)
    save_account(transaction, project, scope, account.changed(unpriced=False, uncounted=False))
