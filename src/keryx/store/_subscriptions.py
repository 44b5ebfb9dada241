"""How far plugins' handlers have read the journal, and the events that they failed on."""

import sqlalchemy as sa

from keryx.model.plugin import FailedDelivery, Subscription
from keryx.store._schema import failed_deliveries, subscriptions
from keryx.store._transaction import Reader, Transaction


def list_subscriptions(reader: Reader) -> dict[str, Subscription]:
    rows = reader.connection.execute(sa.select(subscriptions)).mappings()
    return {row["handler"]: Subscription(**row) for row in rows}


def list_failed_deliveries(reader: Reader, prefix: str = "", *, only_due: bool = False) -> list[FailedDelivery]:
    """Of the handlers whose names begin so, oldest first."""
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
