"""A task as its runner needs it."""

from keryx.runners.instructions import Instructions
from keryx.runners.protocol import Assignment
from keryx.tasks.context import pinned_text
from keryx.tasks.records import Task
from keryx.tasks.services import TaskServices
from keryx.tasks.state import TaskState
from keryx.verify.correction import briefing


def assignment_of(state: TaskState) -> Assignment:
    spec, read_only = state.spec, state.spec.read_only or state.mission is not None
    terms = (read_only, state.project, spec.never_ask, state.single_turn is not None and spec.toolsets == ("web",))
    return Assignment(spec.runner, state.base, state.toolchain, spec.profile, spec.in_place, *terms, spec.model)


def instructions_for(services: TaskServices, task: Task, state: TaskState) -> Instructions:
    assert state.next_turn is not None
    setting = f"This is the step `{task.step}` of a mission: {state.step.mission_goal}" if state.step else ""
    step = {"KERYX_STEP": task.step} if task.step else {}
    return Instructions(
        goal="\n\n".join(filter(None, [state.spec.goal, *pinned_text(services, task.pinned), state.extra_context])),
        briefing=""
        if state.mission or state.single_turn
        else "\n\n".join(filter(None, [setting, briefing(state.criteria)])),
        follow_up=state.next_turn.follow_up,
        knows_goal=state.knows_goal(task),
        env={"KERYX_TASK_ID": task.id, "KERYX_ATTEMPT": str(len(task.attempts)), **step},
        timeout_seconds=state.spec.timeout_seconds,
        toolsets=state.spec.toolsets,
        may_ask=state.mission is None and (state.single_turn is None or state.single_turn.session_id is not None),
    )
