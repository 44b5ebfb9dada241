"""The end of a failed mission: its actions are compensated through the gate, one at a time, the latest first."""

from keryx.actions.operations import ActionPropose
from keryx.actions.proposals import propose_for
from keryx.actions.queries import get_action
from keryx.actions.records import NEEDS_A_PERSON, Action
from keryx.core.errors import KeryxError
from keryx.core.events import EventData
from keryx.db.transaction import Reader, Transaction
from keryx.missions.action_calls import effect_of, input_texts
from keryx.missions.services import MissionServices
from keryx.tasks.holds import record_shadow
from keryx.tasks.queries import get_state
from keryx.tasks.records import Failure, Task
from keryx.tasks.state import Compensation, Ending, TaskState
from keryx.tasks.step_queries import steps_standing, take_steps_out_of_inbox
from keryx.tasks.transitions import end_after_actions, hold_mission, mark_mission_running
from keryx.verify.findings import Finding


def ending_for(services: MissionServices, reader: Reader, mission_id: str, failure: Failure) -> Ending:
    done = [step for step in steps_standing(reader, mission_id, "done") if step.kind == "action"]
    to_undo = []
    for step in sorted(done, key=lambda each: each.updated_at, reverse=True):
        own = get_state(reader, step.id).step
        if own and (call := own.compensation):
            try:
                effect = effect_of(services, call, input_texts(services, reader, mission_id, call.inputs))
                to_undo.append(Compensation(step=step.step, effect=effect))
            except KeryxError as error:
                to_undo.append(Compensation(step=step.step, problem=str(error)))
    return Ending(failure=failure, to_undo=tuple(to_undo))


def undo_next(services: MissionServices, transaction: Transaction, mission: Task, state: TaskState) -> None:
    """Ask for the next compensation, or end the mission.

    It stops at the first that fails, since later ones may depend on it.
    """
    assert state.mission is not None and state.mission.ending is not None
    ending = state.mission.ending
    if not ending.to_undo:
        return _end(transaction, mission, ending)
    first = ending.to_undo[0]
    if state.shadow:
        for each in ending.to_undo:
            record_shadow(transaction, mission, "compensate", {"step": each.step})
        return _end(transaction, mission, ending, "recovery is in shadow mode")
    if first.effect is None:
        return _end(transaction, mission, ending, first.problem)
    if ending.action_id is None and mission.paused:
        hold_mission(transaction, mission, mission.paused.hold_on(mission.id), ())
        return None
    if ending.action_id is None:
        context = f"Mission {mission.id} has failed. This undoes its step `{first.step}`."
        action = propose_for(
            services, transaction, mission.id, mission.project, ActionPropose(action=first.effect, context=context)
        )
        ending = ending.changed(action_id=action.id)
    elif (action := get_action(transaction, ending.action_id)).status == "succeeded":
        message = f"The step `{first.step}` was undone by {action.action.name} (action {action.id})."
        mission = mission.changed(findings=(*mission.findings, Finding(kind="undone", message=message, effect="notes")))
        ending = ending.changed(to_undo=ending.to_undo[1:], action_id=None)
    elif action.is_pending or action.status == "unknown":
        return _wait_for(transaction, mission, action)
    else:
        return _end(transaction, mission, ending, f"action {action.id} is {action.status}")
    state = state.changed(mission=state.as_mission.changed(ending=ending))
    mark_mission_running(transaction, mission.changed(waiting_for=()), "mission.undoing", {"step": first.step}, state)
    return None


def _wait_for(transaction: Transaction, mission: Task, action: Action) -> None:
    held = (action.id,) if action.status in NEEDS_A_PERSON else ()
    if held and held != mission.waiting_for:
        hold_mission(transaction, mission, None, held)
    elif held != mission.waiting_for:
        mark_mission_running(transaction, mission.changed(waiting_for=()), "mission.running", {})


def _end(transaction: Transaction, mission: Task, ending: Ending, hindrance: str | None = None) -> None:
    failure, findings = ending.failure, mission.findings
    if hindrance:
        message = f"Not undone, since {hindrance}: {', '.join(f'`{each.step}`' for each in ending.to_undo)}."
        failure = failure.changed(cause=f"{failure.cause}\n{message}")
        findings = (*findings, Finding(kind="not_undone", message=message, effect="notes"))
    if any(each.kind == "undone" for each in findings):
        failure = failure.changed(recovery="Its actions were undone, so it cannot go on. Submit it again.")
    mission = mission.changed(failure=failure, findings=findings, waiting_for=(), hold=None)
    data: EventData = {"attempt": len(mission.attempts), "class": failure.kind}
    if ending.receipt:
        data |= {"verdict": "refuted", "result": mission.result, "receipt": ending.receipt}
        end_after_actions(transaction, mission.changed(verdict="refuted", receipt=ending.receipt), data)
    else:
        end_after_actions(transaction, mission.changed(error=failure.cause), data)
    take_steps_out_of_inbox(transaction, mission.id)
