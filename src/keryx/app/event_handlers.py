"""Running each package's handlers on a transaction's events. What they set going commits with the events."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from keryx.core.events import Event
from keryx.db.transaction import Transaction
from keryx.missions.scheduler import MissionScheduler

Handler = Callable[[Transaction, Event], None]


@dataclass(frozen=True)
class EventHandlers:
    handlers: Sequence[Handler]
    scheduler: MissionScheduler

    def run(self, transaction: Transaction) -> None:
        """Handle every event, the handlers' own too. A mission moves on once all that came before is handled."""
        position, unsettled = 0, set[str | None]()
        while position < len(transaction.events) or unsettled:
            if position < len(transaction.events):
                event, position = transaction.events[position], position + 1
                for handler in self.handlers:
                    handler(transaction, event)
                unsettled.add(self.scheduler.follow(transaction, event))
            elif mission_id := unsettled.pop():
                self.scheduler.settle(transaction, mission_id)
