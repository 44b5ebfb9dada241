"""What work cost. Unknown is never zero."""

from collections.abc import Iterable
from typing import Literal

from pydantic import Field

from keryx.model.record import Record

Basis = Literal["actual", "estimated", "subscription", "unknown"]


class Cost(Record):
    usd: float | None = Field(None, ge=0, allow_inf_nan=False)
    """Null when any part is unpriced, or all of it is covered by a subscription."""
    basis: Basis = "unknown"
    tokens: int | None = Field(None, ge=0)
    """Input, output and cache tokens, subagents included. Null if the runner does not say."""
    known_usd: float = Field(0, ge=0, allow_inf_nan=False)
    """The priced part: a lower bound when `usd` is null."""


def total(costs: Iterable[Cost]) -> Cost:
    parts = list(costs)
    bases = {part.basis for part in parts}
    weakest_first: tuple[Basis, ...] = ("unknown", "estimated", "actual", "subscription")
    basis: Basis = next((basis for basis in weakest_first if basis in bases), "unknown")
    known = round(sum(part.known_usd for part in parts), 8)
    counted = [part.tokens for part in parts if part.tokens is not None]
    return Cost(
        usd=known if basis in ("actual", "estimated") else None,
        basis=basis,
        tokens=sum(counted) if counted else None,
        known_usd=known,
    )
