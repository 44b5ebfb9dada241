"""The settings for other tools' clients in config.toml."""

from typing import ClassVar

from pydantic import Field

from keryx.core.records import AbsolutePath, Line, Record
from keryx.notify.settings import NotifySettings
from keryx.tasks.settings import TaskSettings


class HermesSatelliteConfig(Record):
    """Where the work of Hermes Satellite's clients goes, since they cannot say."""

    runner: Line = "hermes"
    workspace: AbsolutePath | None = None
    """For a token, it must be under `workspaces`. With none, work starts in an empty folder."""


class CompatSettings(NotifySettings, TaskSettings):
    satellite: HermesSatelliteConfig = Field(default_factory=HermesSatelliteConfig)
    built_in_systems: ClassVar[tuple[str, ...]] = ("hermes", "hitly")
