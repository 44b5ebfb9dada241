"""The settings of a runner with `kind = "command"`."""

from typing import Literal

from pydantic import Field

from keryx.runners.settings import RunnerSettings


class CommandRunnerConfig(RunnerSettings):
    kind: Literal["command"]
    argv: tuple[str, ...] = Field(min_length=1)

    implementation = "keryx.runners.command.runner:CommandRunner"
    is_observed = False
