"""What actions need of the hub. `app` provides it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple, Protocol

from keryx.actions.gate import Gate
from keryx.actions.records import Action, Effect, Outcome, Ruling
from keryx.actions.settings import ActionSettings
from keryx.core.home import Home
from keryx.core.principals import Principal, Reach
from keryx.core.redaction import Redactor
from keryx.db.store import Store
from keryx.db.transaction import Reader, Transaction
from keryx.sandbox.sandbox import Sandbox
from keryx.snapshots.store import SnapshotStore
from keryx.verify.records import Receipt


@dataclass(frozen=True)
class Judged:
    ruling: Ruling
    receipt: Receipt | None = None


class AskingAttempt(NamedTuple):
    started_at: datetime
    reason: str
    is_running: bool


class Judge(Protocol):
    """Rules on proposals with what is known of the tasks behind them. `tasks` implements it."""

    def proposal(self, reader: Reader, asker: Principal, effect: Effect, receipt_digest: str | None) -> Judged: ...

    def again(self, reader: Reader, action: Action) -> Judged:
        """Rule on an action as things stand now."""

    def task_named(self, reader: Reader, prefix: str, reach: Reach) -> str:
        """Return the whole id of a task within reach."""

    def last_attempt(self, reader: Reader, task_id: str) -> AskingAttempt: ...

    def wait_for(self, transaction: Transaction, action: Action) -> None:
        """Have the action's task wait, if the action waits for a person."""


class ActionServices(Protocol):
    home: Home
    store: Store
    redactor: Redactor
    sandbox: Sandbox
    snapshots: SnapshotStore
    gate: Gate
    judge: Judge
    actuators: Mapping[str, Callable[[Action], Outcome]]
    """What carries out the actions of each built-in target system."""

    @property
    def config(self) -> ActionSettings: ...
