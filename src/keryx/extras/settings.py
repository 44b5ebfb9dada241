"""The settings of the opt-in parts in config.toml."""

from pydantic import Field

from keryx.core.records import Line
from keryx.extras.desktop.records import DesktopConfig
from keryx.extras.knowledge.records import KnowledgeConfig
from keryx.extras.operator.settings import OperatorConfig
from keryx.notify.settings import NotifySettings
from keryx.tasks.settings import TaskSettings


class ExtrasSettings(NotifySettings, TaskSettings):
    operator: OperatorConfig = Field(default_factory=OperatorConfig)
    knowledge: KnowledgeConfig = Field(default_factory=KnowledgeConfig)
    desktop: DesktopConfig = Field(default_factory=DesktopConfig)
    plugin_catalogue: Line | None = None
    """The file or URL that `keryx plugin search` and `install` read."""
