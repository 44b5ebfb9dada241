"""What an attempt needs of the place where it runs."""

import hashlib
from typing import Self

from keryx.model.record import Record
from keryx.model.satellite import HUB, Satellite
from keryx.model.task import Task, TaskSpec
from keryx.model.work import Work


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
    def of(cls, task: Task, work: Work) -> Self:
        stated = cls.stated(work.spec, may_leave_sandbox=work.may_leave_sandbox)
        return stated.changed(
            asks_for_a_satellite=stated.asks_for_a_satellite or (work.not_here is not None and not work.members_only),
            conversation=(task.attempts[-1].satellite or HUB) if work.session_id and task.attempts else None,
            is_reply=work.next_turn is not None and work.next_turn.reason == "reply",
        )

    @property
    def digest(self) -> str:
        return hashlib.sha256(self.model_dump_json().encode()).hexdigest()[:16]

    def lack_of(self, satellite: Satellite) -> str | None:
        """What its offer lacks. Only a change on that machine would help."""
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
