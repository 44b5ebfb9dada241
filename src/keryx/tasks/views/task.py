"""A task as a list shows it, and as a page does, with its evidence in a size that the page can hold.

A title is a cut of the goal until a model, if there is one, has written a gist.
"""

import contextlib
import json
import logging
import os
import queue
import re
import threading
import time
from dataclasses import dataclass

from keryx.core.cost import Cost
from keryx.core.display import TITLE_CHARACTERS, title_of
from keryx.core.errors import KeryxError, NotFound
from keryx.core.operations import Reloader, handles
from keryx.core.principals import Caller
from keryx.core.records import first_line, now, printable
from keryx.db.store import Store
from keryx.db.transaction import Reader
from keryx.runners.reviewers import ask_model
from keryx.tasks.kinds import as_shown
from keryx.tasks.listing import BETWEEN_RUNNERS, Tally, TallyKey, add_to_tally, gist_of, save_gist, work_on_mission
from keryx.tasks.operations import TaskRef
from keryx.tasks.queries import count_tool_calls, find_task, get_state, tool_calls_from
from keryx.tasks.records import Task
from keryx.tasks.runner_input import assignment_of
from keryx.tasks.services import TaskServices
from keryx.tasks.summaries import ListedTask, TaskSummary
from keryx.tasks.views.moves import moves_of
from keryx.tasks.views.operations import TASK_LOG, LoggedCall, LogPage, TaskLog
from keryx.tasks.views.task_operations import TASK_FAILURE, TASK_VIEW, FailedTest, FailureQuery, Signature, TaskView
from keryx.tasks.visibility import seen_by
from keryx.verify.requirements import Requirements

logger = logging.getLogger(__name__)
_PROMPT = "Give this task a title of at most eight words. Answer with the title alone.\n\n"
_GOAL_SENT, _GOAL_LISTED = 2_000, 200
_MOST_WANTED, _REST_SECONDS = 200, 300
_OUTPUT_BYTES = 16_000


class Titles:
    """Lists tasks with their titles.

    A model's gist is fetched in the background, only for tasks that somebody has listed.
    """

    def __init__(self, reloader: Reloader[TaskServices]) -> None:
        self._reloader, self._rests_until = reloader, 0.0
        self._wanted: queue.Queue[Task] = queue.Queue(_MOST_WANTED)
        self._lock, self._ids = threading.Lock(), set[str]()
        threading.Thread(target=self._write_gists, name="keryx-gists", daemon=True).start()

    def listed(self, reader: Reader, task: Task, gist: str | None) -> ListedTask:
        services = self._reloader.current
        goal = services.redactor.text(task.goal)  # before the cut, which could fall in a secret
        title = gist or title_of(goal)
        if gist is None and services.config.titles and title != goal.strip():
            self._want(task)
        task = as_shown(services, reader, task, 0)
        same = {
            name: getattr(task, name)
            for name in (*TaskSummary.model_fields, "project", "step", "mission_id", "acceptance", "delivered")
        }
        same |= {"goal": goal[:_GOAL_LISTED], "attempts": len(task.attempts)}
        if task.kind == "mission":
            runners, step_attempts = work_on_mission(reader, task.id)
            same |= {"runner": BETWEEN_RUNNERS.join(runners), "attempts": len(task.attempts) + step_attempts}
        return ListedTask(**same, title=title, paused=task.is_paused)

    def of(self, reader: Reader, task: Task) -> ListedTask:
        return self.listed(reader, task, gist_of(reader, task.id))

    def _want(self, task: Task) -> None:
        with self._lock:
            if task.id not in self._ids and not self._wanted.full():
                self._ids.add(task.id)
                self._wanted.put(task)

    def _write_gists(self) -> None:
        while True:
            task = self._wanted.get()
            try:
                if time.monotonic() >= self._rests_until:
                    _write_gist(self._reloader.current, task)
            except Exception as error:
                logger.warning(
                    "no gists for %d s: %s", _REST_SECONDS, error, exc_info=not isinstance(error, KeryxError)
                )
                self._rests_until = time.monotonic() + _REST_SECONDS
            with self._lock:
                self._ids.discard(task.id)


