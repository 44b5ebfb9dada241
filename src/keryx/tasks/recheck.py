"""Judging a task's result again, under amended criteria and with no agent turn."""

from dataclasses import dataclass

from keryx.core.errors import Conflict, Forbidden, InvalidInput
from keryx.core.events import EventData
from keryx.core.operations import Reloader, handles
from keryx.core.principals import Caller, Principal
from keryx.core.records import now
from keryx.db.store import Store
from keryx.db.transaction import Reader
from keryx.tasks.intake import require_a_sandbox_for_checks, require_usable_checks, with_allowed_workspace
from keryx.tasks.loop import TaskLoop
from keryx.tasks.operations import TASK_RECHECK, TaskRecheck
from keryx.tasks.queries import find_task, get_state, get_task, note_decision, note_steering
from keryx.tasks.records import Task
from keryx.tasks.services import TaskServices
from keryx.tasks.state import TaskState
from keryx.tasks.transitions import take_recheck
from keryx.verify.amendments import carried_over, version_of_file, whole_base
from keryx.verify.claims.facts import OWN_SOURCES
from keryx.verify.criteria import fix_criteria
from keryx.verify.exam.grading import with_struck
from keryx.verify.records import Judgement
from keryx.verify.request import VerifyRequest
from keryx.verify.requirements import Amendment

_AMENDABLE = ("checks", "setup", "may_change", "require")
_AGAINST_THE_REPORT = ("false_claim", "step_not_done")


@dataclass(frozen=True)
class Rechecks:
    store: Store
    reloader: Reloader[TaskServices]

    @handles(TASK_RECHECK)
    def recheck(self, caller: Caller, request: TaskRecheck) -> Task:
        services, who = self.reloader.reload(), caller.principal
        with self.store.read() as reader:
            task = find_task(reader, request.task_id, who.reach)
            state = get_state(reader, task.id)
        require_recheckable(task, state)
        if request.result not in (None, task.result):
            raise Conflict(f"task {task.id} has another result now; look at it again")
        _require_authority(who, task, state, request)
        require_a_sandbox_for_checks(services, who)
        with services.home.files_in_use():
            amended = _amended(services, who, task, state, request)
        if task.status == "finished":
            amended = _with_report_settled(task, amended)
        elif not state.is_rechecking:  # the last report is about an earlier attempt's files
            amended = amended.changed(grades_report=False, next_turn=None)
        with self.store.write() as transaction:
            if get_task(transaction, task.id).updated_at != task.updated_at:
                raise Conflict(f"task {task.id} has changed meanwhile; look at it again")
            note_steering(transaction, task, who)
            if request.approve or request.strike:
                note_decision(transaction, task, "tests", who)
            rejection = task.acceptance if task.acceptance and not task.is_wanted else None
            landing = task.landing if task.delivered == "landed" else None
            open_again = task.without_judgement().changed(
                acceptance=rejection, result=task.result, landing=landing, error=None
            )
            data: EventData = {"result": task.result, "amended": amended.criteria != state.criteria}
            return take_recheck(
                transaction, open_again, amended.changed(is_rechecking=True, rework=None), data, who.name
            )


def require_recheckable(task: Task, state: TaskState) -> None:
    task.require_its_files()
    left_files = (
        state.tree != state.base.tree and task.has_own_agent and task.failure and task.failure.kind != "ambiguous"
    )
    if task.status != "finished" and not (task.status == "failed" and (state.is_rechecking or left_files)):
        raise Conflict(f"task {task.id} is {task.status}, and has no result to check again")
    if task.step:
        raise Conflict(f"task {task.id} is a step; accept or retry it, or recheck its mission {task.mission_id}")
    if state.imported or state.single_turn or task.examines or (state.mission and state.mission.stage != "verdict"):
        raise Conflict(
            f"task {task.id} did not end with a result that Keryx can check again; see `keryx why {task.id}`"
        )


def _given(request: TaskRecheck) -> dict[str, object]:
    return {name: value for name in _AMENDABLE if (value := getattr(request, name)) is not None}


def _require_authority(who: Principal, task: Task, state: TaskState, request: TaskRecheck) -> None:
    """Raise unless the caller may ask for this.

    Any change counts as loosening: even a check that is added can stand in for proof.
    """
    if who.may("decide"):
        return
    if request.approve or request.strike:
        raise Forbidden("only a person may approve changes to tests, or strike from an exam")
    if task.status == "failed":
        raise Forbidden(f"task {task.id} has failed, so only a person may have its files judged")
    if against := [each.reviewer for each in task.reviews if each.opinion != "pass"]:
        raise Forbidden(
            f"{against[0]} did not pass this result, so only a person may have it judged again; reply to it"
        )
    if _given(request) and who.id != task.submitter_id:
        raise Forbidden(f"only a person, or `{task.submitted_by}` who asked for task {task.id}, may change its checks")
    if _given(request) and any(each.by_a_person and each.replaced for each in state.criteria.amendments):
        raise Forbidden(f"a person has set the checks of task {task.id}, so only a person may change them")


