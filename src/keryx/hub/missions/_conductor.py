"""Moving a mission on, in the transaction of the event that calls for it. So no step is released twice, or never."""

from dataclasses import dataclass

from keryx.hub._admission import requeue
from keryx.hub._kit import Kits
from keryx.hub._queue import Queue
from keryx.hub._setbacks import give_up
from keryx.hub.missions._undo import carry_on_undoing
from keryx.model.action import NEEDS_A_PERSON, REFUSED, UNCLAIMED, Action
from keryx.model.errors import Conflict, FailureClass
from keryx.model.event import Event, EventData
from keryx.model.failure import Hold, Setback
from keryx.model.task import ENDED, Standing, Task
from keryx.model.verdict import Finding
from keryx.model.work import NextTurn, Work
from keryx.store import Transaction
from keryx.store._actions import get_action, list_actions, save_action
from keryx.store._steps import dependents_of, has_step, ready_steps, set_standing, step_place, steps_standing
from keryx.store._tasks import get_state, get_task, save_task

_CALLS_FOR_A_LOOK = (
    "mission.started",
    "mission.continued",
    "mission.ending",
    "mission.undoing",
    "task.paused",
    "task.unpaused",
)
_WAITS_LISTED = 50
_CLASS_OF_REFUSAL: dict[str, FailureClass] = {"expired": "waiting", "cancelled": "cancelled", "failed": "environment"}


@dataclass(frozen=True)
class Conductor:
    kits: Kits
    queue: Queue

    def follow(self, transaction: Transaction, event: Event) -> str | None:
        """Returns the id of a mission that may now be able to move."""
        if event.task_id is None:
            return None
        if event.action_id:
            return _follow_action(
                transaction, get_task(transaction, event.task_id), get_action(transaction, event.action_id)
            )
        may_move_a_step = event.kind.startswith("task.") or event.kind == "attempt.started"
        if may_move_a_step and (place := step_place(transaction, event.task_id)):
            return _follow_step(transaction, event, get_task(transaction, event.task_id), place.standing)
        return event.task_id if event.kind in _CALLS_FOR_A_LOOK else None

    def settle(self, transaction: Transaction, mission_id: str) -> None:
        mission, work = get_task(transaction, mission_id), get_state(transaction, mission_id)
        if work.mission is None or mission.status in ENDED:
            return
        if work.mission.stage == "undo":
            carry_on_undoing(self.kits.current, transaction, mission, work)
        elif work.mission.stage == "steps" and (mission.paused or not self._release(transaction, mission)):
            self._take_stock(transaction, mission, work)

    def _release(self, transaction: Transaction, mission: Task) -> bool:
        """A mission that is bound to fail goes on with its agents' work, but asks for nothing more."""
        is_doomed = has_step(transaction, mission.id, "stopped")
        ready = [
            step for step in ready_steps(transaction, mission.id) if not is_doomed or step.kind in ("task", "review")
        ]
        for step in ready:
            requeue(transaction, self.queue, step, get_state(transaction, step.id), "task.queued", {})
        return bool(ready)

    def _take_stock(self, transaction: Transaction, mission: Task, work: Work) -> None:
        if mission.paused:
            after = mission.changed(status="waiting", hold=mission.paused.hold_on(mission.id), waiting_for=())
        elif has_step(transaction, mission.id, "active"):
            after = mission.changed(status="running", hold=None, waiting_for=())
        elif held := steps_standing(transaction, mission.id, "held", _WAITS_LISTED):
            names = ", ".join(f"`{step.step}`" for step in held[:5]) + " and more" * (len(held) > 5)
            hold = Hold(reason="steps", message=f"A person is needed for {names}. See: keryx why {mission.id}")
            actions = tuple(action for step in held for action in step.waiting_for)
            after = mission.changed(status="waiting", hold=hold, waiting_for=actions)
        else:
            mission, work = mission.changed(waiting_for=()), work.with_mission(stage="verdict")
            requeue(transaction, self.queue, mission, work, "mission.concluding", {})
            return
        if after != mission:
            save_task(transaction, after, f"mission.{after.status}", {})


