"""Moving a mission on, in the transaction of the event that calls for it. So no step is released twice, or never."""

from dataclasses import dataclass

from keryx.actions.queries import get_action, list_actions, save_action
from keryx.actions.records import NEEDS_A_PERSON, REFUSED, UNCLAIMED, Action
from keryx.core.errors import Conflict, FailureClass
from keryx.core.events import Event, EventData, EventKind
from keryx.core.operations import Reloader
from keryx.core.records import Verdict
from keryx.db.transaction import Transaction
from keryx.missions.actions import undo_next
from keryx.missions.services import MissionServices
from keryx.tasks.queries import get_state, get_task, save_task
from keryx.tasks.records import ENDED, Failure, Hold, Standing, Task
from keryx.tasks.state import NextTurn, TaskState
from keryx.tasks.step_queries import dependents_of, has_step, ready_steps, set_standing, step_place, steps_standing
from keryx.tasks.transitions import (
    end_after_actions,
    give_up,
    hold_mission,
    mark_mission_running,
    put_step_back,
    release_step,
    reopen_mission,
    requeue,
    set_awaited_actions,
)
from keryx.verify.findings import Finding

_CALLS_FOR_A_LOOK = (
    "mission.started",
    "mission.continued",
    "mission.ending",
    "mission.undoing",
    "task.paused",
    "task.unpaused",
)
_EVENT_OF_STANDING: dict[Standing, EventKind] = {
    "pending": "step.pending", "active": "step.active", "held": "step.held", "done": "step.done",
    "stopped": "step.stopped",
}  # fmt: skip
_WAITS_LISTED = 50
_CLASS_OF_REFUSAL: dict[str, FailureClass] = {"expired": "waiting", "cancelled": "cancelled", "failed": "environment"}


@dataclass(frozen=True)
class MissionScheduler:
    reloader: Reloader[MissionServices]

    def follow(self, transaction: Transaction, event: Event) -> str | None:
        """Update the step that an event is about, and return the id of a mission that may now be able to move."""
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
        mission, state = get_task(transaction, mission_id), get_state(transaction, mission_id)
        if state.mission is None or mission.status in ENDED:
            return
        if state.mission.stage == "undo":
            undo_next(self.reloader.current, transaction, mission, state)
        elif state.mission.stage == "steps" and (mission.paused or not self._release(transaction, mission)):
            self._update_status(transaction, mission, state)

    def _release(self, transaction: Transaction, mission: Task) -> bool:
        """Queue the steps that are ready.

        A mission that is bound to fail goes on with agents' work, but asks for no action.
        """
        is_doomed = has_step(transaction, mission.id, "stopped")
        ready = [
            step for step in ready_steps(transaction, mission.id) if not is_doomed or step.kind in ("task", "review")
        ]
        for step in ready:
            release_step(transaction, step, get_state(transaction, step.id))
        return bool(ready)

    def _update_status(self, transaction: Transaction, mission: Task, state: TaskState) -> None:
        """Give the mission the status that its steps add up to, or queue its verdict if none is left."""
        hold, actions = None, tuple[str, ...]()
        if mission.paused:
            hold = mission.paused.hold_on(mission.id)
        elif not has_step(transaction, mission.id, "active"):
            if not (held := steps_standing(transaction, mission.id, "held", _WAITS_LISTED)):
                requeue(transaction, mission.changed(waiting_for=()), state.at_stage("verdict"), "mission.concluding")
                return
            names = ", ".join(f"`{step.step}`" for step in held[:5]) + " and more" * (len(held) > 5)
            hold = Hold(reason="steps", message=f"A person is needed for {names}. See: keryx why {mission.id}")
            actions = tuple(action for step in held for action in step.waiting_for)
        if (mission.status, mission.hold, mission.waiting_for) == ("waiting" if hold else "running", hold, actions):
            return
        if hold:
            hold_mission(transaction, mission, hold, actions)
        else:
            mark_mission_running(transaction, mission.changed(waiting_for=()), "mission.running", {})