def _with_report_settled(task: Task, state: TaskState) -> TaskState:
    """Decide whether the report is graded again under these criteria, or what was found against it is kept.

    New checks do not make a true report false, and dropping the check that contradicted it does not make it true.
    """
    against = [each for each in task.findings if each.kind in _AGAINST_THE_REPORT and each.effect != "notes"]
    if not against:
        return state.changed(grades_report=not state.criteria.amendments)
    labels = {each.label for each in state.criteria.all}
    sources = {each.source for each in state.claims if each.grade == "contradicted" and each.source in OWN_SOURCES}
    drops_a_check = "rerun" in sources and any(each.label not in labels for each in task.checks)
    if sources <= {"rerun"} and not (drops_a_check or state.against_the_report):
        return state.changed(grades_report=True)
    if drops_a_check and sources == {"rerun"}:  # that check may have been the wrong one
        against = [each.changed(effect="doubts") for each in against]
    return state.changed(grades_report=False, against_the_report=tuple(against))


def _amended(services: TaskServices, who: Principal, task: Task, state: TaskState, request: TaskRecheck) -> TaskState:
    """Return the state with the criteria that the request asks for."""
    given, is_person, criteria = _given(request), who.may("decide"), state.criteria
    if request.approve and not task.to_approve:
        raise Conflict(f"task {task.id} has no changed tests that await approval")
    if given:
        state = _with_requirements(services, who, state.changed(spec=state.spec.model_copy(update=given)), request)
        is_anothers = who.id != task.submitter_id and any(each.hidden for each in request.checks or ())
        criteria = state.criteria.changed(
            hides_only_the_askers=state.criteria.hides_only_the_askers and not is_anothers
        )
    approved = task.to_approve if request.approve else ()
    criteria, struck = with_struck(criteria, task.requirements, request.strike) if request.strike else (criteria, ())
    if not (given or approved or struck):
        return state
    changes = services.snapshots.changes(state.base.tree, state.tree)
    versions = {each.path: version_of_file(each) for each in changes if each.path in approved}
    amendment = Amendment(
        by=who.name, by_a_person=is_person, at=now(), replaced=tuple(given), approved=approved, struck=struck
    )
    criteria = criteria.changed(approved=criteria.approved | versions, amendments=(*criteria.amendments, amendment))
    return state.changed(criteria=criteria)


def _with_requirements(services: TaskServices, who: Principal, state: TaskState, request: TaskRecheck) -> TaskState:
    """Fix the criteria again from the task's amended spec, with the hub's config as it is now."""
    spec, old, store = state.spec, state.criteria, services.snapshots
    with_allowed_workspace(services, who, spec.changed(in_place=False))
    named, has_new_checks = services.config.checks_for(spec.workspace), request.checks is not None
    whole, path = whole_base(store, state.base, old), state.toolchain.path if has_new_checks else None
    _, new = fix_criteria(store, whole, spec, old.goal, named, services.config.require, path, commit=None)
    if request.require == "no-regression" and new.hub_requires_proof:
        raise Forbidden("the hub's config requires proof, so `require` cannot be `no-regression`")
    if spec.in_place and new.hidden_tree:
        raise InvalidInput("files in the workspace cannot be hidden from an agent that works in place")
    criteria = carried_over(old.changed(require=request.require or old.require), new, keeps_checks=not has_new_checks)
    require_usable_checks(services, who, {spec.runner} if state.mission is None else set(), criteria)
    return state.changed(criteria=criteria.changed(hidden_tree=old.hidden_tree, settings_tree=old.settings_tree))


class RecheckLoop(TaskLoop):
    """Judges once. Nothing goes back to the agent, and a mission undoes nothing."""

    @classmethod
    def handles(cls, reader: Reader, task: Task, state: TaskState) -> bool:
        return state.is_rechecking

    def _request(self, task: Task, state: TaskState) -> VerifyRequest:
        request = super()._request(task, state)
        with self._services.store.read() as reader:
            request = self._services.kinds[task.kind].whole_request(reader, task, request)
        return request if state.grades_report else request.without_report()

    def _question(self, task: Task, state: TaskState, judgement: Judgement) -> None:
        return None

    def _may_send_back(self, task: Task, state: TaskState) -> bool:
        return False
