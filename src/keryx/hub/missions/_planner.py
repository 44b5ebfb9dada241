"""Having a runner write steps: the draft of a mission, or the one replan of a refuted one.

A replan can only add steps before what failed. That then runs again under its own checks, against its old base, so
no check can be dropped or weakened.
"""

import re
from collections.abc import Sequence
from typing import Annotated

from pydantic import Field

from keryx.hub import _intake
from keryx.hub._kit import Kit
from keryx.hub._ledger import Ledger
from keryx.hub._material import quoted
from keryx.hub.missions._conductor import back_to_pending
from keryx.hub.missions._joining import is_merge
from keryx.hub.missions._plan import Prepared, Steps, add_steps, as_mission, stated_plan
from keryx.model.checks import Check, Lines
from keryx.model.documents import parse_document, validate
from keryx.model.errors import Forbidden, InvalidInput, Stopped
from keryx.model.principal import Caller, Principal
from keryx.model.record import ONE_OR_MANY, Prose, Record, first_line
from keryx.model.step import StepId, StepSpec
from keryx.model.task import Task, TaskSpec
from keryx.model.work import NextTurn, Work
from keryx.runners import AttemptFailed
from keryx.store import Reader
from keryx.store._principals import submitter_of
from keryx.store._steps import add_needs, count_steps, last_steps, step_named, steps_standing
from keryx.store._tasks import get_state, get_task, save_task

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
    """With no runner, action or setting: nobody reads a replan before it runs."""

    id: StepId
    needs: Annotated[tuple[StepId, ...], ONE_OR_MANY] = ()
    goal: Prose
    checks: Lines = ()


class _Replan(Record):
    tasks: Annotated[tuple[_AddedStep, ...], Field(min_length=1, max_length=5)]


def drafting(kit: Kit, caller: Caller, spec: TaskSpec) -> Prepared:
    if spec.tasks or spec.in_place:
        raise InvalidInput(f"a mission that is yet to be planned takes no `{'tasks' if spec.tasks else 'in_place'}`")
    task, work = as_mission(kit, *_intake.prepare(kit, caller, spec))
    return Prepared(task, _planning(task, work, _DRAFT))


def why_no_replan(reader: Reader, mission: Task, work: Work) -> str | None:
    if work.mission is None or not count_steps(reader, mission.id):
        return "it is not a mission that has been started"
    if work.mission.has_replanned:
        return "it has had its one replan"
    stopped = steps_standing(reader, mission.id, "stopped", 2)
    if mission.failure is None or mission.failure.kind != "semantic":
        return "only work that was refuted is replanned"
    if len(stopped) > 1 or any(map(is_merge, stopped)):
        return "a replan is for one refuted step of its file, or for the mission's own checks"
    passed = steps_standing(reader, mission.id, "done")
    if not any(step.kind == "task" for step in stopped) and any(
        step.kind != "task" or step.acceptance for step in passed
    ):
        return "new steps would change work that has been reviewed, accepted or acted on"
    return None


def replanning(reader: Reader, mission: Task, work: Work) -> Work:
    failed = next(iter(steps_standing(reader, mission.id, "stopped", 1)), mission)
    findings = [
        f"{each.message}\n{each.detail}" for each in failed.findings if each.effect != "notes" and not each.hidden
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
    work = work if is_whole else work.changed(tree=get_state(reader, failed.id).tree)
    return _planning(mission, work.with_mission(has_replanned=True, ending=None), request)


def _planning(mission: Task, work: Work, request: str) -> Work:
    return work.with_mission(stage="plan").changed(
        material=request,
        next_turn=NextTurn(reason="goal"),
        attempts_left=work.spec.max_attempts,
        session_id=None,
        earlier_attempts=len(mission.attempts),
    )


def take_plan(kit: Kit, ledger: Ledger, mission: Task, work: Work) -> None:
    """From the planner's report. One that cannot be used goes back to it."""
    assert work.mission is not None
    with ledger.store.read() as reader:
        submitter = submitter_of(reader, mission)
    if submitter is None:
        raise AttemptFailed(
            f"no steps are added, since `{mission.submitted_by}`, who submitted it, was revoked", "authority"
        )
    text = next((block for _, block in reversed(_FENCED.findall(work.report))), work.report)
    try:
        document = parse_document(text.encode(), "the plan", ".yaml")
        if work.mission.has_replanned:
            _add(kit, ledger, submitter, mission, work, validate(_Replan, document).tasks)
        else:
            _keep_as_draft(kit, ledger, submitter, mission, work, validate(_Draft, document))
    except (InvalidInput, Forbidden) as error:
        if not work.attempts_left:
            raise AttemptFailed(f"the planner wrote no usable plan: {error}", "semantic") from None
        with ledger.changing() as (transaction, mission, work):
            turn = NextTurn(reason="correction", follow_up=f"That plan cannot be used: {error}\nGive it again, whole.")
            save_task(transaction, mission, "mission.plan_refused", {}, work.changed(next_turn=turn))
        return
    raise Stopped


def _keep_as_draft(kit: Kit, ledger: Ledger, submitter: Principal, mission: Task, work: Work, draft: _Draft) -> None:
    Steps(kit, submitter, mission, work, len(draft.tasks)).children(draft.tasks)
    asked = stated_plan(kit, work)
    spec = asked.changed(tasks=draft.tasks, checks=asked.checks + draft.checks)
    plan = kit.blobs.put(spec.model_dump_json(exclude_defaults=True).encode())
    with ledger.changing() as (transaction, mission, work):
        work = work.with_mission(stage="draft", plan=plan).changed(material="")
        mission = mission.without_judgement().changed(status="draft", report=None)
        save_task(transaction, mission, "mission.drafted", {"steps": len(draft.tasks), "plan": plan}, work)


def _add(
    kit: Kit, ledger: Ledger, submitter: Principal, mission: Task, work: Work, added: Sequence[_AddedStep]
) -> None:
    with ledger.store.read() as reader:
        if taken := next((each.id for each in added if step_named(reader, mission.id, each.id)), None):
            raise InvalidInput(f"the mission has a step `{taken}` already")
        failed = next(iter(steps_standing(reader, mission.id, "stopped", 1)), None)
        before = failed.needs if failed else tuple(step.step for step in last_steps(reader, mission.id))
        total = sum(count_steps(reader, mission.id).values()) + len(added)
    specs = [validate(StepSpec, each.model_dump()) for each in added]
    children = Steps(kit, submitter, mission, work, total).children(specs)
    children = [(task.changed(needs=task.needs or before), own) for task, own in children]
    with ledger.changing() as (transaction, mission, work):
        add_steps(transaction, children)
        if failed:
            failed, names = get_task(transaction, failed.id), tuple(each.id for each in added)
            add_needs(transaction, failed, [task.id for task, _ in children])
            own = get_state(transaction, failed.id).with_step(keeps_base=True)
            if failed.kind == "task":
                follow_up = f"The plan has changed: your files are now the result of {', '.join(names)}. Go on."
                own = own.changed(next_turn=NextTurn(reason="correction", follow_up=follow_up))
            back_to_pending(transaction, failed.changed(needs=failed.needs + names), own)
        work = work.with_mission(stage="steps").changed(round=work.round + 1, material="")
        mission = mission.without_judgement().changed(status="running", report=None)
        save_task(transaction, mission, "mission.continued", {"added": len(added)}, work)
