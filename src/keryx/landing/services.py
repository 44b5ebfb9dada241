"""What landing needs of the hub: all that tasks need, and the gate."""

from typing import Protocol

from keryx.actions.services import ActionServices
from keryx.tasks.services import TaskServices
from keryx.tasks.settings import TaskSettings


class LandingServices(TaskServices, ActionServices, Protocol):
    @property
    def config(self) -> TaskSettings: ...
