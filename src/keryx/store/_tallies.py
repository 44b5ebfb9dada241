"""Spend and false claims, summed by hour, runner and model."""

import sqlalchemy as sa

from keryx.model.tally import Tally, TallyKey
from keryx.store._rows import within
from keryx.store._schema import tallies
from keryx.store._transaction import Reader, Transaction

_SUMS = [sa.cast(sa.func.sum(tallies.c[name]), sa.BigInteger) for name in Tally._fields]


def tallies_by_hour(reader: Reader, project: str | None, first_hour: int) -> dict[int, Tally]:
    query = sa.select(tallies.c.hour, *_SUMS).where(tallies.c.hour >= first_hour, within(tallies, project))
    return {hour: Tally(*sums) for hour, *sums in reader.connection.execute(query.group_by(tallies.c.hour))}


def tallies_by_worker(reader: Reader, project: str | None, first_hour: int = 0) -> dict[tuple[str, str], Tally]:
    """For each runner and model."""
    names = (tallies.c.runner, tallies.c.model)
    query = sa.select(*names, *_SUMS).where(tallies.c.hour >= first_hour, within(tallies, project))
    rows = reader.connection.execute(query.group_by(*names).order_by(*names))
    return {(runner, model): Tally(*sums) for runner, model, *sums in rows if any(sums)}


def add_to_tally(transaction: Transaction, project: str, key: TallyKey, change: Tally) -> None:
    place, amounts = {"project": project, **key._asdict()}, change._asdict()
    added = {name: tallies.c[name] + amount for name, amount in amounts.items()}
    if not transaction.connection.execute(tallies.update().filter_by(**place).values(added)).rowcount:
        transaction.connection.execute(tallies.insert(), place | amounts)
