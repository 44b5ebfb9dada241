"""A task as its runner needs it: the assignment, the instructions, and the conversation to go on from."""

from pathlib import Path

from keryx.core.home import Home
from keryx.db.store import Store
from keryx.runners.instructions import Instructions
from keryx.runners.pool import AgentInstance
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


def task_folder(home: Home, task_id: str) -> Path:
    folder = home.folder("tasks") / task_id
    folder.mkdir(exist_ok=True)
    return folder


def conversation_of(store: Store, home: Home, task_id: str) -> Path:
    """Return the task's folder, as the hub that last worked on it left it."""
    if shared := store.shared:
        for name in shared.names(f"tasks/{task_id}"):
            shared.get(name, home.root / name)
    return task_folder(home, task_id)


def share_conversation(store: Store, home: Home, task_id: str, agent: AgentInstance) -> None:
    """Share the agent's state before the end of its turn is stored, since any hub may take the next."""
    if store.shared and agent.session.id:
        agent.keep_state_in(task_folder(home, task_id))
        share_folder(store, home, task_id)


def share_folder(store: Store, home: Home, task_id: str) -> None:
    if shared := store.shared:
        for file in filter(Path.is_file, task_folder(home, task_id).rglob("*")):
            shared.put(str(file.relative_to(home.root)), file, replace=True)
