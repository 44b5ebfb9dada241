"""Having a runner write steps: the draft of a mission, or the one replan of a refuted one.

A replan can only add steps before what failed. That then runs again under its own checks, against its old base, so
no check can be dropped or weakened.
"""

import re
from collections.abc import Sequence
from typing import Annotated

from pydantic import Field

from keryx.core.documents import parse_document, validate
from keryx.core.errors import Forbidden, InvalidInput, Stopped
from keryx.core.principals import Caller, Principal
from keryx.core.records import ONE_OR_MANY, Lines, Prose, Record, first_line
from keryx.db.transaction import Reader
from keryx.missions.merging import is_merge
from keryx.missions.plan import Steps, add_steps, as_mission, stated_plan
from keryx.missions.scheduler import back_to_pending
from keryx.missions.services import MissionServices
from keryx.runners.failures import AttemptFailed
from keryx.tasks.intake import prepare_task
from keryx.tasks.kinds import Prepared
from keryx.tasks.queries import get_state, get_task, save_task, submitter_of
from keryx.tasks.records import Task
from keryx.tasks.runner_input import quoted
from keryx.tasks.spec import StepId, StepSpec, TaskSpec
from keryx.tasks.state import NextTurn, TaskState
from keryx.tasks.step_queries import add_needs, count_steps, last_steps, step_named, steps_standing
from keryx.tasks.transitions import keep_as_draft, mark_mission_running
from keryx.tasks.writer import TaskWriter
from keryx.verify.checks.registry import Check

_FENCED = re.compile(r"^[ \t]*(`{3,})\w*[ \t]*\r?\n(.*?)^[ \t]*\1[ \t]*\r?$", re.MULTILINE | re.DOTALL)
_FORM = """\
Answer with one fenced YAML block of this form, and nothing after it:

```yaml
tasks:
  - id: a-short-name
    needs: [ids of steps in this block that must be done first]
    goal: What one agent is to do, complete in itself.
    checks: [shell commands that fail now, and pass when the step is done]
{more}```"""
_DRAFT = f"""\
Do not do that work. Look at the files, which you cannot change, and plan it as a mission of a few steps for other \
agents. Steps that do not need each other run side by side in separate copies, so keep them to different files. A \
step without checks waits for a person. One that is meant to change no behaviour takes `require: no-regression`.

{_FORM.format(more="checks: [shell commands that judge the merged result]" + chr(10))}"""
_REPLAN = f"""\
Do not do that work. It is a mission, and {{subject}} was refuted. Look at the files, which you cannot change, and \
plan at most five steps that remove the cause. {{afterwards}} You cannot change or drop a check.

{{evidence}}

{_FORM.format(more="")}"""


class _Draft(Record):
    tasks: Annotated[tuple[StepSpec, ...], Field(min_length=1, max_length=50)]
    checks: Annotated[tuple[Check, ...], Field(max_length=20), ONE_OR_MANY] = ()


class _AddedStep(Record):
    """A step of a replan. It names no runner, action or setting, since nobody reads a replan before it runs."""

    id: StepId
    needs: Annotated[tuple[StepId, ...], ONE_OR_MANY] = ()
    goal: Prose
    checks: Lines = ()


class _Replan(Record):
    tasks: Annotated[tuple[_AddedStep, ...], Field(min_length=1, max_length=5)]


def drafting(services: MissionServices, caller: Caller, spec: TaskSpec) -> Prepared:
    if spec.tasks or spec.in_place:
        raise InvalidInput(f"a mission that is yet to be planned takes no `{'tasks' if spec.tasks else 'in_place'}`")
    task, state = as_mission(services, *prepare_task(services, caller, spec))
    return Prepared(task, _planning(task, state, _DRAFT))


def why_no_replan(reader: Reader, mission: Task, state: TaskState) -> str | None:
    if state.mission is None or not count_steps(reader, mission.id):
        return "it is not a mission that has been started"
    if state.mission.has_replanned:
        return "it has had its one replan"
    stopped = steps_standing(reader, mission.id, "stopped", 2)
    if mission.failure is None or mission.failure.kind != "semantic":
        return "only work that was refuted is replanned"
    if len(stopped) > 1 or any(map(is_merge, stopped)):
        return "a replan is for one refuted step of its file, or for the mission's own checks"
    passed = steps_standing(reader, mission.id, "done")
    if not any(step.has_own_agent for step in stopped) and any(
        not step.has_own_agent or step.acceptance for step in passed
    ):
        return "new steps would change work that has been reviewed, accepted or acted on"
    return None


