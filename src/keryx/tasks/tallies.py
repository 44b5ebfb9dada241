"""Totals of attempts by hour, runner and model, which stay quick to read however many tasks there are."""

from datetime import datetime
from typing import NamedTuple

import sqlalchemy as sa

from keryx.core.cost import Cost
from keryx.db.schema import tallies
from keryx.db.transaction import Reader, Transaction, within
from keryx.tasks.records import Attempt, Task

_UNITS_A_DOLLAR = 10**8  # whole numbers, so that many small changes add up exactly


class TallyKey(NamedTuple):
    hour: int
    """Since the epoch."""
    runner: str
    model: str
    """Empty if the runner names none."""

    @classmethod
    def at(cls, moment: datetime, runner: str, model: str | None) -> "TallyKey":
        return cls(int(moment.timestamp() // 3_600), runner, (model or "").replace("\0", ""))


class Tally(NamedTuple):
    attempts: int = 0
    judged: int = 0
    false_claims: int = 0
    """The judged attempts whose report Keryx's own evidence contradicts."""
    money: int = 0
    tokens: int = 0
    unpriced: int = 0
    """The attempts and model calls whose cost is not known in full."""

    @classmethod
    def of_cost(cls, cost: Cost) -> "Tally":
        money = round(cost.known_usd * _UNITS_A_DOLLAR)
        return cls(money=money, tokens=cost.tokens or 0, unpriced=int(cost.basis == "unknown"))

    @classmethod
    def of_attempt(cls, attempt: Attempt) -> "Tally":
        spent = cls.of_cost(attempt.cost)
        return spent._replace(
            attempts=1,
            judged=int(attempt.false_claim is not None),
            false_claims=int(bool(attempt.false_claim)),
            unpriced=spent.unpriced * (attempt.status != "running"),
        )

    @property
    def known_usd(self) -> float:
        return self.money / _UNITS_A_DOLLAR

    def plus(self, other: "Tally", times: int = 1) -> "Tally":
        return Tally(*(own + times * theirs for own, theirs in zip(self, other, strict=True)))


def changes_in_tallies(old: tuple[Attempt, ...], task: Task) -> dict[TallyKey, Tally]:
    changes: dict[TallyKey, Tally] = {}
    for attempts, times in ((old, -1), (task.attempts, 1)):
        for attempt in attempts:
            key = TallyKey.at(attempt.started_at, task.runner, attempt.usage.model if attempt.usage else None)
            changes[key] = changes.get(key, Tally()).plus(Tally.of_attempt(attempt), times)
    return {key: change for key, change in changes.items() if any(change)}


_SUMS = [sa.cast(sa.func.sum(tallies.c[name]), sa.BigInteger) for name in Tally._fields]


def tallies_by_hour(reader: Reader, project: str | None, first_hour: int) -> dict[int, Tally]:
    query = sa.select(tallies.c.hour, *_SUMS).where(tallies.c.hour >= first_hour, within(tallies, project))
    return {hour: Tally(*sums) for hour, *sums in reader.connection.execute(query.group_by(tallies.c.hour))}


def tallies_by_worker(reader: Reader, project: str | None, first_hour: int = 0) -> dict[tuple[str, str], Tally]:
    """Sum the tallies for each runner and model."""
    names = (tallies.c.runner, tallies.c.model)
    query = sa.select(*names, *_SUMS).where(tallies.c.hour >= first_hour, within(tallies, project))
    rows = reader.connection.execute(query.group_by(*names).order_by(*names))
    return {(runner, model): Tally(*sums) for runner, model, *sums in rows if any(sums)}


def add_to_tally(transaction: Transaction, project: str, key: TallyKey, change: Tally) -> None:
    place, amounts = {"project": project, **key._asdict()}, change._asdict()
    added = {name: tallies.c[name] + amount for name, amount in amounts.items()}
    if not transaction.connection.execute(tallies.update().filter_by(**place).values(added)).rowcount:
        transaction.connection.execute(tallies.insert(), place | amounts)
