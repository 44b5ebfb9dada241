"""Claude Code as a runner."""

from typing import Literal

from keryx.core.records import Line
from keryx.runners.settings import KnownAgentSettings


class ClaudeRunnerConfig(KnownAgentSettings):
    kind: Literal["claude"] = "claude"
    program: Line = "claude"

    implementation = "keryx.runners.claude.runner:ClaudeRunner"
    rank = 2
