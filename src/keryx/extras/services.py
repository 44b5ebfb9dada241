"""What the opt-in parts need of the hub."""

from typing import TYPE_CHECKING, Protocol

from keryx.actions.services import ActionServices
from keryx.extras.settings import ExtrasSettings
from keryx.tasks.services import TaskServices

if TYPE_CHECKING:
    from keryx.extras.browser.sessions import Browsers
    from keryx.extras.knowledge.library import Library


class ExtrasServices(TaskServices, ActionServices, Protocol):
    browsers: "Browsers"

    @property
    def config(self) -> ExtrasSettings: ...

    @property
    def library(self) -> "Library": ...
