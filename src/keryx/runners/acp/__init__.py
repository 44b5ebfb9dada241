"""The Agent Client Protocol: its client, and any agent that speaks it as a runner."""

from typing import Annotated, Literal

from pydantic import Field

from keryx.core.records import ONE_OR_MANY, RelativePath
from keryx.runners.settings import AgentSettings


class AcpRunnerConfig(AgentSettings):
    kind: Literal["acp"]
    argv: tuple[str, ...] = Field(min_length=1)
    """A program that speaks the Agent Client Protocol on standard input and output."""
    home_files: Annotated[tuple[RelativePath, ...], ONE_OR_MANY] = ()
    """Files under your home, such as its settings and key, of which the agent's own home gets a copy."""

    implementation = "keryx.runners.acp.runner:AcpRunner"
