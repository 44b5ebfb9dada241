"""The settings of a plugin's runner. They come from the plugin, so config.toml has no such kind."""

from typing import Literal, Self

from keryx.runners.settings import RunnerSettings
from keryx.sandbox.plugins.records import Plugin, PluginOffer


class PluginRunnerConfig(RunnerSettings):
    kind: Literal["plugin"] = "plugin"
    plugin: Plugin
    offer: PluginOffer

    implementation = "keryx.runners.plugin.runner:PluginRunner"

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
