"""The shape of $KERYX_HOME/config.toml."""

from typing import Annotated, Literal, Self

from pydantic import Field, PrivateAttr, model_validator

from keryx.model.browser import BrowserConfig
from keryx.model.budget import RenewingBudget
from keryx.model.checks import Lines, Require
from keryx.model.desktop import DesktopConfig
from keryx.model.errors import InvalidInput
from keryx.model.gate_config import (
    Actions,
    Name,
    NamedChecks,
    NotifyConfig,
    UpstreamConfig,
    Url,
    WebhookConfig,
    distinct_tools,
)
from keryx.model.knowledge import KnowledgeConfig
from keryx.model.network import NetworkConfig
from keryx.model.oauth import OAuthConfig
from keryx.model.operator import OperatorConfig
from keryx.model.plugin import Offer, OfferKind, Plugin, PluginConfig, PluginRunnerConfig, action_of
from keryx.model.record import ONE_OR_MANY, AbsolutePath, Line, Record
from keryx.model.runner_config import Paths, PeerRunnerConfig, RunnerConfigs


class Limits(Record):
    """For each agent and each check, with all that it starts."""

    memory_mb: int = Field(8_192, ge=16)
    processes: int = Field(1_024, ge=4)
    output_mb: int = Field(64, ge=1)
    knock_out_seconds: float = Field(300, gt=0, le=86_400)
    """For all the knock-outs of one verdict. They get 20 times the checks' own time if that is more."""


class ReviewerConfig(Record):
    """A model behind an OpenAI-compatible endpoint."""

    base_url: str = Field(pattern=r"^https?://")
    model: Line
    api_key_env: str | None = None
    timeout_seconds: float = Field(120, gt=0)


class ProjectConfig(Record):
    max_running: int | None = Field(None, ge=1, le=256)
    """How many of its tasks may run at once."""
    budget: RenewingBudget | None = None
    """For all that its tasks spend while this is set, or with `per` in each day, week or month."""


class SatelliteConfig(Record):
    """Where the work of Hermes Satellite's clients goes, since they cannot say."""

    runner: Line = "hermes"
    workspace: AbsolutePath | None = None
    """For a token, it must be under `workspaces`. With none, work starts in an empty folder."""


