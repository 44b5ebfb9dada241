"""The `[runners]` of config.toml."""

import os
from typing import Annotated, ClassVar, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from keryx.model.checks import Lines
from keryx.model.peer_config import PeerSettings
from keryx.model.record import ONE_OR_MANY, AbsolutePath, Line, Record, RelativePath

AGENT_SYSTEM = "keryx:agent"
"""The target system of what these agents ask for. No `[actions]` table can have this name, so none clashes with it."""
Paths = Annotated[tuple[AbsolutePath, ...], ONE_OR_MANY]


class RunnerSettings(Record):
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
    """After this many failed attempts in a row in one project, it is rested there."""
    rest_seconds: float = Field(30, gt=0, le=3_600)
    """Then one task probes it. Each failed probe doubles the rest, to at most eight times this."""
    is_observed: ClassVar[bool] = True
    """Keryx learns of its tool calls and its spend."""
    is_remote: ClassVar[bool] = False
    """Keryx starts no process for it. It can reach nothing here, but may have effects elsewhere."""

    @property
    def works_on_host(self) -> bool:
        return self.isolation == "none" and not self.is_remote

    @property
    def variables(self) -> dict[str, str]:
        """Those that `pass_env` and `env` give its agent."""
        return {name: os.environ[name] for name in self.pass_env if name in os.environ} | self.env

    @property
    def is_configured(self) -> bool:
        """False for an agent that is offered although config.toml does not name it."""
        return bool(self.model_fields_set)


class CommandRunnerConfig(RunnerSettings):
    kind: Literal["command"]
    argv: tuple[str, ...] = Field(min_length=1)
    is_observed: ClassVar[bool] = False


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


class HermesRunnerConfig(AgentSettings):
    kind: Literal["hermes"] = "hermes"
    program: Line = "hermes"
    hermes_home: AbsolutePath | None = None
    profile: str | None = None
    home: Literal["derived", "shared"] = "derived"
    model: Line | None = None
    """In place of the profile's model, at the profile's provider."""
    keep: Keep = Field(default_factory=Keep)


class PeerRunnerConfig(PeerSettings, RunnerSettings):
    kind: Literal["a2a"]
    isolation: Literal["none"] = "none"
    """Not to be set: no sandbox of Keryx's holds a peer."""
    is_observed: ClassVar[bool] = False
    is_remote: ClassVar[bool] = True


class KnownAgentSettings(AgentSettings):
    agent_home: AbsolutePath | None = None
    """The folder with your own settings for this agent, if it is not the usual one."""
    model: Line | None = None
    """In place of the model that those settings name."""
    keep: Keep = Field(default_factory=Keep)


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


class ClaudeRunnerConfig(KnownAgentSettings):
    kind: Literal["claude"] = "claude"
    program: Line = "claude"


class OpenCodeRunnerConfig(KnownAgentSettings):
    kind: Literal["opencode"] = "opencode"
    program: Line = "opencode"


class AcpRunnerConfig(AgentSettings):
    kind: Literal["acp"]
    argv: tuple[str, ...] = Field(min_length=1)
    """A program that speaks the Agent Client Protocol on standard input and output."""
    home_files: Annotated[tuple[RelativePath, ...], ONE_OR_MANY] = ()
    """Files under your home, such as its settings and key, of which the agent's own home gets a copy."""

    @property
    def program(self) -> str:
        return self.argv[0]


KnownAgentConfig = CodexRunnerConfig | ClaudeRunnerConfig | OpenCodeRunnerConfig
AgentConfig = KnownAgentConfig | AcpRunnerConfig
AnyRunnerConfig = CommandRunnerConfig | HermesRunnerConfig | AgentConfig | PeerRunnerConfig
RunnerConfig = Annotated[AnyRunnerConfig, Field(discriminator="kind")]


_OFFERED = (CodexRunnerConfig, ClaudeRunnerConfig, OpenCodeRunnerConfig)


def _with_kinds(runners: object) -> object:
    """A built-in runner's table needs no `kind`."""
    if not isinstance(runners, dict):
        return runners
    built_in = {"hermes", *(each().kind for each in _OFFERED)}
    return {
        name: {"kind": name, **table} if name in built_in and isinstance(table, dict) else table
        for name, table in {**runners, "hermes": runners.get("hermes", {})}.items()
    }


def _with_offered(runners: dict[str, AnyRunnerConfig]) -> dict[str, AnyRunnerConfig]:
    return runners | {each.kind: each for each in (shape() for shape in _OFFERED) if each.kind not in runners}


RunnerConfigs = Annotated[dict[str, RunnerConfig], BeforeValidator(_with_kinds), AfterValidator(_with_offered)]
