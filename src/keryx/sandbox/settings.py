"""The settings of the sandbox in config.toml."""

from pydantic import Field, PrivateAttr

from keryx.core.records import Lines, Name, Paths, Record
from keryx.sandbox.browser.records import BrowserConfig
from keryx.sandbox.network.settings import NetworkConfig
from keryx.sandbox.plugin_records import OfferKind, Plugin, PluginConfig, PluginOffer


class Limits(Record):
    """The limits for each agent and each check, with all that it starts."""

    memory_mb: int = Field(8_192, ge=16)
    processes: int = Field(1_024, ge=4)
    output_mb: int = Field(64, ge=1)
    knock_out_seconds: float = Field(300, gt=0, le=86_400)
    """For all the knock-outs of one verdict. They get 20 times the checks' own time if that is more."""


class SandboxSettings(Record):
    sandbox: bool = True
    """False runs everything as on a machine without bubblewrap."""
    allow_unsandboxed: bool = False
    """Let other callers submit work that runs without a sandbox, and actuators run where there is none."""
    mounts: Paths = ()
    """More paths for agents and checks to read."""
    share_with_setup: Paths = ()
    """Files that only installs and `setup` commands may read, such as `~/.npmrc` for a private registry."""
    pass_env: Lines = ()
    """Variables handed on to checks and setup commands. Their values are treated as secrets."""
    network: NetworkConfig = Field(default_factory=NetworkConfig)
    limits: Limits = Field(default_factory=Limits)
    browser: BrowserConfig = Field(default_factory=BrowserConfig)
    plugins: dict[Name, PluginConfig] = {}
    _enabled: dict[str, Plugin] = PrivateAttr({})

    @property
    def enabled_plugins(self) -> dict[str, Plugin]:
        return self._enabled

    def offers(self, kind: OfferKind) -> dict[str, tuple[Plugin, PluginOffer]]:
        """Map `PLUGIN.FUNCTION` to each enabled plugin's offers of this kind."""
        plugins = self._enabled.values()
        return {f"{plugin.name}.{each.name}": (plugin, each) for plugin in plugins for each in plugin.of_kind(kind)}

    @property
    def withheld_variables(self) -> set[str]:
        """The variables of the hub that no child process may get."""
        return set()
