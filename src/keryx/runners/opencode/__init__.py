"""OpenCode as a runner."""

from typing import Literal

from keryx.core.records import Line
from keryx.runners.settings import KnownAgentSettings


class OpenCodeRunnerConfig(KnownAgentSettings):
    kind: Literal["opencode"] = "opencode"
    program: Line = "opencode"

    implementation = "keryx.runners.opencode.runner:OpenCodeRunner"
    rank = 4
