"""The operations that only read, and waiting for a task to change."""

from pathlib import Path

from keryx.core.errors import NotFound
from keryx.core.operations import Reloader, handles
from keryx.core.principals import Caller
from keryx.core.records import now
from keryx.db.journal import events_of
from keryx.db.store import Store
from keryx.db.waiters import Waiters
from keryx.tasks.evidence import evidence_text, progress_line
from keryx.tasks.kinds import as_shown
from keryx.tasks.listing import TaskFilter, search_tasks, tasks_matching
from keryx.tasks.operations import (
    TASK_EVENTS,
    TASK_EVIDENCE,
    TASK_GET,
    TASK_LIST,
    EvidencePage,
    Progress,
    ProgressPage,
    TaskEvents,
    TaskEvidence,
    TaskGet,
)
from keryx.tasks.queries import find_task, get_state, get_task, reaches_task, task_by_key
from keryx.tasks.records import ACTIVE, Task, searched_text
from keryx.tasks.runner_input import assignment_of
from keryx.tasks.services import TaskServices
from keryx.tasks.step_queries import steps_standing
from keryx.tasks.summaries import TaskList, TaskPage
from keryx.tasks.views.task import Titles
from keryx.tasks.visibility import seen_by

_EVENTS_PER_PAGE, _MOST_WORDS = 200, 8


class TaskReading:
    def __init__(self, store: Store, reloader: Reloader[TaskServices], waiters: Waiters, titles: Titles) -> None:
        self._store, self._reloader, self._waiters, self._titles = store, reloader, waiters, titles

    @handles(TASK_GET)
    async def get(self, caller: Caller, request: TaskGet) -> Task:
        task = self._find(caller, request.task_id)
        return await self.until_settled(task, request.wait_seconds)

    async def until_settled(self, task: Task, seconds: float) -> Task:
        """Wait until the task has ended or waits for a person."""
        if seconds <= 0 or task.status not in ACTIVE:
            return task

        def look() -> Task:
            with self._store.read() as reader:
                return get_task(reader, task.id)

        return await self._waiters.until(task.id, seconds, look, lambda latest: latest.status not in ACTIVE)

    @handles(TASK_EVENTS)
    async def events(self, caller: Caller, request: TaskEvents) -> ProgressPage:
        who, task_id = caller.principal, self._find(caller, request.task_id).id

        def look() -> ProgressPage:
            with self._store.read() as reader:
                events = events_of(reader, task_id, request.after, _EVENTS_PER_PAGE, who.reach)
                task = seen_by(who, reader, get_task(reader, task_id))
                running = steps_standing(reader, task_id, "active", _EVENTS_PER_PAGE) if task.kind == "mission" else []
                more = bool(events_of(reader, task_id, events[-1].seq if events else request.after, 1, who.reach))
            lines = [Progress(event=each, text=progress_line(self._reloader.current, task, each)) for each in events]
            idle = max(0, (now() - max(each.updated_at for each in [task, *running])).total_seconds())
            return ProgressPage(progress=tuple(lines), task=self.shown(task), more=more, idle_seconds=idle)

        return await self._waiters.until(task_id, request.wait_seconds, look, lambda page: bool(page.progress))

    @handles(TASK_LIST)
    def list(self, caller: Caller, request: TaskList) -> TaskPage:
        wanted = TaskFilter(
            request.status,
            request.verdict,
            request.runner,
            request.search.casefold().split()[:_MOST_WORDS],
            request.paused,
        )
        redactor = self._reloader.latest_usable().redactor

        def is_shown_match(task: Task) -> bool:
            """Whether the words match the masked goal. Otherwise a search would reveal a secret letter by letter."""
            return all(
                word in searched_text(task.id, redactor.text(task.goal), task.workspace) for word in wanted.words
            )

        with self._store.read() as reader:
            if request.idempotency_key:
                task = task_by_key(reader, caller.principal.project, request.idempotency_key)
                keyed = (
                    (self._titles.of(reader, task),)
                    if task and reaches_task(reader, caller.principal.reach, task.id)
                    else ()
                )
                return TaskPage(tasks=keyed, next=None)
            found = search_tasks(reader, caller.principal.reach, wanted, request.before, request.limit + 1)
            page = [self._titles.listed(reader, *each) for each in found[: request.limit] if is_shown_match(each.task)]
            if missions := {each.mission_id for each in page if each.mission_id}:
                also = {
                    each for each in tasks_matching(reader, wanted, missions) if is_shown_match(get_task(reader, each))
                }
                page = [each.changed(counted_in_mission=each.mission_id in also) for each in page]
        return TaskPage(tasks=tuple(page), next=page[-1].id if page and len(found) > request.limit else None)

    def shown(self, task: Task) -> Task:
        if task.has_own_agent:  # nothing is added to it, and most calls are about one
            return task
        with self._store.read() as reader:
            return as_shown(self._reloader.current, reader, task)

    @handles(TASK_EVIDENCE)
    def evidence(self, caller: Caller, request: TaskEvidence) -> EvidencePage:
        services, task = self._reloader.current, self._find(caller, request.task_id)
        with self._store.read() as reader:
            state = get_state(reader, task.id)
        services.runners.learn_secrets(assignment_of(state))
        # Redacted whole, since a page could end in the middle of a secret.
        text = services.redactor.text(
            evidence_text(services, caller.principal, task, state, request.part, request.attempt)
        )
        end = request.offset + request.limit
        return EvidencePage(
            task_id=task.id,
            part=request.part,
            text=text[request.offset : end],
            total=len(text),
            next_offset=end if end < len(text) else None,
        )

    def artifact(self, caller: Caller, task_id: str, name: str) -> Path:
        task = self._find(caller, task_id)
        task.require_its_files()
        for artifact in task.artifacts:
            if artifact.name == name:
                return self._reloader.current.blobs.path(artifact.sha256)
        raise NotFound(f"task {task.id} has no artifact {name[:100]!r}")

    def _find(self, caller: Caller, task_id: str) -> Task:
        with self._store.read() as reader:
            return seen_by(caller.principal, reader, find_task(reader, task_id, caller.principal.reach))
