"""The `[runners]` of config.toml."""

import ipaddress
import os
import re
from typing import Annotated, ClassVar, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from keryx.core.errors import Unavailable
from keryx.core.records import ONE_OR_MANY, AbsolutePath, Line, Lines, Paths, Record, RelativePath, VariableName
from keryx.sandbox.plugins.records import Plugin, PluginOffer
from keryx.sandbox.settings import SandboxSettings

AGENT_SYSTEM = "keryx:agent"
"""The target system of what these agents ask for. No `[actions]` table can have this name, so none clashes with it."""
# Stricter than a URL parser, so that no two parsers can differ on the host.
_PLAIN_URL = re.compile(r"(https?)://([A-Za-z0-9_.-]+|\[[0-9A-Fa-f:]+\])(?::(\d{1,5}))?(/[\w.~%@:/-]*)?", re.ASCII)
_FOR_A_PROCESS = {"isolation", "mounts", "env", "pass_env"}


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


class PeerSettings(Record):
    url: str
    """The peer's base URL. Its agent card is at `/.well-known/agent-card.json` below it."""
    token_env: VariableName | None = None
    """The hub's variable that holds the peer's bearer token. Its value is treated as a secret."""
    allow_http: bool = False
    """Allow plain http to a host other than loopback, though the token and the goal then travel unencrypted."""

    def token(self) -> str | None:
        if self.token_env is None:
            return None
        if not (token := os.environ.get(self.token_env, "").strip()):
            raise Unavailable(f"${self.token_env}, the peer's token, is not set in the hub's environment")
        if not re.fullmatch(r"[!-~]+", token):
            raise Unavailable(f"${self.token_env}, the peer's token, must be one word of printable ASCII")
        return token

    @model_validator(mode="after")
    def _is_usable(self) -> Self:
        url = _PLAIN_URL.fullmatch(self.url)
        if url is None or int(url[3] or 0) > 65_535:
            raise ValueError("`url` must be a plain http or https URL, with no user name, password or query")
        if url[1] == "http" and not (self.allow_http or _is_loopback(url[2])):
            raise ValueError("plain http to a host other than loopback needs `allow_http = true`; prefer https")
        if misplaced := _FOR_A_PROCESS & self.model_fields_set:
            raise ValueError(f"`{min(misplaced)}` is not for a peer, for which Keryx starts no process")
        return self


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


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host.lower() == "localhost"


class ReviewerConfig(Record):
    """A model behind an OpenAI-compatible endpoint."""

    base_url: str = Field(pattern=r"^https?://")
    model: Line
    api_key_env: str | None = None
    timeout_seconds: float = Field(120, gt=0)


class PluginRunnerConfig(RunnerSettings):
    kind: Literal["plugin"] = "plugin"
    plugin: Plugin
    offer: PluginOffer

    @property
    def is_observed(self) -> bool:  # type: ignore[override]
        return self.offer.reports_calls

    @classmethod
    def of(cls, plugin: Plugin, offer: PluginOffer) -> Self:
        given = plugin.settings
        return cls(
            plugin=plugin,
            offer=offer,
            isolation="none" if offer.on_host else "sandbox",
            env=given.runner_env,
            pass_env=given.runner_pass_env,
            mounts=given.mounts,
        )


class RunnerPoolSettings(SandboxSettings):
    runners: RunnerConfigs = Field({}, validate_default=True)
    default_runner: Line | None = None
    """For tasks that name none. Without it, the first that is installed of hermes, claude, codex and opencode."""
    warm_agents: int = Field(2, ge=0, le=32)
    """How many idle Hermes processes to keep, for the workspaces and profiles last used."""
    reviewers: dict[str, ReviewerConfig] = {}

    @property
    def withheld_variables(self) -> set[str]:
        """The variables that hold peers' tokens."""
        peers = [each for each in self.runners.values() if isinstance(each, PeerRunnerConfig)]
        return {each.token_env for each in peers if each.token_env}

    @model_validator(mode="after")
    def _passes_no_token_of_a_peer(self) -> Self:
        passed = {*self.pass_env, *(name for each in self.runners.values() for name in each.pass_env)}
        if tokens := passed & self.withheld_variables:
            raise ValueError(f"`pass_env` names {min(tokens)}, a peer's token, which no agent or check may have")
        return self
