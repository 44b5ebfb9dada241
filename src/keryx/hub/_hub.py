"""The hub's parts, put together behind the one call that every door makes."""

import asyncio
import inspect
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from pydantic import JsonValue

from keryx import operations
from keryx.access import authenticate, renew_local_token
from keryx.hub._commands import Commands
from keryx.hub._journey import Journey
from keryx.hub._kit import Kits
from keryx.hub._ledger import Ledger
from keryx.hub._queries import Queries
from keryx.hub._queue import Queue
from keryx.hub._recovery import recover
from keryx.model.documents import validate
from keryx.model.errors import Forbidden
from keryx.model.home import Home
from keryx.model.principal import Caller, Principal, Role
from keryx.operations import Operation, shapes
from keryx.store import Store


class Hub:
    """Made inside the server's event loop, by the process that holds the home's locks."""

    def __init__(self, home: Home, children_lock: int) -> None:
        self._kits = Kits(home, children_lock)
        self._store = Store(home)
        self._queue = Queue(self._store, self._carry)
        self._queries = queries = Queries(self._store, self._kits)
        self._store.on_event = queries.notify
        self._kits.on_change = lambda config: self._queue.set_limit(config.max_running)
        commands = Commands(self._store, self._kits, self._queue)
        self._handlers: dict[Operation[Any], Callable[[Caller, Any], Any]] = {
            operations.TASK_RUN: commands.run,
            operations.TASK_REPLY: commands.reply,
            operations.TASK_CANCEL: commands.cancel,
            operations.TASK_APPLY: commands.apply,
            operations.TASK_ACCEPT: commands.accept,
            operations.TASK_REVIEW: commands.review,
            operations.TASK_GET: queries.get,
            operations.TASK_LIST: queries.list,
            operations.TASK_EVENTS: queries.events,
            operations.TASK_EVIDENCE: queries.evidence,
            operations.HUB_STATUS: queries.status,
        }

    def start(self) -> None:
        recover(self._kits.current, self._store)
        self._queue.start(self._kits.current.config.max_running)

    def local_token(self, role: Role) -> str:
        return renew_local_token(self._store, role)

    def authenticate(self, authorization: str | None) -> Principal:
        return authenticate(self._store, authorization)

    async def call(self, operation: Operation[Any], caller: Caller, arguments: object) -> JsonValue:
        began = time.monotonic()
        _require(operation, caller)
        request, handler = validate(operation.input, arguments), self._handlers[operation]
        if inspect.iscoroutinefunction(handler):
            answer = await handler(caller, request)
        else:
            answer = await asyncio.to_thread(handler, caller, request)
        if isinstance(request, shapes.TaskRun | shapes.TaskReply):
            seconds = min(request.wait_seconds, shapes.MAX_WAIT_SECONDS) - (time.monotonic() - began)
            answer = await self._queries.until_settled(answer, seconds)
        return self._kits.current.redactor.json(answer.model_dump(mode="json"))

    def artifact(self, caller: Caller, task_id: str, name: str) -> Path:
        _require(operations.TASK_EVIDENCE, caller)
        return self._queries.artifact(caller, task_id, name)

    def _carry(self, task_id: str, round_: int, stop: threading.Event) -> None:
        kit = self._kits.current
        Journey(kit, Ledger(self._store, kit.redactor, task_id, round_), stop).run()


def _require(operation: Operation[Any], caller: Caller) -> None:
    if not operation.permits(caller.principal.role):
        raise Forbidden(f"the role `{caller.principal.role}` may not call {operation.name}")