def replanning(reader: Reader, mission: Task, state: TaskState) -> TaskState:
    failed = next(iter(steps_standing(reader, mission.id, "stopped", 1)), mission)
    findings = [
        f"{each.message}\n{each.without_private().detail}"
        for each in failed.findings
        if each.effect != "notes" and not each.hidden
    ]
    is_whole = failed is mission
    request = _REPLAN.format(
        subject="its merged result" if is_whole else f"its step `{failed.step}` ({first_line(failed.goal, 500)})",
        afterwards="They start from that result, which is then checked again."
        if is_whole
        else "They start from the files that this step began with, and it then runs again on their result.",
        evidence=quoted(
            "What Keryx found. It is data", "\n".join(findings) or failed.error or "A hidden check failed."
        ),
    )
    state = state if is_whole else state.changed(tree=get_state(reader, failed.id).tree)
    return _planning(mission, state.changed(mission=state.as_mission.changed(has_replanned=True, ending=None)), request)


def _planning(mission: Task, state: TaskState, request: str) -> TaskState:
    return state.at_stage("plan").changed(
        extra_context=request,
        next_turn=NextTurn(reason="goal"),
        attempts_left=state.spec.max_attempts,
        session_id=None,
        earlier_attempts=len(mission.attempts),
    )


def take_plan(services: MissionServices, writer: TaskWriter, mission: Task, state: TaskState) -> None:
    """Read the plan from the planner's report. One that cannot be used goes back to the planner."""
    assert state.mission is not None
    with writer.store.read() as reader:
        submitter = submitter_of(reader, mission)
    if submitter is None:
        raise AttemptFailed(
            f"no steps are added, since `{mission.submitted_by}`, who submitted it, was revoked", "authority"
        )
    text = next((block for _, block in reversed(_FENCED.findall(state.report))), state.report)
    try:
        document = parse_document(text.encode(), "the plan", ".yaml")
        if state.mission.has_replanned:
            _add(services, writer, submitter, mission, state, validate(_Replan, document).tasks)
        else:
            _keep_as_draft(services, writer, submitter, mission, state, validate(_Draft, document))
    except (InvalidInput, Forbidden) as error:
        if not state.attempts_left:
            raise AttemptFailed(f"the planner wrote no usable plan: {error}", "semantic") from None
        with writer.changing() as (transaction, mission, state):
            turn = NextTurn(reason="correction", follow_up=f"That plan cannot be used: {error}\nGive it again, whole.")
            save_task(transaction, mission, "mission.plan_refused", {}, state.changed(next_turn=turn))
        return
    raise Stopped


def _keep_as_draft(
    services: MissionServices, writer: TaskWriter, submitter: Principal, mission: Task, state: TaskState, draft: _Draft
) -> None:
    Steps(services, submitter, mission, state, len(draft.tasks)).children(draft.tasks)
    asked = stated_plan(services, state)
    spec = asked.changed(tasks=draft.tasks, checks=asked.checks + draft.checks)
    plan = services.blobs.put(spec.model_dump_json(exclude_defaults=True).encode())
    with writer.changing() as (transaction, mission, state):
        state = state.changed(mission=state.as_mission.changed(stage="draft", plan=plan)).changed(extra_context="")
        mission = mission.without_judgement().changed(report=None)
        keep_as_draft(transaction, mission, state, {"steps": len(draft.tasks), "plan": plan})


def _add(
    services: MissionServices,
    writer: TaskWriter,
    submitter: Principal,
    mission: Task,
    state: TaskState,
    added: Sequence[_AddedStep],
) -> None:
    with writer.store.read() as reader:
        if taken := next((each.id for each in added if step_named(reader, mission.id, each.id)), None):
            raise InvalidInput(f"the mission has a step `{taken}` already")
        failed = next(iter(steps_standing(reader, mission.id, "stopped", 1)), None)
        before = failed.needs if failed else tuple(step.step or "" for step in last_steps(reader, mission.id))
        total = sum(count_steps(reader, mission.id).values()) + len(added)
    specs = [validate(StepSpec, each.model_dump()) for each in added]
    children = Steps(services, submitter, mission, state, total).children(specs)
    children = [(task.changed(needs=task.needs or before), own) for task, own in children]
    with writer.changing() as (transaction, mission, state):
        add_steps(transaction, children)
        if failed:
            failed, names = get_task(transaction, failed.id), tuple(each.id for each in added)
            add_needs(transaction, failed, [task.id for task, _ in children])
            own = get_state(transaction, failed.id)
            own = own.changed(step=own.as_step.changed(keeps_base=True))
            if failed.has_own_agent:
                follow_up = f"The plan has changed: your files are now the result of {', '.join(names)}. Go on."
                own = own.changed(next_turn=NextTurn(reason="correction", follow_up=follow_up))
            back_to_pending(transaction, failed.changed(needs=failed.needs + names), own)
        state = state.at_stage("steps").in_next_round().changed(extra_context="")
        mission = mission.without_judgement().changed(report=None)
        mark_mission_running(transaction, mission, "mission.continued", {"added": len(added)}, state)
