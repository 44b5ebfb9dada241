"""Hermes Agent as a runner. Hermes is only ever run, never imported."""

from typing import Literal

from pydantic import Field

from keryx.core.records import AbsolutePath, Line
from keryx.runners.settings import BuiltInSettings, Keep


class HermesRunnerConfig(BuiltInSettings):
    kind: Literal["hermes"] = "hermes"
    program: Line = "hermes"
    hermes_home: AbsolutePath | None = None
    profile: str | None = None
    home: Literal["derived", "shared"] = "derived"
    model: Line | None = None
    """In place of the profile's model, at the profile's provider."""
    keep: Keep = Field(default_factory=Keep)

    implementation = "keryx.runners.hermes.runner:HermesRunner"
    rank = 1
    is_expected = True
    has_profiles = True

    @property
    def is_customized(self) -> bool:
        return self != HermesRunnerConfig()

    @property
    def install_hint(self) -> str:
        return (
            "Install Hermes Agent with its own install script, or update it (`hermes update`). "
            "In a plain virtual environment it needs its `acp` extra."
        )
