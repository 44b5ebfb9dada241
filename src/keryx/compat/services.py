"""What the handlers for other tools' clients need of the hub."""

from typing import Protocol

from keryx.actions.services import ActionServices
from keryx.compat.settings import CompatSettings
from keryx.tasks.services import TaskServices


class CompatServices(TaskServices, ActionServices, Protocol):
    @property
    def config(self) -> CompatSettings: ...
