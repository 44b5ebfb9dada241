"""Follows a task until it ends, printing its progress and saying when it seems stuck."""

import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated, Any, TypeVar

from cyclopts import Parameter

from keryx.app.client import Client
from keryx.cli.output import EXIT_FAILED, EXIT_OF_VERDICT, EXIT_STILL_GOING, client, note, print_json
from keryx.core.errors import HubLost, TooMany
from keryx.core.operations import Operation
from keryx.core.records import Record
from keryx.missions.operations import TASK_STEPS
from keryx.tasks.operations import TASK_EVENTS
from keryx.tasks.records import ENDED, Task

Out = TypeVar("Out", bound=Record)
STUCK_SECONDS = 600.0
_POLL_SECONDS, _ANSWER_SECONDS, _RETRY_SECONDS = 3, 4, 1
_MISSES_TO_REPORT = 5
_FIRST_HEARTBEAT_SECONDS, _LONGEST_HEARTBEAT_SECONDS = 60, 900
Wait = Annotated[
    float | None, Parameter(help="Stop waiting after this many seconds, with exit status 5. The work continues.")
]
Detach = Annotated[bool, Parameter(help="Return as soon as the work is queued.")]


@dataclass
class ProgressMonitor:
    """Decides when to report a lost hub, a stuck task or a long silence. Times are seconds on one clock."""

    stuck_after: float
    last_line: float
    misses: int = 0
    is_stuck: bool = False
    gap: float = _FIRST_HEARTBEAT_SECONDS

    def missed(self, cause: str) -> Iterator[str]:
        self.misses += 1
        if self.misses == _MISSES_TO_REPORT:
            yield f"not responding: {cause}. Still trying; the task is stored"

    def heard(self, moment: float, status: str, idle: float, *, printed: bool) -> Iterator[str]:
        """Yield the remarks due after the hub answered. `idle` is how long ago the task last changed."""
        was_lost, was_stuck = self.misses >= _MISSES_TO_REPORT, self.is_stuck
        self.misses, self.is_stuck = 0, status in ("running", "verifying") and idle >= self.stuck_after
        if was_lost:
            yield "recovered: the hub answers again"
        if self.is_stuck and not was_stuck:
            yield f"stuck: {status}, with no sign of work for {_span(idle)}"
        elif was_stuck and not self.is_stuck:
            yield "recovered: the task is moving again"
        elif not (printed or was_lost):
            if moment - self.last_line < self.gap:
                return
            yield f"still {status}, {_span(idle)} after its last change"
            self.gap = min(2 * self.gap, _LONGEST_HEARTBEAT_SECONDS)
        self.last_line = moment


def _span(seconds: float) -> str:
    return f"{seconds / 60:.0f} min" if seconds >= 60 else f"{seconds:.0f} s"


def follow(
    hub: Client,
    task_id: str,
    wait: float | None,
    *,
    quiet: bool,
    retries: bool,
    since: Task | None,
    stuck_after: float,
) -> Task:
    """Print progress until the task stops or `wait` is over. A lost hub raises, unless `retries`."""
    cursor, task, monitor = 0, None, ProgressMonitor(stuck_after, time.monotonic())
    deadline = time.monotonic() + (float("inf") if wait is None else wait)
    while True:
        seconds = max(0, min(_POLL_SECONDS, deadline - time.monotonic())) if task and not monitor.misses else 0
        hub.timeout = seconds + _ANSWER_SECONDS if retries else hub.timeout
        try:
            page = hub.call(TASK_EVENTS, task_id=task_id, after=cursor, wait_seconds=seconds)
        except (HubLost, TooMany) as miss:
            if not retries or (task is None and time.monotonic() >= deadline):
                raise
            if task and time.monotonic() >= deadline:
                return task
            for line in monitor.missed(str(miss)):
                note(line)
            time.sleep(_RETRY_SECONDS)
            continue
        finally:
            hub.starts_a_hub = False  # that would undo a `keryx stop`
        lines = [f"task {page.task.id}"] if task is None and since is None else []
        lines += [
            each.text for each in page.progress if each.text and (since is None or each.event.at >= since.updated_at)
        ]
        task, cursor = page.task, page.progress[-1].event.seq if page.progress else cursor
        remarks = monitor.heard(time.monotonic(), task.status, page.idle_seconds, printed=bool(lines))
        for line in [*remarks, *(() if quiet else lines)]:
            note(line)
        if not page.more and (not task.is_under_way or time.monotonic() >= deadline):
            return task


def call_with_retries(hub: Client, operation: Operation[Out], **arguments: Any) -> Out:
    """Call the hub, and retry until it answers. This never starts a hub."""
    monitor, hub.starts_a_hub = ProgressMonitor(STUCK_SECONDS, 0), False
    while True:
        try:
            return hub.call(operation, **arguments)
        except (HubLost, TooMany) as miss:
            for line in monitor.missed(str(miss)):
                note(line)
            time.sleep(_RETRY_SECONDS)


def follow_or_detach(queued: Task, detach: bool, wait: float | None, as_json: bool, *, is_new: bool = True) -> int:
    if not detach:
        return follow_to_the_end(queued.id, wait, as_json, since=None if is_new else queued)
    if as_json:
        print_json(queued)
    else:
        print(queued.id)
    return 0


def follow_to_the_end(
    task_id: str, wait: float | None, as_json: bool, since: Task | None = None, stuck_after: float | None = None
) -> int:
    """Follow a task, print it, and return the exit status. Only `keryx watch` gives `stuck_after`."""
    hub = client()
    retries = stuck_after is not None or hub.url is not None
    try:
        last = follow(
            hub,
            task_id,
            wait,
            quiet=as_json,
            retries=retries,
            since=since,
            stuck_after=stuck_after or STUCK_SECONDS,
        )
    except KeyboardInterrupt:
        note(f"\nThe task continues. Follow it with `keryx watch {task_id}`, or end it with `keryx cancel {task_id}`.")
        return EXIT_STILL_GOING
    except HubLost:
        if retries:
            raise
        raise HubLost(f"the hub stopped; the task is stored, and `keryx watch {task_id}` resumes it") from None
    show(last, as_json)
    if last.verdict:
        return EXIT_OF_VERDICT[last.verdict]
    if last.status == "draft" and last.kind == "mission":
        return 0 if stuck_after is None else EXIT_STILL_GOING
    return EXIT_FAILED if last.status in ENDED else EXIT_STILL_GOING


def show(task: Task, as_json: bool) -> None:
    while len(task.tasks) < task.total_steps:
        page = client().call(TASK_STEPS, task_id=task.id, offset=len(task.tasks), limit=500)
        task = task.changed(tasks=task.tasks + page.steps, total_steps=page.total)
    if as_json:
        print_json(task)
    else:
        from keryx.cli.render import show_task

        show_task(task)
