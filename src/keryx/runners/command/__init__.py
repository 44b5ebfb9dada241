"""Any program, or a plugin's function, as a runner."""

from typing import Literal, Self

from pydantic import Field

from keryx.runners.settings import RunnerSettings
from keryx.sandbox.plugin_records import Plugin, PluginOffer


class CommandRunnerConfig(RunnerSettings):
    kind: Literal["command"]
    argv: tuple[str, ...] = Field(min_length=1)

    implementation = "keryx.runners.command.runner:CommandRunner"
    is_observed = False


class PluginRunnerConfig(RunnerSettings):
    """These settings come from the plugin, so config.toml has no such kind."""

    kind: Literal["plugin"] = "plugin"
    plugin: Plugin
    offer: PluginOffer

    implementation = "keryx.runners.command.runner:PluginRunner"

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