def _write_gist(services: TaskServices, task: Task) -> None:
    if (model := services.config.titles) is None:
        return
    services.redactor.learn([os.environ.get(model.api_key_env or "", "")])
    costs: list[Cost] = []
    answer = ask_model(model, costs.append, _PROMPT + services.redactor.text(task.goal)[:_GOAL_SENT])
    answer = re.sub(r"<think>.*?</think>|\x00", "", services.redactor.text(printable(answer)), flags=re.DOTALL)
    with services.store.write() as transaction:
        save_gist(transaction, task.id, first_line(answer.strip().strip("\"'*#"), TITLE_CHARACTERS).strip())
        for cost in costs:
            add_to_tally(transaction, task.project, TallyKey.at(now(), "(titles)", model.model), Tally.of_cost(cost))


@dataclass(frozen=True)
class TaskViews:
    store: Store
    reloader: Reloader[TaskServices]
    titles: Titles

    @handles(TASK_VIEW)
    def view(self, caller: Caller, request: TaskRef) -> TaskView:
        services = self.reloader.current
        with self.store.read() as reader:
            task = find_task(reader, request.task_id, caller.principal.reach)
            state, title = get_state(reader, task.id), self.titles.of(reader, task).title
            task = as_shown(services, reader, seen_by(caller.principal, reader, task))
            moves = moves_of(services, reader, caller.principal, task, state)
        services.runners.learn_secrets(assignment_of(state))
        receipt, key = services.signer.own_receipt(task.receipt) if task.receipt else None, services.signer.public_key
        signature = Signature(is_valid=bool(receipt), issued_at=receipt and receipt.issued_at, public_key=key.decode())
        spec = state.spec
        return TaskView(
            task=task,
            title=title,
            claims=(receipt.judgement.claims if receipt else state.claims) if task.report else (),
            outputs=_outputs(services, task),
            failures={
                each.failures: tuple(_failures(services, each.failures)) for each in task.checks if each.failures
            },
            asked=Requirements(
                checks=spec.checks, setup=spec.setup, may_change=spec.may_change, require=state.criteria.require
            ),
            moves=moves,
            signature=signature if task.receipt else None,
        )

    @handles(TASK_FAILURE)
    def failure(self, caller: Caller, request: FailureQuery) -> FailedTest:
        with self.store.read() as reader:
            task = seen_by(caller.principal, reader, find_task(reader, request.task_id, caller.principal.reach))
        is_its_own = any(each.failures == request.failures for each in task.checks)
        failures = list(_failures(self.reloader.current, request.failures).items()) if is_its_own else []
        if request.number >= len(failures):
            raise NotFound(f"task {task.id} has no such failing test now; open it again")
        name, output = failures[request.number]
        return FailedTest(name=name, output=output)

    @handles(TASK_LOG)
    def log(self, caller: Caller, request: TaskLog) -> LogPage:
        with self.store.read() as reader:
            task_id = find_task(reader, request.task_id, caller.principal.reach).id
            total = count_tool_calls(reader, task_id)
            start = max(0, total - request.limit) if request.start is None else request.start
            found = enumerate(tool_calls_from(reader, task_id, start, request.limit), start)
            calls = tuple(LoggedCall.of(position, *each) for position, each in found)  # stored redacted
        return LogPage(calls=calls, total=max(total, start + len(calls)) if calls else total)


def _outputs(services: TaskServices, task: Task) -> dict[str, str]:
    outputs = {}
    for digest in filter(None, (check.output for check in task.checks)):
        with contextlib.suppress(NotFound):
            outputs[digest] = services.blobs.get(digest)[-_OUTPUT_BYTES:].decode(errors="replace")  # stored redacted
    return outputs


def _failures(services: TaskServices, digest: str) -> dict[str, str]:
    with contextlib.suppress(NotFound):
        return dict(json.loads(services.blobs.get(digest)))  # stored redacted
    return {}
