"""Running totals: what has been spent, and how runners fare."""

import sqlalchemy as sa

from keryx.model.budget import Account
from keryx.model.failure import RunnerHealth
from keryx.store._rows import fetch, within
from keryx.store._schema import accounts, runner_health
from keryx.store._transaction import Reader, Transaction

_ACCOUNT = sa.select(accounts.c.account).where(
    accounts.c.project == sa.bindparam("project"), accounts.c.scope == sa.bindparam("scope")
)
_HEALTH = sa.select(runner_health.c.health).where(
    runner_health.c.project == sa.bindparam("project"), runner_health.c.runner == sa.bindparam("runner")
)


def get_account(reader: Reader, project: str, scope: str) -> Account:
    rows = fetch(reader.connection, _ACCOUNT, project=project, scope=scope)
    return Account.model_validate_json(rows[0][0]) if rows else Account()


def get_runner_health(reader: Reader, project: str, runner: str) -> RunnerHealth:
    rows = fetch(reader.connection, _HEALTH, project=project, runner=runner)
    return RunnerHealth.model_validate_json(rows[0][0]) if rows else RunnerHealth()


def failing_runners(reader: Reader, project: str | None) -> list[tuple[str, str, RunnerHealth]]:
    """Each with its project and its name."""
    rows = reader.connection.execute(sa.select(runner_health).where(within(runner_health, project)))
    return [(row.project, row.runner, RunnerHealth.model_validate_json(row.health)) for row in rows]


def save_account(transaction: Transaction, project: str, scope: str, account: Account) -> None:
    row = {"account": account.model_dump_json()}
    if not transaction.connection.execute(accounts.update().filter_by(project=project, scope=scope), row).rowcount:
        transaction.connection.execute(accounts.insert(), {"project": project, "scope": scope, **row})


def save_runner_health(transaction: Transaction, project: str, runner: str, health: RunnerHealth) -> None:
    transaction.connection.execute(runner_health.delete().filter_by(project=project, runner=runner))
    if health.failures:
        row = {"project": project, "runner": runner, "health": health.model_dump_json()}
        transaction.connection.execute(runner_health.insert(), row)
