"""Codex as a runner."""

from typing import Literal

from pydantic import Field

from keryx.core.records import Line, Record
from keryx.runners.settings import KnownAgentSettings


class Price(Record):
    """US dollars for a million tokens."""

    input: float = Field(ge=0, allow_inf_nan=False)
    output: float = Field(ge=0, allow_inf_nan=False)
    cached_input: float | None = Field(None, ge=0, allow_inf_nan=False)
    """The default is `input`."""


class CodexRunnerConfig(KnownAgentSettings):
    kind: Literal["codex"] = "codex"
    program: Line = "codex"
    price: Price | None = None
    """Codex reports only tokens. With `input`, `output` and `cached_input`, in USD a million, they are priced."""

    implementation = "keryx.runners.codex.runner:CodexRunner"
    rank = 3