class Config(Record):
    workspaces: Paths = ()
    """Where callers other than the local user may work."""
    max_running: int = Field(3, ge=1, le=256)
    """Attempts and verifications at once on a hub. For a satellite, its capacity."""
    max_waiting: int = Field(16, ge=0, le=256)
    """Tasks whose agent may wait for a person without counting against any cap. Each keeps its process."""
    lease_seconds: float = Field(60, ge=3, le=3_600)
    """How long a satellite or another hub may be silent before its work is taken from it."""
    database_url: str | None = Field(None, pattern=r"^postgres(ql)?://", repr=False)
    """A PostgreSQL database, which several hubs may share. The default is SQLite in the home. Read at the start."""
    warm_agents: int = Field(2, ge=0, le=32)
    """How many idle Hermes processes to keep, for the workspaces and profiles last used."""
    require: Require | None = None
    """`proof` holds for every task, whatever it asks. `no-regression` is the default of tasks that do not say."""
    mounts: Paths = ()
    """More paths for agents and checks to read."""
    pass_env: Lines = ()
    """Variables handed on to checks and setup commands. Their values are treated as secrets."""
    sandbox: bool = True
    """False runs everything as on a machine without bubblewrap."""
    allow_unsandboxed: bool = False
    """Let other callers submit work that runs without a sandbox, and actuators run where there is none."""
    network: NetworkConfig = Field(default_factory=NetworkConfig)
    limits: Limits = Field(default_factory=Limits)
    runners: RunnerConfigs = Field({}, validate_default=True)
    default_runner: Line | None = None
    """For tasks that name none. Without it, the first that is installed of hermes, claude, codex and opencode."""
    projects: dict[Line, ProjectConfig] = {}
    recovery: Literal["auto", "shadow"] = "auto"
    """`shadow` only records a retry, a runner's rest, a replan or a compensation."""
    retry_seconds: Annotated[tuple[Annotated[float, Field(ge=0, le=86_400)], ...], ONE_OR_MANY] = (2, 8, 30)
    """The waits before each new attempt after a transient failure."""
    reviewers: dict[str, ReviewerConfig] = {}
    titles: ReviewerConfig | None = None
    """A model that writes short titles for long goals. It is sent the start of each goal that a list shows."""
    public_url: Url | None = None
    """Where people and clients reach the hub, if not at its own address. Links are made from it."""
    allowed_hosts: Lines = ()
    """More host names under which MCP clients reach the hub, or from whose web pages they may."""
    callback_urls: Annotated[tuple[Url, ...], ONE_OR_MANY] = ()
    """The only addresses that a caller may ask to be called back at, with all below them. A port may be `*`."""
    actions: Actions = {}
    upstreams: dict[Name, UpstreamConfig] = {}
    checks: dict[Name, NamedChecks] = {}
    notify: NotifyConfig = Field(default_factory=NotifyConfig)
    webhooks: dict[Name, WebhookConfig] = {}
    oauth: OAuthConfig = Field(default_factory=OAuthConfig)
    satellite: SatelliteConfig = Field(default_factory=SatelliteConfig)
    operator: OperatorConfig = Field(default_factory=OperatorConfig)
    knowledge: KnowledgeConfig = Field(default_factory=KnowledgeConfig)
    browser: BrowserConfig = Field(default_factory=BrowserConfig)
    desktop: DesktopConfig = Field(default_factory=DesktopConfig)
    plugins: dict[Name, PluginConfig] = {}
    plugin_catalogue: Line | None = None
    """The file or URL that `keryx plugin search` and `install` read."""
    _enabled: dict[str, Plugin] = PrivateAttr({})

    @property
    def enabled_plugins(self) -> dict[str, Plugin]:
        return self._enabled

    def with_plugin(self, plugin: Plugin) -> Self:
        """Its tools join the actions, and its runners the runners. What config.toml itself declares stays."""
        plugin = plugin.changed(settings=self.plugins.get(plugin.name) or PluginConfig())
        if plugin.origin == "upstream" and plugin.name not in self.upstreams:
            raise InvalidInput(f"there is no [upstreams.{plugin.name}] in config.toml")
        tools = {each.name: action_of(plugin, each) for each in plugin.of_kind("tool", "actuator")}
        actions = self.actions | ({plugin.name: tools | self.actions.get(plugin.name, {})} if tools else {})
        try:
            distinct_tools(actions)
        except ValueError as error:
            raise InvalidInput(str(error)) from None
        runners = {
            f"{plugin.name}.{each.name}": PluginRunnerConfig.of(plugin, each) for each in plugin.of_kind("runner")
        }
        config = self.changed(actions=actions, runners=runners | self.runners)
        config._enabled = {**self._enabled, plugin.name: plugin}
        return config

    def offers(self, kind: OfferKind) -> dict[str, tuple[Plugin, Offer]]:
        """By `PLUGIN.FUNCTION`."""
        plugins = self._enabled.values()
        return {f"{plugin.name}.{each.name}": (plugin, each) for plugin in plugins for each in plugin.of_kind(kind)}

    def checks_for(self, workspace: str | None) -> dict[str, NamedChecks]:
        return {name: each for name, each in self.checks.items() if str(each.workspace.resolve()) == workspace}

    @model_validator(mode="after")
    def _names_known_upstreams(self) -> Self:
        for system, operations in self.actions.items():
            for operation, action in operations.items():
                if action.upstream and action.upstream not in self.upstreams:
                    raise ValueError(f"`actions.{system}.{operation}`: there is no [upstreams.{action.upstream}]")
        return self

    @property
    def peer_tokens(self) -> set[str]:
        """The names of their variables, which no child process gets."""
        peers = [each for each in self.runners.values() if isinstance(each, PeerRunnerConfig)]
        return {each.token_env for each in peers if each.token_env}

    @model_validator(mode="after")
    def _passes_no_token_of_a_peer(self) -> Self:
        passed = {*self.pass_env, *(name for each in self.runners.values() for name in each.pass_env)}
        if tokens := passed & self.peer_tokens:
            raise ValueError(f"`pass_env` names {min(tokens)}, a peer's token, which no agent or check may have")
        return self
