"""Where an attempt runs. The `satellites` package makes the choice."""

from typing import Annotated, Self

from pydantic import Field

from keryx.core.records import Record
from keryx.runners.instructions import ProfileName
from keryx.runners.settings import RunnerSettings
from keryx.snapshots.records import Isolation

HUB = "hub"
"""As a task's `satellite`, and in a placement: the hub's own machine."""
ShortName = Annotated[str, Field(pattern=r"^[\w .+@-]{1,64}$")]


class RunnerOffer(Record):
    """What the hub must know of a runner, wherever that is."""

    kind: ShortName
    isolated: bool
    acts_outside: bool
    """Its work may have effects that no snapshot holds."""
    is_observed: bool
    is_remote: bool = False
    rest_after: int = Field(ge=1)
    rest_seconds: float = Field(gt=0, le=3_600)
    profiles: tuple[ProfileName, ...] = Field((), max_length=256)

    @classmethod
    def of(cls, config: RunnerSettings, *, isolated: bool) -> Self:
        copied = ("kind", "is_observed", "is_remote", "rest_after", "rest_seconds")
        settings = {name: getattr(config, name) for name in copied}
        return cls(isolated=isolated, acts_outside=config.isolation == "none", **settings)

    @property
    def isolation(self) -> Isolation:
        return "remote" if self.is_remote else "bubblewrap" if self.isolated else "none"


class PassedOver(Record):
    name: str
    reason: str


class Placement(Record):
    """Where an attempt runs, and why not elsewhere."""

    chosen: str | None
    """A satellite's name, or `hub`. Null while there is no place."""
    reason: str
    passed_over: tuple[PassedOver, ...] = ()
    """The first 20."""
    runner: RunnerOffer | None = None

    @property
    def satellite(self) -> str | None:
        return None if self.chosen == HUB else self.chosen

    def objections(self, most: int) -> str:
        return "; ".join(f"{each.name}: {each.reason}" for each in self.passed_over[:most])
