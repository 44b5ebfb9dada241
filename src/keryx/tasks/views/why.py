"""Why a task waits or has stopped, and the health of a project's work."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from keryx.actions.queries import count_actions, count_failed_actions, get_action
from keryx.core.display import time_left
from keryx.core.errors import FailureClass
from keryx.core.operations import Reloader, handles
from keryx.core.principals import Caller, Reach
from keryx.core.records import Nothing, first_line
from keryx.db.store import Store
from keryx.db.transaction import Reader
from keryx.tasks.admission import idle_tasks
from keryx.tasks.budgets import project_overrun
from keryx.tasks.holds import failing_runners
from keryx.tasks.operations import HEALTH, TASK_WHY, Colour, Health, Reason, TaskRef, Why
from keryx.tasks.queries import (
    agents_waiting,
    count_ended_tasks_in_inbox,
    ended_tasks_in_inbox,
    find_task,
    get_state,
    list_tasks,
)
from keryx.tasks.records import ENDED, Task
from keryx.tasks.services import TaskServices
from keryx.tasks.settings import TaskSettings
from keryx.tasks.step_queries import needed_by, steps_standing
from keryx.tasks.visibility import seen_by
from keryx.verify.records import case_against

_LISTED = 20
_WORST_FIRST: tuple[Colour, ...] = ("red", "yellow", "green")


@dataclass(frozen=True)
class Explanations:
    store: Store
    reloader: Reloader[TaskServices]

    @handles(TASK_WHY)
    def why(self, caller: Caller, request: TaskRef) -> Why:
        services, who = self.reloader.current, caller.principal
        with self.store.read() as reader:
            task = find_task(reader, request.task_id, who.reach)
            reasons = list(_about(services, reader, seen_by(who, reader, task)))
            if task.kind == "mission" and task.status not in ENDED:
                for standing in ("stopped", "held", "active"):
                    for step in steps_standing(reader, task.id, standing, _LISTED):
                        reasons += _about(services, reader, seen_by(who, reader, step))
            placement = services.placer.placement_of(reader, task, get_state(reader, task.id))
        return Why(
            task_id=task.id, status=task.status, health=_worst(reasons), reasons=_sorted(reasons), placement=placement
        )

    @handles(HEALTH)
    def health(self, caller: Caller, request: Nothing) -> Health:
        services, who, reach = self.reloader.latest_usable(), caller.principal, caller.principal.reach
        with self.store.read() as reader:
            latest = max(0, count_ended_tasks_in_inbox(reader, reach) - _LISTED)
            tasks = ended_tasks_in_inbox(reader, reach, latest, _LISTED) + list_tasks(
                reader, reach, ["waiting"], limit=_LISTED
            )
            tasks += [each for each in list_tasks(reader, reach, ["queued"], limit=10 * _LISTED) if each.hold][:_LISTED]
            tasks = [seen_by(who, reader, task) for task in tasks]
            reasons = [each for task in tasks for each in _about(services, reader, task) if each.health != "green"]
            reasons += _about_the_project(reader, services.config, reach)
        return Health(health=_worst(reasons), reasons=_sorted(reasons))


def _about(services: TaskServices, reader: Reader, task: Task) -> Iterator[Reason]:
    def reason(health: Colour, message: str, kind: FailureClass | None = "waiting") -> Reason:
        return Reason(health=health, kind=kind, task_id=task.id, step=task.step, message=message)

    if task.failure:
        colour: Colour = "yellow" if task.acceptance else "red"
        yield reason(colour, f"{task.failure.cause}\n{task.failure.recovery}", task.failure.kind)
    elif task.status == "cancelled":
        yield reason("yellow", "It was cancelled.", "cancelled")
    elif task.landing and task.has_stopped_landing:
        yield reason("yellow", f"Its landing on {task.landing.branch} has stopped. {task.landing.message}")
    elif task.awaits_acceptance:
        yield reason("yellow", f"The result is {task.verdict}, and waits for a person: keryx approve|reject {task.id}")
    elif task.status in ENDED:
        word = f", and {task.acceptance.decision} by {task.acceptance.by}" if task.acceptance else ""
        is_bad = task.standing == "stopped"
        colour = "red" if is_bad else "yellow" if task.outcome == "unproven" and not word else "green"
        yield reason(
            colour,
            f"Its outcome: {task.outcome}{word}. {case_against(task.findings)}".strip(),
            "semantic" if is_bad else None,
        )
    elif task.hold and task.awaits_an_answer:
        yield reason("yellow", f'{task.hold.message}\nTo answer: keryx reply {task.id} "..."')
    elif task.hold and task.hold.reason != "steps":
        more = f" It goes on in {time_left(task.hold.until)}." if task.hold.until else ""
        kind: FailureClass = "transient" if more else "authority" if task.hold.reason == "budget" else "waiting"
        yield reason("red" if kind == "authority" else "yellow", task.hold.message + more, kind)
    elif task.waiting_for and not task.hold:
        for action in (get_action(reader, each) for each in task.waiting_for):
            if action.status == "unknown":
                message = (
                    f"It is not known whether {action.action.name} happened: keryx settle {action.id} succeeded|failed"
                )
                yield reason("red", message, "ambiguous")
            else:
                yield reason("yellow", f"{action.action.name} needs approval: keryx approve|reject {action.id}")
    elif task.awaits_review:
        yield reason("yellow", f"It waits for a person's review: keryx approve|reject {task.id}")
    elif task.status == "queued" and (blocked := _folder_kept(reader, task) or _places_kept(reader, services.config)):
        yield reason("yellow", f"{_on_its_way(services, reader, task)} {blocked}")
    else:
        yield reason("yellow" if task.paused else "green", _on_its_way(services, reader, task), None)


def _on_its_way(services: TaskServices, reader: Reader, task: Task) -> str:
    config, state = services.config, get_state(reader, task.id)
    paused = f" {task.paused.by} has paused it, so nothing new will start." if task.paused else ""
    if task.status == "draft":
        return _not_started(reader, task) + paused
    if task.status == "queued":
        runner, project = config.runners.get(task.runner), config.projects.get(task.project)
        caps = {
            "the hub": config.max_running,
            "its mission": state.step.max_parallel if state.step else None,
            f"the runner `{task.runner}`": runner.max_running if runner else None,
            f"the project {task.project}": project.max_running if project else None,
            "its folder": 1 if task.in_place else None,
        }
        listed = ", ".join(f"{cap} for {name}" for name, cap in caps.items() if cap)
        return f"It waits for a free place. Tasks at once: {listed}.{paused}"
    if task.checking:
        return f"Keryx is checking {task.checking}.{paused}"
    if progress := services.kinds[task.kind].progress(reader, task, state):
        return progress
    if task.status == "verifying":
        return f"Keryx is checking the result.{paused}"
    doing = f"Attempt {len(task.attempts)} by {task.runner}" if task.attempts else "Its action"
    where = f" on {task.last_attempt.satellite}" if task.attempts and task.last_attempt.satellite else ""
    return f"{doing} is running{where}.{paused}"


def _folder_kept(reader: Reader, task: Task) -> str | None:
    """Say so if the task before it in its folder waits for a person."""
    is_in_the_way = task.in_place and any(
        other.in_place and other.workspace == task.workspace for other in agents_waiting(reader)
    )
    return "The task that is writing in its folder waits for an approval. See keryx inbox" if is_in_the_way else None


def _places_kept(reader: Reader, config: TaskSettings) -> str | None:
    """Say so if tasks hold places while they only wait for a person."""
    if kept := len({task.id for task in agents_waiting(reader)} - idle_tasks(reader)):
        return (
            f"More tasks wait for an approval than `max_waiting` ({config.max_waiting}) allows, so {kept} of them "
            f"{'keeps its' if kept == 1 else 'keep their'} place. See keryx inbox"
        )
    return None


def _not_started(reader: Reader, task: Task) -> str:
    if task.mission_id is None:
        return f"It is a draft: keryx start {task.id}"
    if unmet := [f"`{step.step}` ({step.outcome})" for step in needed_by(reader, task.id) if step.standing != "done"]:
        return f"It needs {first_line(', '.join(unmet), 1_000)}."
    return f"Its mission starts nothing of this kind now: keryx why {task.mission_id}"


def _about_the_project(reader: Reader, config: TaskSettings, reach: Reach) -> Iterator[Reason]:
    scope = reach.project
    for project, runner, health in failing_runners(reader, scope):
        if health.rests_until:
            message = f"The runner `{runner}` has failed {health.failures} times in a row in {project}"
            cause = "." if reach.limits else f": {health.cause}"  # it may be of any task
            yield Reason(health="red", kind="environment", message=message + cause)
    for project in config.projects:
        if scope in (None, project) and (why := project_overrun(reader, config, project)):
            yield Reason(health="red", kind="authority", message=f"The project {project} {why}.")
    if blocked := _places_kept(reader, config):
        yield Reason(health="red", kind="waiting", message=blocked)
    if number := count_actions(reader, reach, ["unknown"]):
        yield Reason(
            health="red", kind="ambiguous", message=f"Actions with an unknown outcome: {number:,}. See keryx inbox"
        )
    if number := count_failed_actions(reader, reach):
        yield Reason(
            health="yellow", kind=None, message=f"Actions that failed after approval: {number:,}. See keryx inbox"
        )
    if number := count_actions(reader, reach, ["waiting"]):
        yield Reason(
            health="yellow", kind="waiting", message=f"Actions that wait for approval: {number:,}. See keryx inbox"
        )


def _worst(reasons: Iterable[Reason]) -> Colour:
    return min((each.health for each in reasons), key=_WORST_FIRST.index, default="green")


def _sorted(reasons: Iterable[Reason]) -> tuple[Reason, ...]:
    return tuple(sorted(reasons, key=lambda each: _WORST_FIRST.index(each.health)))
