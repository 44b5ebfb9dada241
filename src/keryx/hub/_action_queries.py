"""Reading actions and the inbox, and waiting for a decision."""

from dataclasses import dataclass

from keryx.gate import HITLY
from keryx.hub._kit import Kits
from keryx.hub._proposals import approval_of
from keryx.hub._waiters import Waiters
from keryx.model.action import Action
from keryx.model.errors import NotFound
from keryx.model.principal import Caller, Principal
from keryx.operations import action_shapes as shapes
from keryx.operations import action_tools
from keryx.operations.shapes import Nothing
from keryx.store import Reader, Store
from keryx.store._actions import find_action, get_action, get_terms, list_actions
from keryx.store._tasks import find_task

_APPROVALS_LISTED = 200
_CALLBACK_SECONDS = 12


@dataclass(frozen=True)
class ActionQueries:
    store: Store
    kits: Kits
    waiters: Waiters

    async def get(self, caller: Caller, request: shapes.ActionGet) -> Action:
        with self.store.read() as reader:
            action = find_action(reader, request.action_id, caller.principal)
        return await self.until_settled(action, request.wait_seconds)

    async def until_settled(self, action: Action, seconds: float) -> Action:
        """Until it is decided and, if the hub carries it out, has an outcome."""
        if seconds <= 0 or not action.is_pending:
            return action

        def look() -> Action:
            with self.store.read() as reader:
                return get_action(reader, action.id)

        return await self.waiters.until(action.id, seconds, look, lambda latest: not latest.is_pending)

    def list(self, caller: Caller, request: shapes.ActionList) -> shapes.ActionPage:
        reach, statuses = caller.principal.reach, [request.status] if request.status else []
        with self.store.read() as reader:
            task_id = find_task(reader, request.task_id, reach).id if request.task_id else None
            found = list_actions(reader, reach, statuses, task_id, request.before, request.limit + 1)
        page = tuple(found[: request.limit])
        return shapes.ActionPage(actions=page, next=page[-1].id if len(found) > request.limit else None)

    def tools(self, caller: Caller, request: Nothing) -> shapes.ActionTools:
        return shapes.ActionTools(tools=action_tools(self.kits.latest_usable().config, caller.principal.project))

    async def approval(self, caller: Caller, request: shapes.ApprovalGet) -> shapes.Approval:
        def look() -> tuple[shapes.Approval, bool]:
            with self.store.read() as reader:
                action = find_approval(reader, request.action_id, caller.principal)
                callback = get_terms(reader, action.id).callback
                untried = callback is not None and not (callback.done or callback.error)
                return approval_of(reader, action), untried and action.answer_given is not None

        approval, under_way = look()
        if under_way and request.after_callback:
            approval, _ = await self.waiters.until(
                approval.action.id, _CALLBACK_SECONDS, look, lambda seen: not seen[1]
            )
        return approval

    def approvals(self, caller: Caller, request: shapes.ApprovalList) -> shapes.Approvals:
        with self.store.read() as reader:
            waiting = list_actions(reader, caller.principal.reach, ["waiting"], limit=10 * _APPROVALS_LISTED)
            recent = list_actions(reader, caller.principal.reach, limit=10 * _APPROVALS_LISTED)
            asked = {each.id: each for each in recent + waiting if each.action.target_system == HITLY}
            found = [approval_of(reader, action) for action in asked.values()]
        wanted = [each for each in found if request.open in (None, each.is_open)]
        return shapes.Approvals(approvals=tuple(wanted[:_APPROVALS_LISTED]))


def find_approval(reader: Reader, action_id: str, principal: Principal) -> Action:
    action = find_action(reader, action_id, principal)
    if action.action.target_system != HITLY:
        raise NotFound(f"there is no approval {action_id[:40]!r}")
    return action
