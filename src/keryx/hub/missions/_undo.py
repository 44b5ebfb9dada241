"""The end of a failed mission: its actions are compensated through the gate, one at a time, the latest first."""

from keryx.hub._admission import record_shadow
from keryx.hub._kit import Kit
from keryx.hub._proposals import propose_for
from keryx.hub.missions._calls import effect_of, input_texts
from keryx.model.action import NEEDS_A_PERSON, Action
from keryx.model.errors import KeryxError
from keryx.model.event import EventData
from keryx.model.failure import Setback
from keryx.model.task import Task
from keryx.model.verdict import Finding
from keryx.model.work import Compensation, Ending, Work
from keryx.operations.action_shapes import ActionPropose
from keryx.store import Reader, Transaction
from keryx.store._actions import get_action
from keryx.store._steps import steps_standing, take_steps_out_of_inbox
from keryx.store._tasks import get_state, save_task


def ending_for(kit: Kit, reader: Reader, mission_id: str, failure: Setback) -> Ending:
    done = [step for step in steps_standing(reader, mission_id, "done") if step.kind == "action"]
    to_undo = []
    for step in sorted(done, key=lambda each: each.updated_at, reverse=True):
        own = get_state(reader, step.id).step
        if own and (call := own.compensation):
            try:
                effect = effect_of(kit, call, input_texts(kit, reader, mission_id, call.inputs))
                to_undo.append(Compensation(step=step.step, effect=effect))
            except KeryxError as error:
                to_undo.append(Compensation(step=step.step, problem=str(error)))
    return Ending(failure=failure, to_undo=tuple(to_undo))


def carry_on_undoing(kit: Kit, transaction: Transaction, mission: Task, work: Work) -> None:
    """It stops at the first that does not succeed: what is still in place may depend on the earlier actions."""
    assert work.mission is not None and work.mission.ending is not None
    ending = work.mission.ending
    if not ending.to_undo:
        return _end(transaction, mission, ending)
    first = ending.to_undo[0]
    if work.shadow:
        for each in ending.to_undo:
            record_shadow(transaction, mission, "compensate", {"step": each.step})
        return _end(transaction, mission, ending, "recovery is in shadow mode")
    if first.effect is None:
        return _end(transaction, mission, ending, first.problem)
    if ending.action_id is None and mission.paused:
        held = mission.changed(status="waiting", hold=mission.paused.hold_on(mission.id), waiting_for=())
        save_task(transaction, held, "mission.waiting", {})
        return None
    if ending.action_id is None:
        mission = mission.changed(status="running", hold=None, waiting_for=())
        context = f"Mission {mission.id} has failed. This undoes its step `{first.step}`."
        action = propose_for(kit, transaction, mission, ActionPropose(action=first.effect, context=context))
        ending = ending.changed(action_id=action.id)
    elif (action := get_action(transaction, ending.action_id)).status == "succeeded":
        message = f"The step `{first.step}` was undone by {action.action.name} (action {action.id})."
        mission = mission.changed(findings=(*mission.findings, Finding(kind="undone", message=message, effect="notes")))
        ending = ending.changed(to_undo=ending.to_undo[1:], action_id=None)
    elif action.is_pending or action.status == "unknown":
        return _wait_for(transaction, mission, action)
    else:
        return _end(transaction, mission, ending, f"action {action.id} is {action.status}")
    save_task(transaction, mission, "mission.undoing", {"step": first.step}, work.with_mission(ending=ending))
    return None


def _wait_for(transaction: Transaction, mission: Task, action: Action) -> None:
    held = (action.id,) if action.status in NEEDS_A_PERSON else ()
    if held != mission.waiting_for:
        status = "waiting" if held else "running"
        save_task(transaction, mission.changed(status=status, waiting_for=held), f"mission.{status}", {})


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
        save_task(
            transaction,
            mission.changed(status="finished", verdict="refuted", receipt=ending.receipt),
            "task.finished",
            data,
        )
    else:
        save_task(transaction, mission.changed(status="failed", error=failure.cause), "task.failed", data)
    take_steps_out_of_inbox(transaction, mission.id)
