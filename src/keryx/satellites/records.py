"""Satellites: what they offer, what they may be given, and the lease on which one holds an attempt."""

import hashlib
from typing import Literal, Self

from pydantic import Field

from keryx.core.cost import Cost
from keryx.core.records import Record
from keryx.runners.instructions import Labels
from keryx.tasks.records import Hold, Task
from keryx.tasks.spec import TaskSpec
from keryx.tasks.state import HUB, RunnerOffer, ShortName, TaskState

MAX_CAPACITY = 1_024
Authority = Literal["guest", "member", "host"]
AUTHORITY: dict[Authority, str] = {
    "guest": "only tasks that ask for it, in a sandbox; their agents may not ask for the hub's actions",
    "member": "any task of its project, in a sandbox",
    "host": "any task of its project, also on runners without a sandbox",
}


class SatelliteOffer(Record):
    """What a satellite says that it can run."""

    version: ShortName
    runners: dict[ShortName, RunnerOffer] = Field(max_length=64)
    labels: Labels = ()
    capacity: int = Field(ge=1, le=MAX_CAPACITY)
    """How many attempts it runs at once."""


class Instance(Record):
    """One run of `keryx satellite`."""

    home: str = Field(pattern=r"^[0-9a-f]{32}$")
    life: int = Field(ge=1)
    """Counts the starts in that home. No process of an earlier one is alive."""


class Satellite(Record):
    name: str
    """That of its token."""
    project: str
    authority: Authority = "guest"
    offer: SatelliteOffer | None = None
    """Null until it first connects."""
    instance: Instance | None = None
    workspaces: dict[str, str] = {}
    """The base that it was last sent of each, oldest first."""

    @property
    def kind(self) -> str:
        """A digest of all that decides which tasks it can take, but for its name."""
        offered = self.offer.model_dump_json(include={"runners", "labels"}) if self.offer else ""
        return hashlib.sha256(f"{self.authority} {offered}".encode()).hexdigest()[:32]


class Lease(Record):
    """A satellite's right to one attempt. It holds for as long as its row is there."""

    fence: int
    """Higher than that of every earlier lease."""
    task_id: str
    project: str
    satellite: str
    round: int
    holder: Instance | None = None
    """Null until the satellite has been handed the work, so nothing can have happened."""
    sent_before: str | None = None
    """A snapshot that the satellite may still have."""
    notes: int = 0
    """How many of its notes are taken in."""
    spent: Cost | None = None
    result: str | None = None
    """It has arrived whole."""
    halt: Hold | None = None
    """Why the agent is to be stopped."""


class Demand(Record):
    runner: str
    profile: str | None
    satellite: str | None
    labels: tuple[str, ...]
    needs_hermes: bool
    needs_sandbox: bool
    asks_for_a_satellite: bool
    """By name, by label, or by a runner or profile that the hub does not know."""
    conversation: str | None = None
    """The place that has the conversation which it continues."""
    is_reply: bool = False

    @classmethod
    def stated(cls, spec: TaskSpec, *, may_leave_sandbox: bool) -> Self:
        return cls(
            runner=spec.runner,
            profile=spec.profile,
            satellite=HUB if spec.in_place else spec.satellite,
            labels=spec.labels,
            needs_hermes=spec.profile is not None or spec.toolsets is not None,
            needs_sandbox=spec.read_only or spec.never_ask or not may_leave_sandbox,
            asks_for_a_satellite=bool(spec.labels) or spec.satellite not in (None, HUB),
        )

    @classmethod
    def of(cls, task: Task, state: TaskState) -> Self:
        stated = cls.stated(state.spec, may_leave_sandbox=state.may_leave_sandbox)
        return stated.changed(
            asks_for_a_satellite=stated.asks_for_a_satellite or (state.not_here is not None and not state.members_only),
            conversation=state.place_of_conversation(task),
            is_reply=state.next_turn is not None and state.next_turn.reason == "reply",
        )

    @property
    def digest(self) -> str:
        return hashlib.sha256(self.model_dump_json().encode()).hexdigest()[:16]

    @property
    def only_place(self) -> str | None:
        """The one place that may take it, whatever becomes of that."""
        return self.satellite or (self.conversation if self.is_reply or self.conversation == HUB else None)

    def lack_of(self, satellite: Satellite) -> str | None:
        """Say what a satellite's offer lacks for this demand. Only a change on that machine would help."""
        if self.satellite not in (None, satellite.name):
            return "the task works on the hub" if self.satellite == HUB else f"the task names {self.satellite}"
        if satellite.offer is None:
            return "it has never connected"
        if (runner := satellite.offer.runners.get(self.runner)) is None:
            return f"it has no runner `{self.runner}`"
        if missing := [label for label in self.labels if label not in satellite.offer.labels]:
            return f"it lacks the label `{missing[0]}`"
        if self.needs_hermes and runner.kind != "hermes":
            return f"its `{self.runner}` is of the kind {runner.kind}, which the task's settings are not for"
        if self.profile is not None and self.profile not in runner.profiles:
            return f"its `{self.runner}` has no profile `{self.profile}`"
        if self.needs_sandbox and not runner.isolated:
            return f"its `{self.runner}` has no sandbox, and the task or its submitter needs one"
        return None

    def authority_lacked_by(self, satellite: Satellite) -> str | None:
        assert satellite.offer is not None
        if not satellite.offer.runners[self.runner].isolated and satellite.authority != "host":
            why, needed = f"its `{self.runner}` has no sandbox", "host"
        elif satellite.authority == "guest" and not self.asks_for_a_satellite:
            why, needed = "a guest gets only tasks that ask for it", "member"
        else:
            return None
        return f"{why}; an admin allows this with `keryx satellites authority {satellite.name} {needed}`"
