"""The settings for other tools' clients in config.toml."""

from typing import ClassVar

from pydantic import Field

from keryx.compat.hermes_satellite.records import HermesSatelliteConfig
from keryx.notify.settings import NotifySettings
from keryx.tasks.settings import TaskSettings


class CompatSettings(NotifySettings, TaskSettings):
    satellite: HermesSatelliteConfig = Field(default_factory=HermesSatelliteConfig)
    built_in_systems: ClassVar[tuple[str, ...]] = ("hermes", "hitly")
