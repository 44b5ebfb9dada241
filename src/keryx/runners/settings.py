"""The settings that all kinds of runner share. Every command imports this, so it must stay quick to load."""

import os
from typing import ClassVar, Literal

from pydantic import Field

from keryx.core.records import AbsolutePath, Line, Lines, Paths, Record

AGENT_SYSTEM = "keryx:agent"
"""The target system of agents' tool calls. No `[actions]` table can have this name, so none clashes with it."""


class RunnerSettings(Record):
    kind: str
    isolation: Literal["sandbox", "none"] = "sandbox"
    """`none` is for work on the host itself."""
    timeout_seconds: float = Field(3_600, gt=0)
    mounts: Paths = ()
    """More paths for this runner to read."""
    env: dict[str, str] = {}
    pass_env: Lines = ()
    """Variables handed on from the hub's environment. Their values are treated as secrets."""
    max_running: int | None = Field(None, ge=1, le=256)
    """How many of its tasks may run at once."""
    rest_after: int = Field(5, ge=1)
    """After this many failed attempts in a row in one project, it is paused there."""
    rest_seconds: float = Field(30, gt=0, le=3_600)
    """Then one task probes it. Each failed probe doubles the pause, to at most eight times this."""

    implementation: ClassVar[str]
    """The kind's `Runner` class, as MODULE:CLASS. It is imported on first use."""
    can_set_model: ClassVar[bool] = False
    """A task may name the model."""
    has_profiles: ClassVar[bool] = False
    """A task may name a Hermes profile, toolsets and skills."""
    is_observed: ClassVar[bool] = True
    """Keryx learns of its tool calls and its spend."""
    is_remote: ClassVar[bool] = False
    """Keryx starts no process for it. It can reach nothing here, but may have effects elsewhere."""

    @property
    def works_on_host(self) -> bool:
        return self.isolation == "none" and not self.is_remote

    @property
    def variables(self) -> dict[str, str]:
        """The variables that `pass_env` and `env` give its agent."""
        return {name: os.environ[name] for name in self.pass_env if name in os.environ} | self.env

    @property
    def is_configured(self) -> bool:
        """Whether config.toml names it. A built-in agent is offered even if not."""
        return bool(self.model_fields_set)

    @property
    def is_customized(self) -> bool:
        """Whether the user set this runner up, so that `keryx doctor` counts its failure as a problem."""
        return self.is_configured

    @property
    def withheld_variables(self) -> set[str]:
        """The hub's variables that hold this runner's secrets, which no agent or check may have."""
        return set()

    @property
    def install_hint(self) -> str | None:
        """What `keryx doctor` advises if the runner cannot start."""
        return "Install the program, or correct `argv` in config.toml."


class Keep(Record):
    """Which of your own additions to an agent it also has in a task."""

    mcp_servers: Lines = ()
    """By their names in the agent's settings. Each call to one of their tools is put to the gate."""
    skills: Lines = ()
    """By the names of their folders."""
    instructions: Lines = ()
    """Files such as `CLAUDE.md`, by their path from the agent's folder of settings."""


class AgentSettings(RunnerSettings):
    ask: Literal["risky", "always"] = "risky"
    """`always` puts every command, edit and fetch that the agent asks about to the policy."""


class BuiltInSettings(AgentSettings):
    """An agent that is offered under its kind's name without a table in config.toml, so every field needs a default."""

    program: Line

    rank: ClassVar[int]
    """Of the installed agents, the one with the lowest rank is the default runner."""
    is_expected: ClassVar[bool] = False
    """It counts as configured even without a table, so its absence is reported."""
    can_set_model = True

    @property
    def install_hint(self) -> str:
        return f"Install or update `{self.program}`, and check that it works without Keryx."


class KnownAgentSettings(BuiltInSettings):
    agent_home: AbsolutePath | None = None
    """The folder with your own settings for this agent, if it is not the usual one."""
    model: Line | None = None
    """In place of the model that those settings name."""
    keep: Keep = Field(default_factory=Keep)


class ReviewerConfig(Record):
    """A model behind an OpenAI-compatible endpoint."""

    base_url: str = Field(pattern=r"^https?://")
    model: Line
    api_key_env: str | None = None
    timeout_seconds: float = Field(120, gt=0)
