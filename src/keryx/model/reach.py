"""Which tasks and actions a caller may read and steer."""

from keryx.model.operator import Level
from keryx.model.record import Record


class Limits(Record):
    """What an agent's token may submit now. It reaches the tasks and actions that it could have submitted."""

    folders: tuple[str, ...] = ()
    """The `workspaces` of config.toml, with their links resolved."""
    level: Level | None = None


class Reach(Record):
    project: str | None = None
    """None for all."""
    limits: Limits | None = None
    """None for the whole project."""
    principal_id: str | None = None
    """Its own actions are within its reach, whatever the limits."""
