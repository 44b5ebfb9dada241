"""The operations that only read, and waiting for a task to change."""

from pathlib import Path

from keryx import __version__
from keryx.hub._case import assignment_of
from keryx.hub._evidence import evidence_text, progress_line
from keryx.hub._kit import Kits
from keryx.hub._titles import Titles
from keryx.hub._waiters import Waiters
from keryx.hub._withholding import seen_by
from keryx.hub.missions import as_shown, steps_of
from keryx.model.errors import NotFound
from keryx.model.principal import Caller
from keryx.model.record import now
from keryx.model.task import ACTIVE, Task, searched_text
from keryx.operations import shapes
from keryx.operations.mission_shapes import StepPage, TaskSteps
from keryx.store import Sieve, Store
from keryx.store._journal import events_of
from keryx.store._listing import search_tasks
from keryx.store._steps import steps_standing
from keryx.store._tasks import find_task, get_state, get_task, reaches_task, task_by_key

_EVENTS_PER_PAGE, _MOST_WORDS = 200, 8


class Queries:
    def __init__(self, store: Store, kits: Kits, waiters: Waiters, titles: Titles) -> None:
        self._store, self._kits, self._waiters, self._titles = store, kits, waiters, titles

    async def get(self, caller: Caller, request: shapes.TaskGet) -> Task:
        task = self._find(caller, request.task_id)
        return await self.until_settled(task, request.wait_seconds)

    async def until_settled(self, task: Task, seconds: float) -> Task:
        """Until it has ended or waits for a person."""
        if seconds <= 0 or task.status not in ACTIVE:
            return task

        def look() -> Task:
            with self._store.read() as reader:
                return get_task(reader, task.id)

        return await self._waiters.until(task.id, seconds, look, lambda latest: latest.status not in ACTIVE)

    async def events(self, caller: Caller, request: shapes.TaskEvents) -> shapes.ProgressPage:
        who, task_id = caller.principal, self._find(caller, request.task_id).id

        def look() -> shapes.ProgressPage:
            with self._store.read() as reader:
                events = events_of(reader, task_id, request.after, _EVENTS_PER_PAGE, who.reach)
                task = seen_by(who, reader, get_task(reader, task_id))
                at_work = steps_standing(reader, task_id, "active", _EVENTS_PER_PAGE) if task.kind == "mission" else []
                more = bool(events_of(reader, task_id, events[-1].seq if events else request.after, 1, who.reach))
            lines = [shapes.Progress(event=each, text=progress_line(self._kits.current, task, each)) for each in events]
            idle = max(0, (now() - max(each.updated_at for each in [task, *at_work])).total_seconds())
            return shapes.ProgressPage(progress=tuple(lines), task=self.shown(task), more=more, idle_seconds=idle)

        return await self._waiters.until(task_id, request.wait_seconds, look, lambda page: bool(page.progress))

    def list(self, caller: Caller, request: shapes.TaskList) -> shapes.TaskPage:
        sieve = Sieve(request.status, request.verdict, request.runner, request.search.casefold().split()[:_MOST_WORDS])
        redactor = self._kits.latest_usable().redactor

        def is_shown_match(task: Task) -> bool:
            """Or a search would tell, letter by letter, a secret that is masked in the goal."""
            return all(word in searched_text(task.id, redactor.text(task.goal), task.workspace) for word in sieve.words)

        with self._store.read() as reader:
            if request.idempotency_key:
                task = task_by_key(reader, caller.principal.project, request.idempotency_key)
                keyed = (
                    (self._titles.of(reader, task),)
                    if task and reaches_task(reader, caller.principal.reach, task.id)
                    else ()
                )
                return shapes.TaskPage(tasks=keyed, next=None)
            found = search_tasks(reader, caller.principal.reach, sieve, request.before, request.limit + 1)
            page = [self._titles.listed(reader, *each) for each in found[: request.limit] if is_shown_match(each.task)]
        return shapes.TaskPage(tasks=tuple(page), next=page[-1].id if page and len(found) > request.limit else None)

    def shown(self, task: Task) -> Task:
        if task.kind != "mission":
            return task
        with self._store.read() as reader:
            return as_shown(self._kits.current, reader, task)

    def steps(self, caller: Caller, request: TaskSteps) -> StepPage:
        with self._store.read() as reader:
            mission = find_task(reader, request.task_id, caller.principal.reach)
            steps, total = steps_of(self._kits.current, reader, mission, request.offset, request.limit)
        return StepPage(steps=steps, total=total)

    def evidence(self, caller: Caller, request: shapes.TaskEvidence) -> shapes.EvidencePage:
        kit, task = self._kits.current, self._find(caller, request.task_id)
        with self._store.read() as reader:
            work = get_state(reader, task.id)
        kit.runners.learn_secrets(assignment_of(work))
        # Redacted whole, since a page could end in the middle of a secret.
        text = kit.redactor.text(evidence_text(kit, caller.principal, task, work, request.part, request.attempt))
        end = request.offset + request.limit
        return shapes.EvidencePage(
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
                return self._kits.current.blobs.path(artifact.sha256)
        raise NotFound(f"task {task.id} has no artifact {name[:100]!r}")

    def status(self, caller: Caller, request: shapes.Nothing) -> shapes.HubStatus:
        kit = self._kits.current
        return shapes.HubStatus(version=__version__, sandbox=kit.sandbox.available, warm_agents=kit.runners.warm)

    def _find(self, caller: Caller, task_id: str) -> Task:
        with self._store.read() as reader:
            return seen_by(caller.principal, reader, find_task(reader, task_id, caller.principal.reach))
