"""Handing events to plugins' handlers: in order, at least once, each from a cursor of its own."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any

import sqlalchemy as sa

from keryx.core.errors import DatabaseLost, KeryxError
from keryx.core.events import Event
from keryx.core.home import SCRATCH_PREFIX
from keryx.core.operations import Reloader, handles
from keryx.core.principals import Caller
from keryx.core.records import Record
from keryx.db.journal import events_after
from keryx.db.schema import failed_deliveries, subscriptions
from keryx.db.store import Store
from keryx.db.transaction import Reader, Transaction
from keryx.db.workflows import Workflows
from keryx.extras.operations import PLUGINS_RELOAD, EnabledPlugins
from keryx.extras.services import ExtrasServices
from keryx.sandbox.plugin_call import PluginAnswer, PluginCall, call_on_host
from keryx.sandbox.plugin_records import Plugin, PluginOffer

RETRY_SECONDS = (1, 3)
_AT_ONCE = 200


class Subscription(Record):
    """One handler's position in the journal."""

    handler: str
    cursor: int
    problem: str | None = None
    """Why it is stuck there."""


class FailedDelivery(Record):
    handler: str
    seq: int
    """The event's sequence number."""
    project: str
    kind: str
    error: str
    is_due: bool = False
    """A person has asked for another try."""


def list_subscriptions(reader: Reader) -> dict[str, Subscription]:
    rows = reader.connection.execute(sa.select(subscriptions)).mappings()
    return {row["handler"]: Subscription(**row) for row in rows}


def list_failed_deliveries(reader: Reader, prefix: str = "", *, only_due: bool = False) -> list[FailedDelivery]:
    """List the failed deliveries of the handlers whose names begin with `prefix`, oldest first."""
    query = sa.select(failed_deliveries).where(_begins(failed_deliveries, prefix))
    query = query.where(failed_deliveries.c.is_due) if only_due else query
    rows = reader.connection.execute(query.order_by(failed_deliveries.c.seq)).mappings()
    return [FailedDelivery(**row) for row in rows]


def save_subscription(transaction: Transaction, subscription: Subscription) -> None:
    transaction.connection.execute(subscriptions.delete().filter_by(handler=subscription.handler))
    transaction.connection.execute(subscriptions.insert(), subscription.model_dump())


def forget_failed_delivery(transaction: Transaction, handler: str, seq: int) -> None:
    transaction.connection.execute(failed_deliveries.delete().filter_by(handler=handler, seq=seq))


def save_failed_delivery(transaction: Transaction, failure: FailedDelivery) -> None:
    forget_failed_delivery(transaction, failure.handler, failure.seq)
    transaction.connection.execute(failed_deliveries.insert(), failure.model_dump())


def unsubscribe(transaction: Transaction, prefix: str) -> None:
    for table in (subscriptions, failed_deliveries):
        transaction.connection.execute(table.delete().where(_begins(table, prefix)))


def _begins(table: sa.Table, prefix: str) -> sa.ColumnElement[bool]:
    return sa.func.substr(table.c.handler, 1, len(prefix)) == prefix


@dataclass(frozen=True)
class PluginSubscriptions:
    store: Store
    reloader: Reloader[ExtrasServices]
    workflows: Workflows

    def announce(self, transaction: Transaction) -> None:
        for handler, offered in self.reloader.current.config.offers("on_event").items():
            if any(_hears(*offered, event) for event in transaction.events):
                self.workflows.enqueue(transaction, "feed", handler)

    def catch_up(self) -> None:
        """Queue a delivery for every handler, since events are also written while no hub runs or a plugin is off."""
        for handler in self.reloader.current.config.offers("on_event"):
            with self.store.write() as transaction:
                self.workflows.enqueue(transaction, "feed", handler)

    @handles(PLUGINS_RELOAD)
    def reload(self, caller: Caller, request: object) -> EnabledPlugins:
        config = self.reloader.reload().config
        self.catch_up()
        return EnabledPlugins(plugins=tuple(config.enabled_plugins))

    def feed(self, handler: str) -> None:
        """Deliver a handler's pending events, with retries. It runs as a workflow step."""
        tries: dict[int, int] = {}
        while (offered := self.reloader.latest_usable().config.offers("on_event").get(handler)) and (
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

    def _due(self, handler: str, plugin: Plugin, offer: PluginOffer) -> list[Event]:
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
        self, handler: str, plugin: Plugin, offer: PluginOffer, events: Sequence[Event]
    ) -> tuple[list[Event], PluginAnswer]:
        """Call the handler with these events. Returns those that it did not handle, and its answer."""
        services, left, began, last = self.reloader.current, list(events), time.monotonic(), time.monotonic()

        def handled(_: str, seq: Any) -> None:
            nonlocal last
            self._move_on(handler, left.pop(0).seq)
            last = time.monotonic()

        shown = services.redactor.json([each.model_dump(mode="json") for each in events])
        call = PluginCall.to(plugin, offer, {}, {"events": shown})
        with services.home.scratch(SCRATCH_PREFIX) as scratch:
            try:
                return left, call_on_host(
                    services.sandbox, scratch, plugin, call, PluginAnswer(handled), lambda: last - began
                )
            except DatabaseLost:
                raise
            except KeryxError as error:
                return left, PluginAnswer(error=str(error))

    def _move_on(
        self, handler: str, seq: int, problem: str | None = None, failure: FailedDelivery | None = None
    ) -> None:
        with self.store.write() as transaction:
            if before := list_subscriptions(transaction).get(handler):
                problem = problem and self.reloader.current.redactor.text(problem).replace("\0", "")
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
        error = self.reloader.current.redactor.text(error).replace("\0", "")
        failure = FailedDelivery(handler=handler, seq=event.seq, project=event.project, kind=event.kind, error=error)
        self._move_on(handler, event.seq, failure=failure)


def _hears(plugin: Plugin, offer: PluginOffer, event: Event) -> bool:
    """Whether the handler gets this event. Delivery events never count, or a failing handler would loop."""
    projects = plugin.settings.projects
    if event.kind.startswith("delivery.") or (projects is not None and event.project not in projects):
        return False
    return any(fnmatchcase(event.kind, kind) for kind in offer.events)