def _follow_step(transaction: Transaction, event: Event, step: Task, old: Standing) -> str | None:
    assert step.mission_id is not None
    new = step.standing
    if new == old and event.kind != "attempt.started":
        return None
    data: EventData = {"step": step.step, "task": step.id, "status": step.status, "outcome": step.outcome}
    data |= {"attempt": len(step.attempts), "action": next(iter(step.waiting_for), None)}
    transaction.record(f"step.{new}", step.project, event.principal, data, step.mission_id)
    mission, work = get_task(transaction, step.mission_id), get_state(transaction, step.mission_id)
    assert work.mission is not None
    if work.unsandboxed_since is None and step.attempts and step.attempts[-1].isolation == "none":
        work = work.changed(unsandboxed_since=step.attempts[-1].started_at.timestamp())
        mission = save_task(transaction, mission, "mission.unsandboxed", {"step": step.step}, work)
    if new != old:
        set_standing(transaction, step.id, old, new)
        if mission.status == "cancelled" and new in ("active", "pending"):
            raise Conflict(f"its mission, {mission.id}, is cancelled")
        if mission.status != "cancelled" and work.mission and work.mission.stage not in ("baseline", "steps"):
            reopen(transaction, mission, work, event.principal)
        if old == "done":
            _take_back(transaction, step)
    return step.mission_id


def reopen(transaction: Transaction, mission: Task, work: Work, by: str) -> None:
    """One of its steps has changed since, so what was said of the whole no longer holds."""
    if mission.status in ("queued", "verifying") or mission.has_running_attempt:
        raise Conflict(f"mission {mission.id} is being judged or replanned; try again when that is over")
    for action in list_actions(transaction, None, task_id=mission.id):
        if action.status in UNCLAIMED:
            save_action(transaction, action.moved_to("cancelled", "Its mission goes on."), by=by)
        elif action.status not in REFUSED:
            raise Conflict(f"mission {mission.id} has begun to undo its actions, so it cannot go on; submit it again")
    work = work.with_mission(stage="steps", ending=None).changed(
        round=work.round + 1, next_turn=None, persons_review=None
    )
    mission = mission.without_judgement().changed(
        status="queued", error=None, waiting_for=(), replies=mission.replies + (mission.status in ENDED)
    )
    save_task(transaction, mission, "mission.continued", {}, work, by=by)


def _take_back(transaction: Transaction, step: Task) -> None:
    """A result may change only while nothing stands on it."""
    for later in dependents_of(transaction, step.id):
        is_unclear = later.failure is not None and later.failure.kind == "ambiguous"
        only_looks = later.awaits_review and later.kind != "task"
        if later.standing == "pending":
            continue
        if is_unclear or not (only_looks or later.standing == "stopped"):
            raise Conflict(f"the step `{later.step}` has built on the result of `{step.step}`, so that must stay")
        work = get_state(transaction, later.id)
        if later.kind == "task" and later.attempts:
            turn = NextTurn(reason="recovery")
            work = work.changed(next_turn=turn, session_id=None, earlier_attempts=len(later.attempts))
        has_asked = work.step is not None and work.step.action_id is not None  # then only a retry asks again
        if later.status != "cancelled" and not has_asked:
            back_to_pending(transaction, later, work)


def back_to_pending(transaction: Transaction, step: Task, work: Work, by: str | None = None) -> Task:
    """It will start again, from what its needs are by then."""
    attempts = work.spec.max_attempts if step.kind == "task" else 0
    work = work.with_step(start=None, action_id=None).changed(
        round=work.round + 1, attempts_left=attempts, persons_review=None, interruptions=0, retries=0
    )
    step = step.without_judgement().changed(status="draft", error=None, report=None, waiting_for=())
    return save_task(transaction, step, "task.put_back", {}, work, by=by)


def _follow_action(transaction: Transaction, task: Task, action: Action) -> str | None:
    """An action's step stands as its action does."""
    if task.kind != "action":
        return task.id if task.kind == "mission" else None
    own = get_state(transaction, task.id).step
    if task.status in ENDED or own is None or own.action_id != action.id:
        return None
    name = f"{action.action.name} (action {action.id})"
    output = action.result.output if action.result else ""
    if action.status == "succeeded":
        note = Finding(
            kind="action_succeeded", message=f"{name} succeeded. No check looked at its effect.", effect="notes"
        )
        verdict = "verified" if task.receipt else "unproven"
        task = task.changed(
            status="finished", verdict=verdict, waiting_for=(), report=output, findings=(*task.findings, note)
        )
        save_task(
            transaction,
            task,
            "task.finished",
            {"attempt": 0, "verdict": verdict, "result": task.result, "receipt": task.receipt},
        )
    elif action.is_pending or action.status == "unknown":
        held = (action.id,) if action.status in NEEDS_A_PERSON else ()
        if held != task.waiting_for:
            task = task.changed(status="waiting" if held else "running", waiting_for=held)
            save_task(transaction, task, "task.held" if held else "task.resumed", {"actions": len(held)})
    else:
        cause = f"{name} is {action.status}. {output[-1_000:] or ' '.join(action.reasons)}".strip()
        give_up(transaction, task, Setback.of(_CLASS_OF_REFUSAL.get(action.status, "authority"), cause))
    return None
