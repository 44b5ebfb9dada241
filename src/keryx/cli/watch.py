"""Follows tasks until they end, printing their progress and saying when one seems stuck."""

import math
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from types import MappingProxyType
from typing import Annotated, Any, TypeVar

from cyclopts import Parameter

from keryx.app.client import Client
from keryx.cli.output import EXIT_FAILED, EXIT_OF_VERDICT, EXIT_STILL_GOING, AsJson, client, note, print_json
from keryx.core.errors import Conflict, HubLost, TooMany
from keryx.core.operations import Operation
from keryx.core.records import Record
from keryx.missions.operations import TASK_STEPS
from keryx.tasks.operations import TASK_EVENTS, TASK_GET, TASK_LIST, ProgressPage
from keryx.tasks.records import ACTIVE, ENDED, Task
from keryx.tasks.views.operations import EVENTS_READ, FROM_NOW

Out = TypeVar("Out", bound=Record)
STUCK_SECONDS = 600.0
_POLL_SECONDS, _ANSWER_SECONDS, _RETRY_SECONDS = 3, 4, 1
_MISSES_TO_REPORT = 5
_REREAD_SECONDS = 30
_LATELY = timedelta(hours=1)
_AT_WORK = ("running", "verifying")
_OPEN = (*sorted(ACTIVE), "waiting")
_WORST_FIRST = (EXIT_STILL_GOING, EXIT_FAILED, *(EXIT_OF_VERDICT[each] for each in ("refuted", "unproven", "verified")))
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
    is_for_several: bool = False

    def missed(self, cause: str) -> Iterator[str]:
        self.misses += 1
        if self.misses == _MISSES_TO_REPORT:
            yield f"not responding: {cause}. Still trying; {'every' if self.is_for_several else 'the'} task is stored"

    def heard(self, moment: float, status: str, idle: float, *, printed: bool) -> Iterator[str]:
        """Yield the remarks due after the hub answered. `idle` is how long ago the task last changed."""
        was_lost, was_stuck = self.misses >= _MISSES_TO_REPORT, self.is_stuck
        self.misses, self.is_stuck = 0, status in _AT_WORK and idle >= self.stuck_after
        if was_lost:
            yield "recovered: the hub answers again"
        if self.is_stuck and not was_stuck:
            yield f"stuck: {status}, with no sign of work for {_span(idle)}"
        elif was_stuck and not self.is_stuck:
            yield "recovered: the task is moving again"
        elif not (printed or was_lost):
            if moment - self.last_line < self.gap:
                return
            yield f"still {status}, {_span(idle)} after {'their' if self.is_for_several else 'its'} last change"
            self.gap = min(2 * self.gap, _LONGEST_HEARTBEAT_SECONDS)
        self.last_line = moment


def _span(seconds: float) -> str:
    return f"{seconds / 60:.0f} min" if seconds >= 60 else f"{seconds:.0f} s"


def _lines(page: ProgressPage, since: Task | None) -> list[str]:
    return [each.text for each in page.progress if each.text and (since is None or each.event.at >= since.updated_at)]


def watch(*task_ids: str, wait: Wait = None, stuck_after: float = STUCK_SECONDS, as_json: AsJson = False) -> int:
    """Follow tasks until they end, even if the hub restarts, and exit with the worst one's status.

    With no id, it follows all that are open, and counts apart those that ended in the hour before it began. With
    exactly one, --json gives that task, and otherwise a list.

    Args:
        stuck_after: Say that a task is stuck after this many seconds with no sign of work.
    """
    if len(task_ids) == 1:
        return follow_to_the_end(task_ids[0], wait, as_json, stuck_after=stuck_after)
    followed = task_ids or _open_task_ids()
    earlier = {} if task_ids or as_json else _ended_lately(but=followed)
    group = TaskGroup(followed, {}, quiet=as_json, stuck_after=stuck_after)
    try:
        for task in group.follow(wait):
            if not as_json:
                show(task, as_json=False)
                print(flush=True)
    except KeyboardInterrupt:
        note("\nThe tasks continue. Follow them with `keryx watch`, or end one with `keryx cancel ID`.")
        return EXIT_STILL_GOING
    tasks = list({task.id: task for task in group.tasks}.values())
    print_json([_with_all_steps(task) for task in tasks]) if as_json else print(_summary(tasks))
    if earlier:
        print(f"Ended in the hour before this watch, {_tally(earlier)}\n`keryx tasks` lists them.")
    return min(map(exit_status, tasks), key=_WORST_FIRST.index, default=0)


