"""All the queries, on one connection."""

from collections.abc import Callable

import sqlalchemy as sa

from keryx.store._accounts import AccountReader, AccountWriter
from keryx.store._actions import ActionReader, ActionWriter
from keryx.store._bridge import BridgeReader, BridgeWriter
from keryx.store._contributors import ContributorReader, ContributorWriter
from keryx.store._fleet import FleetWriter
from keryx.store._hubs import HubReader
from keryx.store._journal import JournalReader
from keryx.store._knowledge import KnowledgeReader, KnowledgeWriter
from keryx.store._oauth import OAuthReader, OAuthWriter
from keryx.store._principals import PrincipalReader, PrincipalWriter
from keryx.store._restores import RestoreReader, RestoreWriter
from keryx.store._retention import RetentionReader, RetentionWriter
from keryx.store._steps import StepReader, StepWriter
from keryx.store._subscriptions import SubscriptionReader, SubscriptionWriter
from keryx.store._tasks import TaskReader, TaskWriter
from keryx.store._tool_calls import ToolCallReader, ToolCallWriter
from keryx.store._users import UserReader, UserWriter


class Reader(
    ContributorReader,
    ActionReader,
    PrincipalReader,
    TaskReader,
    ToolCallReader,
    HubReader,
    StepReader,
    AccountReader,
    UserReader,
    OAuthReader,
    BridgeReader,
    SubscriptionReader,
    KnowledgeReader,
    RetentionReader,
    RestoreReader,
    JournalReader,
):
    pass


class Transaction(
    ContributorWriter,
    TaskWriter,
    ToolCallWriter,
    FleetWriter,
    StepWriter,
    AccountWriter,
    ActionWriter,
    PrincipalWriter,
    UserWriter,
    OAuthWriter,
    BridgeWriter,
    SubscriptionWriter,
    KnowledgeWriter,
    RetentionWriter,
    RestoreWriter,
    Reader,
):
    def __init__(self, connection: sa.Connection) -> None:
        super().__init__(connection)
        self.after_commit: list[Callable[[], None]] = []
