"""Handing events to plugins' handlers: in order, at least once, each from a cursor of its own."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any

from keryx.hub._kit import SCRATCH_PREFIX, Kits
from keryx.hub._queue import Queue
from keryx.loader import Answer, Call, call_on_host
from keryx.model.errors import DatabaseLost, KeryxError
from keryx.model.event import Event
from keryx.model.plugin import FailedDelivery, Offer, Plugin, Subscription
from keryx.model.principal import Caller
from keryx.operations.shapes import EnabledPlugins
from keryx.store import Store, Transaction
from keryx.store._journal import events_after
from keryx.store._subscriptions import (
    forget_failed_delivery,
    list_failed_deliveries,
    list_subscriptions,
    save_failed_delivery,
    save_subscription,
)

RETRY_SECONDS = (1, 3)
_AT_ONCE = 200


@dataclass(frozen=True)
class Feeds:
    store: Store
    kits: Kits
    queue: Queue

    def announce(self, transaction: Transaction) -> None:
        for handler, offered in self.kits.current.config.offers("on_event").items():
            if any(_hears(*offered, event) for event in transaction.events):
                self.queue.feed(transaction, handler)

    def catch_up(self) -> None:
        """Events are also written while no hub runs, or while a plugin is off."""
        for handler in self.kits.current.config.offers("on_event"):
            with self.store.write() as transaction:
                self.queue.feed(transaction, handler)

    def reload(self, caller: Caller, request: object) -> EnabledPlugins:
        config = self.kits.reload().config
        self.catch_up()
        return EnabledPlugins(plugins=tuple(config.enabled_plugins))

    def feed(self, handler: str) -> None:
        """A workflow step."""
        tries: dict[int, int] = {}
        while (offered := self.kits.latest_usable().config.offers("on_event").get(handler)) and (
            events := self._due(handler, *offered)
        ):
            left, answer = self._hand_over(handler, *offered, events)
            if not left:
                continue
            if not answer.may_have_acted and len(left) == len(events):  # it does not load, so its events wait
                return self._move_on(handler, 0, answer.error)
            tries[left[0].seq] = failures = tries.get(left[0].seq, 0) + 1
            if failures > len(RETRY_SECONDS):
                self._give_up(handler, left[0], answer.error or "")
            else:
                time.sleep(RETRY_SECONDS[failures - 1])
        return None

    def _due(self, handler: str, plugin: Plugin, offer: Offer) -> list[Event]:
        while True:
            with self.store.read() as reader:
                if (subscription := list_subscriptions(reader).get(handler)) is None:
                    return []
                again = [
                    each for each in list_failed_deliveries(reader, handler, only_due=True) if each.handler == handler
                ]
                if events := [event for each in again[:_AT_ONCE] for event in events_after(reader, each.seq - 1, 1)]:
                    return events
                found = events_after(reader, subscription.cursor, _AT_ONCE, kinds=offer.events)
            if (events := [each for each in found if _hears(plugin, offer, each)]) or not found:
                return events
            self._move_on(handler, found[-1].seq)

    def _hand_over(
        self, handler: str, plugin: Plugin, offer: Offer, events: Sequence[Event]
    ) -> tuple[list[Event], Answer]:
        """With the events that it did not handle."""
        kit, left, began, last = self.kits.current, list(events), time.monotonic(), time.monotonic()

        def handled(_: str, seq: Any) -> None:
            nonlocal last
            self._move_on(handler, left.pop(0).seq)
            last = time.monotonic()

        shown = kit.redactor.json([each.model_dump(mode="json") for each in events])
        call = Call.to(plugin, offer, {}, {"events": shown})
        with kit.home.scratch(SCRATCH_PREFIX) as scratch:
            try:
                return left, call_on_host(kit.sandbox, scratch, plugin, call, Answer(handled), lambda: last - began)
            except DatabaseLost:
                raise
            except KeryxError as error:
                return left, Answer(error=str(error))

    def _move_on(
        self, handler: str, seq: int, problem: str | None = None, failure: FailedDelivery | None = None
    ) -> None:
        with self.store.write() as transaction:
            if before := list_subscriptions(transaction).get(handler):
                problem = problem and self.kits.redactor.text(problem).replace("\0", "")
                save_subscription(
                    transaction, Subscription(handler=handler, cursor=max(seq, before.cursor), problem=problem)
                )
                forget_failed_delivery(transaction, handler, seq)
                if failure:
                    save_failed_delivery(transaction, failure)
                    transaction.record(
                        "delivery.failed", failure.project, "hub", {"kind": "plugin", "to": handler, "seq": seq}
                    )

    def _give_up(self, handler: str, event: Event, error: str) -> None:
        error = self.kits.redactor.text(error).replace("\0", "")
        failure = FailedDelivery(handler=handler, seq=event.seq, project=event.project, kind=event.kind, error=error)
        self._move_on(handler, event.seq, failure=failure)


def _hears(plugin: Plugin, offer: Offer, event: Event) -> bool:
    """Never of deliveries: a handler that fails on its own failures would not come to an end."""
    projects = plugin.settings.projects
    if event.kind.startswith("delivery.") or (projects is not None and event.project not in projects):
        return False
    return any(fnmatchcase(event.kind, kind) for kind in offer.events)