def _open_task_ids() -> list[str]:
    """List the tasks and missions that have started and not ended, oldest first."""
    hub = client()
    cursor = hub.call(EVENTS_READ, after=FROM_NOW).cursor
    created: dict[str, datetime] = {}
    for status in _OPEN:
        pages = [hub.call(TASK_LIST, status=status, limit=200)]
        while pages[-1].next:
            pages.append(hub.call(TASK_LIST, status=status, limit=200, before=pages[-1].next))
        created |= {task.id: task.created_at for page in pages for task in page.tasks}
    # One that changed its status between two lists may be in neither.
    for task_id in _changed_since(hub, cursor, 0)[0] - created.keys():
        if (task := hub.call(TASK_GET, task_id=task_id)).status in _OPEN and task.step is None:
            created[task.id] = task.created_at
    return sorted(created, key=created.__getitem__)


def _ended_lately(but: Sequence[str]) -> dict[str, str]:
    """Map those of the newest tasks that have just ended to their outcomes. They may be what the person came for."""
    since, newest = datetime.now(UTC) - _LATELY, client().call(TASK_LIST, limit=200).tasks
    ended = (task for task in reversed(newest) if task.status in ENDED and task.updated_at >= since)
    return {task.id: task.delivered or task.outcome for task in ended if task.id not in but}


def _changed_since(hub: Client, cursor: int, wait: float) -> tuple[set[str], int]:
    """Return the ids of the tasks with events after a cursor of the journal, and the next cursor."""
    pages = [hub.call(EVENTS_READ, after=cursor, limit=500, wait_seconds=wait)]
    while pages[-1].more:
        pages.append(hub.call(EVENTS_READ, after=pages[-1].cursor, limit=500))
    return {event.task_id for page in pages for event in page.events if event.task_id}, pages[-1].cursor


def _summary(tasks: Sequence[Task]) -> str:
    if not tasks:
        return "No task is open."
    worst_first = sorted(tasks, key=lambda each: _WORST_FIRST.index(exit_status(each)))
    return _tally({task.id: (task.landing and task.delivered) or task.outcome for task in worst_first})


def _tally(outcomes: Mapping[str, str]) -> str:
    """Count tasks by their outcomes, and name those that need a look."""
    ids = defaultdict(list)
    for task_id, outcome in outcomes.items():
        ids[outcome].append(task_id)
    counts = ", ".join(f"{len(its)} {outcome}" for outcome, its in ids.items())
    fine = ("verified", "landed", "applied", *ACTIVE)
    named = [f"  {outcome:9}  {' '.join(its)}" for outcome, its in ids.items() if outcome not in fine]
    return "\n".join([f"{len(outcomes)} task{'s' * (len(outcomes) > 1)}: {counts}", *named])


def follow_all(
    task_ids: Sequence[str], wait: float | None, as_json: bool, since: Mapping[str, Task] = MappingProxyType({})
) -> list[Task]:
    """Print the tasks' progress until all have stopped or `wait` is over, and return them in the given order.

    `since` has, by its full id, the state of a task after which its events are news. Ctrl-C is the caller's to catch.
    """
    group = TaskGroup(task_ids, since, quiet=as_json, stuck_after=STUCK_SECONDS)
    for _ in group.follow(wait):
        pass
    return group.tasks


@dataclass
class _Followed:
    task: Task
    monitor: ProgressMonitor
    cursor: int = 0
    read_at: float = 0


