"""Holding work to its budgets. Parallel steps draw on one account as they go, so none can spend another's share."""

import contextlib
import threading
import time
from collections.abc import Iterator
from typing import NamedTuple

import sqlalchemy as sa

from keryx.core.cost import Cost
from keryx.core.errors import DatabaseLost
from keryx.core.records import now
from keryx.db.schema import accounts
from keryx.db.store import Store
from keryx.db.transaction import Reader, Transaction, fetch
from keryx.tasks.budget_records import Account, Budget, Period, RenewingBudget
from keryx.tasks.queries import get_state, get_task, list_tasks
from keryx.tasks.records import Hold, Task
from keryx.tasks.settings import TaskSettings

WHOLE_PROJECT = ""
_LOOK_SECONDS = 0.2
_ACCOUNT = sa.select(accounts.c.account).where(
    accounts.c.project == sa.bindparam("project"), accounts.c.scope == sa.bindparam("scope")
)
_ADD_ACCOUNT = accounts.insert()
_UPDATE_ACCOUNT = accounts.update().filter_by(project=sa.bindparam("of_project"), scope=sa.bindparam("of_scope"))


class BudgetScope(NamedTuple):
    """One budget that a task draws on."""

    scope: str
    budget: Budget
    owner: str
    flag: str
    """How `keryx budget` is told of it."""


def project_budget(reader: Reader, config: TaskSettings, project: str) -> RenewingBudget | None:
    stated = _stated_budget(config, project)
    raised = account_of(reader, config, project, WHOLE_PROJECT).raised if stated else None
    return stated.raised_by(raised) if stated and raised else stated


def account_of(reader: Reader, config: TaskSettings, project: str, scope: str) -> Account:
    return get_account(reader, project, scope).within(_period(config, project, scope))


def _stated_budget(config: TaskSettings, project: str) -> RenewingBudget | None:
    return config.projects[project].budget if project in config.projects else None


def _period(config: TaskSettings, project: str, scope: str) -> Period | None:
    budget = _stated_budget(config, project) if scope == WHOLE_PROJECT else None
    return budget.period_at(now()) if budget else None


def budget_scopes(reader: Reader, config: TaskSettings, task: Task) -> list[BudgetScope]:
    found = [BudgetScope(task.id, task.budget, f"This {task.kind}", task.id)] if task.budget else []
    for whole in (get_task(reader, each) for each in task.part_of):
        found += [BudgetScope(whole.id, whole.budget, f"Its {whole.kind}", whole.id)] if whole.budget else []
    if budget := project_budget(reader, config, task.project):
        found.append(BudgetScope(WHOLE_PROJECT, budget, f"The project {task.project}", f"--project {task.project}"))
    return found


class Exhaustion(NamedTuple):
    drawn_on: BudgetScope
    why: str
    runner_reports_nothing: bool


def exhausted_budget(reader: Reader, config: TaskSettings, task: Task, *, reports_nothing: bool) -> Exhaustion | None:
    """Find a budget that lets a task spend no more. `reports_nothing` is for a runner that never says its cost."""
    for drawn_on in budget_scopes(reader, config, task):
        if why := _overrun_of(reader, config, task.project, drawn_on.scope, drawn_on.budget):
            return Exhaustion(drawn_on, why, runner_reports_nothing=False)
        if reports_nothing and drawn_on.budget.needs_figures:
            why = f"has a budget of {drawn_on.budget.describe()}, and the cost of the runner `{task.runner}` is unknown"
            return Exhaustion(drawn_on, why, runner_reports_nothing=True)
    return None


def overrun(reader: Reader, config: TaskSettings, task: Task, *, reports_nothing: bool = False) -> Hold | None:
    """Return the hold of a task that may spend no more."""
    if (found := exhausted_budget(reader, config, task, reports_nothing=reports_nothing)) is None:
        return None
    cure = "--allow-unknown" if "unknown" in found.why else "with a higher --usd, --tokens or --minutes"
    message = f"{found.drawn_on.owner} {found.why}. To go on: keryx budget {found.drawn_on.flag} {cure}"
    return Hold(reason="budget", message=message, runner_reports_nothing=found.runner_reports_nothing)


