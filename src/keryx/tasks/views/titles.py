"""Tasks as lists show them. A title is a cut of the goal until a model, if there is one, has written a gist."""

import logging
import os
import queue
import re
import threading
import time

from keryx.core.cost import Cost
from keryx.core.display import TITLE_CHARACTERS, title_of
from keryx.core.errors import KeryxError
from keryx.core.operations import Reloader
from keryx.core.records import first_line, now, printable
from keryx.db.transaction import Reader
from keryx.runners.reviewers import ask_model
from keryx.tasks.kinds import as_shown
from keryx.tasks.listing import gist_of, save_gist
from keryx.tasks.operations import ListedTask
from keryx.tasks.records import Task, TaskSummary
from keryx.tasks.services import TaskServices
from keryx.tasks.tallies import Tally, TallyKey, add_to_tally

logger = logging.getLogger(__name__)
_PROMPT = "Give this task a title of at most eight words. Answer with the title alone.\n\n"
_GOAL_SENT, _GOAL_LISTED = 2_000, 200
_MOST_WANTED, _REST_SECONDS = 200, 300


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
        same = {name: getattr(task, name) for name in (*TaskSummary.model_fields, "project", "step", "acceptance")}
        return ListedTask(**same | {"goal": goal[:_GOAL_LISTED]}, title=title, attempts=len(task.attempts))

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