class TaskGroup:
    """Follows any number of tasks with one long poll on the journal, and reads only those that it names."""

    def __init__(self, task_ids: Sequence[str], since: Mapping[str, Task], *, quiet: bool, stuck_after: float) -> None:
        self._hub, self._since, self._quiet, self._stuck_after = client(), since, quiet, stuck_after
        self._given = task_ids
        self._by_given: dict[str, _Followed] = {}
        self._by_id: dict[str, _Followed] = {}
        self._unread: set[str] = set()
        self._cursor = FROM_NOW
        self._last_news = time.monotonic()
        self._monitor = ProgressMonitor(stuck_after, self._last_news, is_for_several=True)

    @property
    def tasks(self) -> list[Task]:
        """The tasks as last read, in the given order."""
        return [self._by_given[each].task for each in self._given]

    def follow(self, wait: float | None) -> Iterator[Task]:
        """Yield each task as it stops, and the others when `wait` is over."""
        deadline = time.monotonic() + (math.inf if wait is None else wait)
        going = self._find_all(deadline)
        while going:
            try:
                self._await_news(going, max(0, min(_POLL_SECONDS, deadline - time.monotonic())))
                printed = False
                for each in [each for each in going.values() if self._is_due(each)]:
                    printed |= self._read(each)
                    if not each.task.is_under_way:
                        yield going.pop(each.task.id).task
                moment, status = time.monotonic(), f"waiting for {len(going)} of {len(self._by_id)}"
                for line in self._monitor.heard(moment, status, moment - self._last_news, printed=printed or not going):
                    note(line)
            except (HubLost, TooMany) as miss:
                self._missed(miss)
            if time.monotonic() >= deadline:
                break
        yield from (each.task for each in going.values())

    def _find_all(self, deadline: float) -> dict[str, _Followed]:
        """Resolve every id before anything is printed, so that a wrong one fails at once."""
        for given in self._given:
            while given not in self._by_given:
                try:
                    task = self._hub.call(TASK_GET, task_id=given)
                except (HubLost, TooMany) as miss:
                    if time.monotonic() >= deadline:
                        raise
                    self._missed(miss)
                else:
                    only_if_stuck = ProgressMonitor(self._stuck_after, 0, gap=math.inf)
                    self._by_given[given] = self._by_id.setdefault(task.id, _Followed(task, only_if_stuck))
                finally:
                    self._hub.starts_a_hub = False  # that would undo a `keryx stop`
        return dict(self._by_id)

    def _await_news(self, going: Mapping[str, _Followed], seconds: float) -> None:
        is_first = self._cursor == FROM_NOW
        seconds = 0 if is_first or self._monitor.misses else seconds
        self._hub.timeout = seconds + _ANSWER_SECONDS
        try:
            changed, self._cursor = _changed_since(self._hub, self._cursor, seconds)
        except Conflict:  # the journal was pruned or restored while the hub was away
            self._cursor = FROM_NOW
            return self._await_news(going, 0)
        self._unread |= going.keys() if is_first else going.keys() & changed
        return None

    def _is_due(self, each: _Followed) -> bool:
        """Whether it has news, or may be stuck. Only the hub can tell that: a mission's work is in its steps."""
        is_stale = time.monotonic() - each.read_at >= min(self._stuck_after, _REREAD_SECONDS)
        return each.task.id in self._unread or (is_stale and each.task.status in _AT_WORK)

    def _read(self, each: _Followed) -> bool:
        """Print a task's new lines, and return whether it had any."""
        task_id, has_lines, more = each.task.id, False, True
        prefix = f"{task_id}  " if len(self._by_id) > 1 else ""
        while more:
            page = self._hub.call(TASK_EVENTS, task_id=task_id, after=each.cursor)
            each.task, each.read_at, more = page.task, time.monotonic(), page.more
            if page.progress:
                each.cursor, self._last_news = page.progress[-1].event.seq, each.read_at
            lines = _lines(page, self._since.get(task_id))
            remarks = each.monitor.heard(each.read_at, page.task.status, page.idle_seconds, printed=bool(lines))
            for text in [*remarks, *(() if self._quiet else lines)]:
                note("\n".join(prefix + line for line in text.split("\n")))
            has_lines |= bool(lines)
        self._unread.discard(task_id)
        return has_lines

    def _missed(self, miss: Exception) -> None:
        for line in self._monitor.missed(str(miss)):
            note(line)
        time.sleep(_RETRY_SECONDS)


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
        lines += _lines(page, since)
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
    is_a_new_plan = last.status == "draft" and last.kind == "mission" and stuck_after is None
    return 0 if is_a_new_plan else exit_status(last)


def exit_status(task: Task) -> int:
    if (landing := task.landing) and landing.status == "landed" and task.is_wanted:
        return 0
    if landing and landing.is_open and task.is_wanted:
        return EXIT_STILL_GOING
    if landing and landing.status == "stopped" and task.is_wanted:
        return EXIT_OF_VERDICT[landing.verdict] if landing.verdict else EXIT_FAILED
    if task.verdict:
        return EXIT_OF_VERDICT[task.verdict]
    return EXIT_FAILED if task.status in ENDED else EXIT_STILL_GOING


def _with_all_steps(task: Task) -> Task:
    while len(task.tasks) < task.total_steps:
        page = client().call(TASK_STEPS, task_id=task.id, offset=len(task.tasks), limit=500)
        task = task.changed(tasks=task.tasks + page.steps, total_steps=page.total)
    return task


def show(task: Task, as_json: bool) -> None:
    task = _with_all_steps(task)
    if as_json:
        print_json(task)
    else:
        from keryx.cli.render import show_task

        show_task(task)