def project_overrun(reader: Reader, config: TaskSettings, project: str) -> str | None:
    budget = project_budget(reader, config, project)
    return _overrun_of(reader, config, project, WHOLE_PROJECT, budget) if budget else None


def _overrun_of(reader: Reader, config: TaskSettings, project: str, scope: str, budget: Budget) -> str | None:
    period = _period(config, project, scope)
    running = sum(
        _seconds_of_last_attempt(reader, task, period)
        for task in (list_tasks(reader, project, ["running", "waiting"]) if budget.minutes is not None else ())
        if task.has_running_attempt and scope in (WHOLE_PROJECT, task.id, *task.part_of)
    )
    why = get_account(reader, project, scope).within(period).overrun(budget, running)
    return f"{why}, which renews at {period.end:%Y-%m-%d %H:%M} UTC" if why and period else why


def charge(transaction: Transaction, config: TaskSettings, task: Task, cost: Cost) -> None:
    for scope in _scopes(config, task):
        account = account_of(transaction, config, task.project, scope).plus(cost)
        account = account.changed(
            unpriced=account.unpriced or cost.basis == "unknown", uncounted=account.uncounted or cost.tokens is None
        )
        save_account(transaction, task.project, scope, account)


def charge_ended_attempt(transaction: Transaction, config: TaskSettings, task: Task) -> None:
    """Charge an ended attempt's time, once.

    An unknown cost marks the totals, but a cut-off attempt alone holds nothing up.
    """
    if task.has_running_attempt or get_account(transaction, task.project, task.id).attempts >= len(task.attempts):
        return
    for scope in _scopes(config, task):
        seconds = _seconds_of_last_attempt(transaction, task, _period(config, task.project, scope))
        account = account_of(transaction, config, task.project, scope)
        account = account.plus(Cost()) if task.last_attempt.cost.basis == "unknown" else account
        attempts = len(task.attempts) if scope == task.id else account.attempts
        save_account(
            transaction, task.project, scope, account.changed(seconds=account.seconds + seconds, attempts=attempts)
        )


def _scopes(config: TaskSettings, task: Task) -> list[str]:
    has_budget = _stated_budget(config, task.project) is not None
    return [task.id, *task.part_of, *[WHOLE_PROJECT] * has_budget]


def _seconds_of_last_attempt(reader: Reader, task: Task, period: Period | None) -> float:
    """Return how long the last attempt has worked.

    One that began before the period counts only from the period's start.
    """
    attempt = task.last_attempt
    end = attempt.ended_at.timestamp() if attempt.ended_at else time.time()
    seconds = end - attempt.started_at.timestamp() - get_state(reader, task.id).waited_by(end)
    return max(0, min(seconds, end - period.start.timestamp()) if period else seconds)


class BudgetWatcher(threading.Event):
    """The stop signal of one attempt: set when its task is told to stop, or a budget is used up."""

    def __init__(self, store: Store, config: TaskSettings, task_id: str, stop: threading.Event) -> None:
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
        """Check the budgets in the background: time passes, other tasks spend, and a budget may be set meanwhile."""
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


def get_account(reader: Reader, project: str, scope: str) -> Account:
    rows = fetch(reader.connection, _ACCOUNT, project=project, scope=scope)
    return Account.model_validate_json(rows[0][0]) if rows else Account()


def save_account(transaction: Transaction, project: str, scope: str, account: Account) -> None:
    row = {"account": account.model_dump_json()}
    if not transaction.connection.execute(_UPDATE_ACCOUNT, {"of_project": project, "of_scope": scope, **row}).rowcount:
        transaction.connection.execute(_ADD_ACCOUNT, {"project": project, "scope": scope, **row})