def _follow_step(transaction: Transaction, event: Event, step: Task, old: Standing) -> str | None:
    assert step.mission_id is not None
    new = step.standing
    if new == old and event.kind != "attempt.started":
        return None
    data: EventData = {"step": step.step, "task": step.id, "status": step.status, "outcome": step.outcome}
    data |= {"attempt": len(step.attempts), "action": next(iter(step.waiting_for), None)}
    transaction.record(_EVENT_OF_STANDING[new], step.project, event.principal, data, step.mission_id)
    mission, state = get_task(transaction, step.mission_id), get_state(transaction, step.mission_id)
    assert state.mission is not None
    if state.unsandboxed_since is None and step.attempts and step.last_attempt.isolation == "none":
        state = state.changed(unsandboxed_since=step.last_attempt.started_at.timestamp())
        mission = save_task(transaction, mission, "mission.unsandboxed", {"step": step.step}, state)
    if new != old:
        set_standing(transaction, step.id, old, new)
        if mission.status == "cancelled" and new in ("active", "pending"):
            raise Conflict(f"its mission, {mission.id}, is cancelled")
        if mission.status != "cancelled" and state.mission and state.mission.stage not in ("baseline", "steps"):
            reopen(transaction, mission, state, event.principal)
        if old == "done":
            _reset_dependents(transaction, step)
    return step.mission_id


def reopen(transaction: Transaction, mission: Task, state: TaskState, by: str) -> None:
    """Set a mission going again and drop its verdict, since one of its steps has changed."""
    if mission.status in ("queued", "verifying") or mission.has_running_attempt:
        raise Conflict(f"mission {mission.id} is being judged or replanned; try again when that is over")
    for action in list_actions(transaction, None, task_id=mission.id):
        if action.status in UNCLAIMED:
            save_action(transaction, action.moved_to("cancelled", "Its mission goes on."), by=by)
        elif action.status not in REFUSED and action.performed_by == "hub":
            raise Conflict(f"mission {mission.id} has begun to undo its actions, so it cannot go on; submit it again")
    state = state.changed(mission=state.as_mission.changed(stage="steps", ending=None)).changed(
        next_turn=None, persons_review=None
    )
    replies = mission.replies + (mission.status in ENDED)
    reopen_mission(
        transaction, mission.without_judgement().changed(error=None, waiting_for=(), replies=replies), state, by
    )


def _reset_dependents(transaction: Transaction, step: Task) -> None:
    """Reset the steps that need a step which is no longer done. Raises if one has already built on its result."""
    for later in dependents_of(transaction, step.id):
        is_unclear = later.failure is not None and later.failure.kind == "ambiguous"
        only_looks = later.awaits_review and not later.has_own_agent
        if later.standing == "pending":
            continue
        if is_unclear or not (only_looks or later.standing == "stopped"):
            raise Conflict(f"the step `{later.step}` has built on the result of `{step.step}`, so that must stay")
        state = get_state(transaction, later.id)
        if later.has_own_agent and later.attempts:
            turn = NextTurn(reason="recovery")
            state = state.changed(next_turn=turn, session_id=None, earlier_attempts=len(later.attempts))
        has_asked = state.step is not None and state.step.action_id is not None  # then only a retry asks again
        if later.status != "cancelled" and not has_asked:
            back_to_pending(transaction, later, state)


def back_to_pending(transaction: Transaction, step: Task, state: TaskState, by: str | None = None) -> Task:
    """Reset a step, so that it starts again from what its needs are by then."""
    attempts = state.spec.max_attempts if step.has_own_agent else 0
    state = state.changed(step=state.as_step.changed(start=None, action_id=None))
    state = state.changed(attempts_left=attempts, persons_review=None, interruptions=0, retries=0)
    return put_step_back(
        transaction, step.without_judgement().changed(error=None, report=None, waiting_for=()), state, {}, by
    )


def _follow_action(transaction: Transaction, task: Task, action: Action) -> str | None:
    """Give an action's step the status that follows from its action's."""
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
        verdict: Verdict = "verified" if task.receipt else "unproven"
        task = task.changed(verdict=verdict, waiting_for=(), report=output, findings=(*task.findings, note))
        end_after_actions(
            transaction, task, {"attempt": 0, "verdict": verdict, "result": task.result, "receipt": task.receipt}
        )
    elif action.is_pending or action.status == "unknown":
        held = (action.id,) if action.status in NEEDS_A_PERSON else ()
        if held != task.waiting_for:
            set_awaited_actions(transaction, task, held)
    else:
        cause = f"{name} is {action.status}. {output[-1_000:] or ' '.join(action.reasons)}".strip()
        give_up(transaction, task, Failure.of(_CLASS_OF_REFUSAL.get(action.status, "authority"), cause))
    return None
