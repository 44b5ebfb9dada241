"""What the opt-in parts need of the hub."""

from typing import Protocol

from keryx.actions.services import ActionServices
from keryx.extras.settings import ExtrasSettings
from keryx.tasks.services import TaskServices


class ExtrasServices(TaskServices, ActionServices, Protocol):
    @property
    def config(self) -> ExtrasSettings: ...
