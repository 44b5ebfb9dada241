"""Reading actions, and waiting for a decision."""

from dataclasses import dataclass

from keryx.actions.operations import (
    ACTION_GET,
    ACTION_LIST,
    ACTION_TOOLS,
    ActionGet,
    ActionList,
    ActionPage,
    ActionTools,
    action_tools,
)
from keryx.actions.queries import find_action, get_action, list_actions
from keryx.actions.records import Action
from keryx.actions.services import ActionServices
from keryx.core.operations import Reloader, handles
from keryx.core.principals import Caller
from keryx.core.records import Nothing
from keryx.db.store import Store
from keryx.db.waiters import Waiters


@dataclass(frozen=True)
class ActionReading:
    store: Store
    reloader: Reloader[ActionServices]
    waiters: Waiters

    @handles(ACTION_GET)
    async def get(self, caller: Caller, request: ActionGet) -> Action:
        with self.store.read() as reader:
            action = find_action(reader, request.action_id, caller.principal)
        return await self.until_settled(action, request.wait_seconds)

    async def until_settled(self, action: Action, seconds: float) -> Action:
        """Wait until the action is decided and, if the hub carries it out, has an outcome."""
        if seconds <= 0 or not action.is_pending:
            return action

        def look() -> Action:
            with self.store.read() as reader:
                return get_action(reader, action.id)

        return await self.waiters.until(action.id, seconds, look, lambda latest: not latest.is_pending)

    @handles(ACTION_LIST)
    def list(self, caller: Caller, request: ActionList) -> ActionPage:
        reach, statuses = caller.principal.reach, [request.status] if request.status else []
        with self.store.read() as reader:
            task_id = (
                self.reloader.current.judge.task_named(reader, request.task_id, reach) if request.task_id else None
            )
            found = list_actions(reader, reach, statuses, task_id, request.before, request.limit + 1)
        page = tuple(found[: request.limit])
        return ActionPage(actions=page, next=page[-1].id if len(found) > request.limit else None)

    @handles(ACTION_TOOLS)
    def tools(self, caller: Caller, request: Nothing) -> ActionTools:
        return ActionTools(tools=action_tools(self.reloader.latest_usable().config, caller.principal.project))
