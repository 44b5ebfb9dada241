"""What a task or a mission would do, and what could go wrong with it, without doing any of it."""

from collections.abc import Iterator

from keryx.actions.records import PolicyQuestion, TaskFacts
from keryx.core.principals import Principal
from keryx.core.records import first_line
from keryx.db.transaction import Reader
from keryx.missions.actions import effect_of
from keryx.missions.operations import PlannedStep, Preview, Risk
from keryx.missions.services import MissionServices
from keryx.tasks.budget_records import Budget
from keryx.tasks.budgets import project_budget
from keryx.tasks.intake import offer_of
from keryx.tasks.kinds import Prepared
from keryx.tasks.records import Task
from keryx.tasks.state import HUB, Placement, TaskState
from keryx.verify.requirements import Criteria

_RULINGS = {"allow": "the policy allows it", "deny": "the policy denies it", "needs_approval": "a person must approve"}


def preview(services: MissionServices, reader: Reader, prepared: Prepared) -> Preview:
    whole, state = prepared.task, prepared.state
    of_project = project_budget(reader, services.config, whole.project)
    waves, steps, risks = dict[str | None, int](), [], list[Risk]()
    for task, own in prepared.steps or [(whole, state)]:
        waves[task.step] = 1 + max((waves[name] for name in task.needs), default=0)
        placement = services.placer.placement_of(reader, task, own) if task.has_own_agent else None
        steps.append(_planned(services, task, own, waves[task.step], placement))
        risks += _risks(services, task, own, steps[-1], placement, [task.budget, whole.budget, of_project])
    if prepared.steps and not _has_proof(state.criteria):
        risks.append(
            Risk(kind="no_check", message="The mission has no check of its own, so its verdict will be unproven.")
        )
    for task, own in prepared.steps:
        if state.criteria.checks and (extra := set(own.criteria.may_change) - set(state.criteria.may_change)):
            message = f"`{task.step}` may change {min(extra)}, but the mission's checks will not count that change."
            risks.append(Risk(kind="may_change", step=task.step, message=message))
    return Preview(
        goal=first_line(services.redactor.text(whole.goal), 200),
        workspace=whole.workspace,
        steps=tuple(steps),
        checks=_labels(state.criteria) if prepared.steps else (),
        final_approval=whole.final_approval,
        max_parallel=min(state.spec.max_parallel or services.config.max_running, services.config.max_running),
        budget=whole.budget,
        project_budget=of_project,
        risks=tuple(risks),
    )


def _planned(
    services: MissionServices, task: Task, state: TaskState, wave: int, placement: Placement | None
) -> PlannedStep:
    undo = state.step.compensation if state.step else None
    return PlannedStep(
        id=task.step or "task",
        kind=task.kind,
        wave=wave,
        needs=task.needs,
        runner=task.runner,
        placement=_placement(services, task, placement),
        checks=_labels(state.criteria),
        gate=_gate(services, task, state),
        compensation=undo.action if undo else None,
        budget=task.budget if task.step else None,
    )


def _placement(services: MissionServices, task: Task, placement: Placement | None) -> str:
    if placement and placement.chosen != HUB:
        return f"the satellite {placement.chosen}, as things stand" if placement.chosen else "no place yet"
    if task.kind in ("approval", "action") or task.runner not in services.config.runners:
        return {"approval": "the inbox", "action": "the hub's actuator"}.get(task.kind, "a reviewer model")
    if services.config.runners[task.runner].is_remote:
        return "a peer"
    return f"this hub, {'in a sandbox' if services.runners.is_isolated(task.runner) else 'without a sandbox'}"


def _gate(services: MissionServices, task: Task, state: TaskState) -> str | None:
    if state.step is None or (call := state.step.call) is None:
        asks = task.kind == "approval" or (task.step and (task.final_approval or not _has_proof(state.criteria)))
        return "a person must accept" if asks else None
    if call.inputs or state.step.ships:
        return f"{call.action}: the policy decides when its {'receipt is' if state.step.ships else 'inputs are'} known"
    facts = TaskFacts(
        id=task.id,
        runner=task.runner,
        workspace=task.workspace or "",
        submitted_by=task.submitted_by,
        sandboxed=services.sandbox.available,
    )
    asker = Principal.of_task(task.id, task.project)
    ruling = services.gate.rule_on(PolicyQuestion(principal=asker, effect=effect_of(services, call, {}), task=facts))
    return f"{call.action}: {_RULINGS[ruling.decision]}" + f". {' '.join(ruling.reasons)}" * (ruling.decision == "deny")


def _risks(
    services: MissionServices,
    task: Task,
    state: TaskState,
    planned: PlannedStep,
    placement: Placement | None,
    budgets: list[Budget | None],
) -> Iterator[Risk]:
    def risk(kind: str, message: str) -> Risk:
        return Risk(kind=kind, step=task.step, message=f"{f'`{task.step}`' if task.step else 'The task'} {message}")

    is_here = placement is None and task.kind in ("task", "review") and task.runner in services.config.runners
    runner = offer_of(services.runners, task.runner) if is_here else placement and placement.runner
    if placement and placement.chosen is None:
        yield risk("no_place", f"would wait for a place ({placement.objections(3)}).")
    if task.has_own_agent and not _has_proof(state.criteria):
        yield risk(
            "no_check", "has no check, so it will be unproven" + (" and wait for a person." if task.step else ".")
        )
    if task.kind == "action" and planned.compensation is None:
        yield risk("no_compensation", "is an action with no compensation, so it stays done if the mission fails.")
    if _RULINGS["deny"] in (planned.gate or ""):
        yield risk("denied", "is an action that the policy denies as it stands.")
    if runner and runner.isolation == "none":
        yield risk("unsandboxed", "runs without a sandbox.")
    if runner and not runner.is_observed and any(each and each.needs_figures for each in budgets):
        yield risk("unknown_cost", "has a runner that reports no cost, so its budget will hold it for a person.")


def _has_proof(criteria: Criteria) -> bool:
    return any(not check.is_guard for check in criteria.all)


def _labels(criteria: Criteria) -> tuple[str, ...]:
    return tuple("a hidden check" if check.hidden else check.label for check in criteria.all)
