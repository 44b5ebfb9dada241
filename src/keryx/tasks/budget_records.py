"""Limits on what work may spend, and the running totals that they are held against."""

from datetime import UTC, datetime, timedelta
from typing import Literal, NamedTuple, Self

from pydantic import Field

from keryx.core.cost import Cost, total
from keryx.core.records import Record

DIMENSIONS = ("usd", "tokens", "minutes")


class Budget(Record):
    usd: float | None = Field(None, ge=0, allow_inf_nan=False)
    tokens: int | None = Field(None, ge=0)
    minutes: float | None = Field(None, ge=0, allow_inf_nan=False)
    """Of attempts, added up. Waiting for a person does not count."""
    allow_unknown: bool = False
    """Go on with work whose dollars or tokens nobody reports, and count only what is known."""

    @property
    def needs_figures(self) -> bool:
        return not self.allow_unknown and (self.usd is not None or self.tokens is not None)

    def describe(self) -> str:
        parts = [_amount(name, limit) for name in DIMENSIONS if (limit := getattr(self, name)) is not None]
        return ", ".join(parts) or "no limit"

    def raised_by(self, other: "Budget") -> Self:
        higher = {
            name: max(own, getattr(other, name) or 0) for name in DIMENSIONS if (own := getattr(self, name)) is not None
        }
        return self.changed(**higher, allow_unknown=self.allow_unknown or other.allow_unknown)


class Period(NamedTuple):
    start: datetime
    end: datetime


class RenewingBudget(Budget):
    per: Literal["day", "week", "month"] | None = None
    """It renews at 00:00 UTC: each day, on Monday, or on the first of the month. The default is never."""

    def describe(self) -> str:
        return super().describe() + (f" a {self.per}" if self.per else "")

    def period_at(self, moment: datetime) -> Period | None:
        if self.per is None:
            return None
        day = moment.astimezone(UTC).replace(hour=0, minute=0, second=0, microsecond=0)
        if self.per == "month":
            return Period(first := day.replace(day=1), (first + timedelta(days=31)).replace(day=1))
        start = day - timedelta(days=day.weekday()) if self.per == "week" else day
        return Period(start, start + timedelta(days=7 if self.per == "week" else 1))


class Account(Record):
    """What a task with its steps, or a project, has used."""

    cost: Cost | None = None
    seconds: float = 0
    """Of the attempts that have ended."""
    attempts: int = 0
    """How many those are."""
    unpriced: bool = False
    """Since a person last set the limit, something was spent whose dollars are unknown."""
    uncounted: bool = False
    """The same for tokens."""
    raised: Budget | None = None
    """A project's limits as a person raised them, above its config."""
    since: datetime | None = None
    """The start of the period that all this is about, if the project's budget renews."""

    def within(self, period: Period | None) -> "Account":
        """Return the account for this period. A new period starts with nothing spent and nothing raised."""
        return self if period is None or (self.since and self.since >= period.start) else Account(since=period.start)

    def plus(self, cost: Cost) -> "Account":
        return self.changed(cost=total([self.cost, cost] if self.cost else [cost]))

    def overrun(self, budget: Budget, running_seconds: float) -> str | None:
        """Say why no more may be spent, if that is so."""
        cost = self.cost or Cost()
        used = {"usd": cost.known_usd, "tokens": cost.tokens or 0, "minutes": (self.seconds + running_seconds) / 60}
        for name, is_unknown in (("usd", self.unpriced), ("tokens", self.uncounted), ("minutes", False)):
            if (limit := getattr(budget, name)) is not None:
                if used[name] >= limit:
                    return f"has used {_amount(name, used[name])} of its budget of {_amount(name, limit)}"
                if is_unknown and not budget.allow_unknown:
                    return f"has spent an unknown part of its budget of {_amount(name, limit)}"
        return None


def _amount(dimension: str, value: float) -> str:
    if dimension == "usd":
        return f"${value:,.2f}" if round(value, 2) == round(value, 4) else f"${value:,.4f}"
    return f"{value:,} tokens" if dimension == "tokens" else f"{round(value, 2):g} min"
