"""Holding work to its budgets. Parallel steps draw on one account as they go, so none can spend another's share."""

import contextlib
import threading
import time
from collections.abc import Iterator
from typing import NamedTuple

from keryx.model.budget import Account, Budget, Period, RenewingBudget
from keryx.model.config import Config
from keryx.model.cost import Cost
from keryx.model.errors import DatabaseLost
from keryx.model.failure import Hold
from keryx.model.record import now
from keryx.model.task import Task
from keryx.store import Reader, Store, Transaction
from keryx.store._accounts import get_account, save_account
from keryx.store._tasks import get_state, get_task, list_tasks

WHOLE_PROJECT = ""
_LOOK_SECONDS = 0.2


class Purse(NamedTuple):
    """One budget that a task draws on."""

    scope: str
    budget: Budget
    owner: str
    flag: str
    """How `keryx budget` is told of it."""


def project_budget(reader: Reader, config: Config, project: str) -> RenewingBudget | None:
    stated = _stated_budget(config, project)
    raised = account_of(reader, config, project, WHOLE_PROJECT).raised if stated else None
    return stated.raised_by(raised) if stated and raised else stated


def account_of(reader: Reader, config: Config, project: str, scope: str) -> Account:
    return get_account(reader, project, scope).within(_period(config, project, scope))


def _stated_budget(config: Config, project: str) -> RenewingBudget | None:
    return config.projects[project].budget if project in config.projects else None


def _period(config: Config, project: str, scope: str) -> Period | None:
    budget = _stated_budget(config, project) if scope == WHOLE_PROJECT else None
    return budget.period_at(now()) if budget else None


def purses(reader: Reader, config: Config, task: Task) -> list[Purse]:
    found = [Purse(task.id, task.budget, f"This {task.kind}", task.id)] if task.budget else []
    if task.mission_id and (budget := get_task(reader, task.mission_id).budget):
        found.append(Purse(task.mission_id, budget, "Its mission", task.mission_id))
    if budget := project_budget(reader, config, task.project):
        found.append(Purse(WHOLE_PROJECT, budget, f"The project {task.project}", f"--project {task.project}"))
    return found


def overrun(reader: Reader, config: Config, task: Task, *, reports_nothing: bool = False) -> Hold | None:
    """Why the task may spend no more, if that is so. `reports_nothing` is for a runner that never says its cost."""
    for purse in purses(reader, config, task):
        why = _overrun_of(reader, config, task.project, purse.scope, purse.budget)
        if is_silent := not why and reports_nothing and purse.budget.needs_figures:
            why = f"has a budget of {purse.budget.describe()}, and the cost of the runner `{task.runner}` is unknown"
        if why:
            cure = "--allow-unknown" if "unknown" in why else "with a higher --usd, --tokens or --minutes"
            message = f"{purse.owner} {why}. To go on: keryx budget {purse.flag} {cure}"
            return Hold(reason="budget", message=message, runner_reports_nothing=is_silent)
    return None


def project_overrun(reader: Reader, config: Config, project: str) -> str | None:
    budget = project_budget(reader, config, project)
    return _overrun_of(reader, config, project, WHOLE_PROJECT, budget) if budget else None


def _overrun_of(reader: Reader, config: Config, project: str, scope: str, budget: Budget) -> str | None:
    period = _period(config, project, scope)
    running = sum(
        _seconds_of_last_attempt(reader, task, period)
        for task in (list_tasks(reader, project, ["running", "waiting"]) if budget.minutes is not None else ())
        if task.has_running_attempt and scope in (WHOLE_PROJECT, task.id, task.mission_id)
    )
    why = get_account(reader, project, scope).within(period).overrun(budget, running)
    return f"{why}, which renews at {period.end:%Y-%m-%d %H:%M} UTC" if why and period else why


def charge(transaction: Transaction, config: Config, task: Task, cost: Cost) -> None:
    for scope in _scopes(config, task):
        account = account_of(transaction, config, task.project, scope).plus(cost)
        account = account.changed(
            unpriced=account.unpriced or cost.basis == "unknown", uncounted=account.uncounted or cost.tokens is None
        )
        save_account(transaction, task.project, scope, account)


def charge_ended_attempt(transaction: Transaction, config: Config, task: Task) -> None:
    """Its time, once. What it left unknown marks the totals, but a cut-off attempt alone holds nothing up."""
    if task.has_running_attempt or get_account(transaction, task.project, task.id).attempts >= len(task.attempts):
        return
    for scope in _scopes(config, task):
        seconds = _seconds_of_last_attempt(transaction, task, _period(config, task.project, scope))
        account = account_of(transaction, config, task.project, scope)
        account = account.plus(Cost()) if task.attempts[-1].cost.basis == "unknown" else account
        attempts = len(task.attempts) if scope == task.id else account.attempts
        save_account(
            transaction, task.project, scope, account.changed(seconds=account.seconds + seconds, attempts=attempts)
        )


def _scopes(config: Config, task: Task) -> list[str]:
    has_budget = _stated_budget(config, task.project) is not None
    return [task.id, *filter(None, [task.mission_id]), *[WHOLE_PROJECT] * has_budget]


def _seconds_of_last_attempt(reader: Reader, task: Task, period: Period | None) -> float:
    """An attempt that began before the period counts only from its start."""
    attempt = task.attempts[-1]
    end = attempt.ended_at.timestamp() if attempt.ended_at else time.time()
    seconds = end - attempt.started_at.timestamp() - get_state(reader, task.id).waited_by(end)
    return max(0, min(seconds, end - period.start.timestamp()) if period else seconds)


class Meter(threading.Event):
    """The stop signal of one attempt: set when its task is told to stop, or a budget is used up."""

    def __init__(self, store: Store, config: Config, task_id: str, stop: threading.Event) -> None:
        super().__init__()
        self._store, self._config, self._task_id, self._stop = store, config, task_id, stop
        self.hold: Hold | None = None

    def is_set(self) -> bool:
        return self.hold is not None or self._stop.is_set()

    def look(self) -> None:
        with self._store.read() as reader:
            self.hold = self.hold or overrun(reader, self._config, get_task(reader, self._task_id))

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        """For the clock, for what others spend from the same budget, and for a budget that is set meanwhile."""
        ended = threading.Event()

        def watch() -> None:
            while not ended.wait(_LOOK_SECONDS):
                with contextlib.suppress(DatabaseLost):
                    self.look()

        threading.Thread(target=watch, name="keryx-meter", daemon=True).start()
        try:
            yield
        finally:
            ended.set()
