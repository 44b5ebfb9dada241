"""What work cost. Unknown is never zero."""

from collections.abc import Iterable
from typing import Literal

from pydantic import Field

from keryx.core.display import dollars
from keryx.core.records import Record

Basis = Literal["actual", "estimated", "subscription", "unknown"]


class Cost(Record):
    usd: float | None = Field(None, ge=0, allow_inf_nan=False)
    """Null when any part is unpriced, or all of it is covered by a subscription."""
    basis: Basis = "unknown"
    tokens: int | None = Field(None, ge=0)
    """Input, output and cache tokens, subagents included. Null if the runner does not say."""
    known_usd: float = Field(0, ge=0, allow_inf_nan=False)
    """The priced part: a lower bound when `usd` is null."""

    def in_short(self) -> str:
        if self.usd is not None:
            return dollars(self.usd)
        return f"at least {dollars(self.known_usd)}" if self.known_usd else self.basis


class Usage(Record):
    """The tokens behind a cost, as Hermes counts them. The names are those of the first model that was called."""

    model: str | None = Field(None, max_length=200)
    provider: str | None = Field(None, max_length=200)
    billing_mode: str | None = Field(None, max_length=200)
    cost_source: str | None = Field(None, max_length=200)
    input_tokens: int = Field(0, ge=0)
    output_tokens: int = Field(0, ge=0)
    delegated: bool = False
    """Subagents used some of them."""


def total_usage(usages: Iterable[Usage]) -> Usage | None:
    if not (parts := list(usages)):
        return None
    return parts[0].changed(
        input_tokens=sum(part.input_tokens for part in parts),
        output_tokens=sum(part.output_tokens for part in parts),
        delegated=any(part.delegated for part in parts),
    )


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
