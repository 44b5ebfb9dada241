"""The hub's parts, put together behind the one call that every door makes."""

import asyncio
import inspect
import time
from collections.abc import AsyncIterator, Callable
from functools import cached_property
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

from pydantic import JsonValue

from keryx import access, operations
from keryx.hub._acting import Acting
from keryx.hub._action_queries import ActionQueries
from keryx.hub._after_restore import hold_what_may_have_happened
from keryx.hub._applying import Applying
from keryx.hub._bridge import BridgeRequests
from keryx.hub._carrier import Carrier
from keryx.hub._commands import Commands
from keryx.hub._consequences import Consequences
from keryx.hub._controls import Controls
from keryx.hub._decisions import Decisions
from keryx.hub._events import Events
from keryx.hub._fairness import Fairness
from keryx.hub._feeds import Feeds
from keryx.hub._figures import Figures
from keryx.hub._inbox import InboxQueries
from keryx.hub._kit import Kits
from keryx.hub._patch import exact_patch
from keryx.hub._post import Post
from keryx.hub._proposals import Proposals
from keryx.hub._pulse import Pulse
from keryx.hub._queries import Queries
from keryx.hub._queue import FEED, Queue
from keryx.hub._recovery import recover
from keryx.hub._renewal import watch_renewals
from keryx.hub._task_view import TaskViews
from keryx.hub._titles import Titles
from keryx.hub._waiters import Waiters
from keryx.hub._why import Explanations
from keryx.hub._withholding import withheld_from
from keryx.hub.fleet import Leases, Roster, Transfers
from keryx.hub.missions import Conductor
from keryx.model.config import Config
from keryx.model.disk import keep_reserve, naming_a_full_disk
from keryx.model.documents import refuse_crowded, validate
from keryx.model.event import Event
from keryx.model.home import Home
from keryx.model.oauth import Issuer
from keryx.model.principal import Caller, Principal, Role
from keryx.model.rate import RateLimit
from keryx.model.record import Record
from keryx.model.task import Task
from keryx.operations import Operation, action_shapes, bridge, fleet, fleet_shapes, missions, shapes, tools, views
from keryx.store import Store

if TYPE_CHECKING:
    from keryx.hub.tools import ToolCalls

_EXACT_ARGUMENTS = frozenset({"parameters", "proposed", "envelope", "input_schema"})
_STALL_SECONDS = 60
_MAY_FREE_A_PLACE = ("lease.ended", "lease.revoked", "task.held", "task.finished", "task.failed", "task.cancelled")


class Hub:
    """Made inside the server's event loop, by the process that holds the home's locks."""

    def __init__(self, home: Home, children_lock: int, own_url: str) -> None:
        self._home, self._store = home, Store(home)
        store = self._store
        self._id = home.hub_id() if store.postgres else None
        self._kits = kits = Kits(home, store, children_lock)
        self._queue = queue = Queue(store, kits.current.config)
        self._post = post = Post(store, kits, queue, own_url)
        self._carrier, self._pulse = Carrier(kits, queue, own_url, self._id), Pulse(store, kits, queue, self._id)
        self._waiters = waiters = Waiters()
        self._feeds = feeds = Feeds(store, kits, queue)
        store.before_commit = Consequences(queue, post, Conductor(kits, queue), feeds).add_to
        store.on_event, kits.on_change = self._hear, queue.configure
        queue.at_work.has_lapsed = self._pulse.has_lapsed
        self._roster, self._transfers = Roster(store, kits, queue, waiters), Transfers(store, kits, queue)
        leases = Leases(store, kits, queue)
        self._fairness = Fairness()
        self.connectors, self.accounts = access.Connectors(store, self._issuer), access.Accounts(store)
        self._guesses = RateLimit("wrong passphrases", 5, cure="`keryx open` still lets you decide in the console")
        titles, events = Titles(kits), Events(store, waiters)
        self._queries, self._action_queries = Queries(store, kits, waiters, titles), ActionQueries(store, kits, waiters)
        inbox, figures = InboxQueries(store, kits, titles), Figures(store, kits, titles)
        task_views = TaskViews(store, kits, titles)
        commands, proposals, decisions = (
            Commands(store, kits, queue),
            Proposals(store, kits),
            Decisions(store, kits, post),
        )
        self._applying = Applying(store, kits)
        requests = BridgeRequests(store, kits, commands)
        controls, explanations = Controls(store, kits, queue), Explanations(store, kits)
        self._handlers: dict[Operation[Any], Callable[[Caller, Any], Any]] = {
            operations.TASK_RUN: commands.run,
            operations.TASK_REPLY: commands.reply,
            operations.TASK_CANCEL: commands.cancel,
            operations.TASK_APPLY: self._applying.apply,
            operations.TASK_ACCEPT: commands.accept,
            operations.TASK_REVIEW: commands.review,
            operations.TASK_GET: self._queries.get,
            operations.TASK_LIST: self._queries.list,
            operations.TASK_EVENTS: self._queries.events,
            operations.TASK_EVIDENCE: self._queries.evidence,
            operations.HUB_STATUS: self._queries.status,
            operations.EVENTS_READ: events.read,
            operations.PLUGINS_RELOAD: feeds.reload,
            operations.WHOAMI: lambda caller, _: caller.principal,
            operations.ACTION_PROPOSE: proposals.propose,
            operations.ACTION_DECIDE: decisions.decide,
            operations.ACTION_CANCEL: decisions.cancel,
            operations.ACTION_CLAIM: decisions.claim,
            operations.ACTION_REPORT: decisions.report,
            operations.ACTION_SETTLE: decisions.settle,
            operations.ACTION_GET: self._action_queries.get,
            operations.ACTION_LIST: self._action_queries.list,
            operations.ACTION_TOOLS: self._action_queries.tools,
            operations.INBOX: inbox.inbox,
            operations.APPROVAL_OPEN: proposals.open_approval,
            operations.APPROVAL_RESEND: decisions.resend_callback,
            operations.APPROVAL_GET: self._action_queries.approval,
            operations.APPROVAL_LIST: self._action_queries.approvals,
            missions.TASK_PREVIEW: commands.preview,
            missions.TASK_PLAN: commands.plan,
            missions.TASK_START: commands.start,
            missions.TASK_STEPS: self._queries.steps,
            missions.TASK_PAUSE: controls.pause,
            missions.TASK_RESUME: controls.resume,
            missions.TASK_RETRY: controls.retry,
            missions.TASK_REPLAN: controls.replan,
            missions.TASK_BUDGET: controls.set_budget,
            missions.PROJECT_BUDGET: controls.raise_project_budget,
            missions.TASK_WHY: explanations.why,
            missions.HEALTH: explanations.health,
            fleet.FLEET_LIST: self._roster.list,
            fleet.FLEET_AUTHORITY: self._roster.set_authority,
            fleet.FLEET_POLL: self._roster.check_in,
            fleet.LEASE_START: leases.start,
            fleet.LEASE_NOTES: leases.take_notes,
            fleet.LEASE_END: leases.end,
            views.TASK_LOG: task_views.log,
            views.TASK_VIEW: task_views.view,
            views.JOURNAL: events.newest,
            views.COSTS: figures.costs,
            views.LATELY: figures.lately,
            views.TOTALS: figures.totals,
            views.RUNNERS: figures.runners,
            views.NEEDS: inbox.needs,
            views.QUESTIONS: inbox.questions,
            views.QUESTION: inbox.question,
            bridge.SATELLITE_SUBMIT: requests.submit,
            bridge.SATELLITE_GET: requests.get,
            bridge.SATELLITE_LIST: requests.newest,
            bridge.SATELLITE_TRANSCRIPT: requests.transcript,
            tools.TOOL_LIST: lambda caller, request: self._tools.list(caller, request),
            tools.TOOL_CALL: self._call_tool,
        }

    def start(self) -> None:
        if self._store.postgres:
            self._store.postgres.patience = self.config.lease_seconds / 2
        hold_what_may_have_happened(self._store, self._queue)
        self._store.follow_other_hubs(self._waiters.notify_all)
        self._pulse.start()
        self._applying.recover()
        recover(self._kits.current, self._store, self._id)
        acting = Acting(self._store, self._kits, self._queue)
        steps = {"act": acting.act, "keep_time": acting.keep_time, "deliver": self._post.deliver}
        self._queue.start(self._kits.current.config, self._id, self._carrier.carry, steps | {FEED: self._feeds.feed})
        self._feeds.catch_up()
        watch_renewals(self._store, self._kits, self._queue)
        keep_reserve(self._kits.current.home)

    @property
    def config(self) -> Config:
        return self._kits.current.config

    @property
    def public_url(self) -> str:
        return self._post.public_url

    async def take_in_edits(self) -> None:
        await self._kits.take_in_edits()

    def local_token(self, role: Role) -> str:
        return access.renew_local_token(self._store, role, self._id)

    def take_bridge_token(self, token: str | None) -> None:
        self._kits.current.redactor.learn([token or ""])
        access.renew_bridge_token(self._store, token, self._id)

    def authenticate(self, authorization: str | None, *, for_mcp: bool = False) -> Principal:
        if for_mcp and (agent := access.connector_of(self._store, authorization, self.public_url, self.config.oauth)):
            return agent
        return access.authenticate(self._store, authorization)

    async def call(self, operation: Operation[Any], caller: Caller, arguments: object) -> JsonValue:
        if caller.principal.is_limited:
            await self.take_in_edits()  # a folder that is taken away counts at once, in an open stream too
        began, caller = time.monotonic(), self._limited(caller)
        who = caller.principal
        with self._fairness.admit(who, operation), naming_a_full_disk(self._kits.current.home):
            operation.require(who)
            if operation.permission in ("decide", "manage") and who.local and not caller.signed_in:
                await self._fairness.in_thread(who, self._check_passphrase, caller)
            refuse_crowded(arguments)
            request, handler = validate(operation.input, arguments), self._handlers[operation]
            if inspect.iscoroutinefunction(handler):
                answer = await handler(caller, request)
            else:
                answer = await self._settled(
                    who, request, await self._fairness.in_thread(who, handler, caller, request), began
                )
        answer = self._queries.shown(answer) if isinstance(answer, Task) else answer
        if isinstance(answer, tools.ToolAnswer):  # it has masked all but an attachment, which a mask would spoil
            return answer.model_dump(mode="json")
        answer = withheld_from(who, self._store, answer) if who.role == "agent" else answer
        return self._kits.current.redactor.json(answer.model_dump(mode="json"), _EXACT_ARGUMENTS)

    def artifact(self, caller: Caller, task_id: str, name: str) -> Path:
        operations.TASK_EVIDENCE.require(caller.principal)
        return self._queries.artifact(self._limited(caller), task_id, name)

    async def patch(self, caller: Caller, arguments: object) -> IO[bytes]:
        with self._fairness.admit(who := caller.principal, operations.TASK_APPLY):
            operations.TASK_APPLY.require(who)
            request = validate(shapes.TaskPatch, arguments)
            task = await self._queries.get(caller, shapes.TaskGet(task_id=request.task_id, wait_seconds=0))
            return await self._fairness.in_thread(who, exact_patch, self._kits.current, task, request.attempt)

    async def increment(self, caller: Caller, arguments: object) -> IO[bytes]:
        with (
            self._fairness.admit(who := caller.principal, fleet.LEASE_START),
            naming_a_full_disk(self._kits.current.home),
        ):
            fleet.LEASE_START.require(who)
            query = validate(fleet_shapes.SnapshotQuery, arguments)
            return await self._fairness.in_thread(who, self._transfers.increment, caller, query)

    async def take_result(self, caller: Caller, arguments: object, body: AsyncIterator[bytes]) -> None:
        with (
            self._fairness.admit(who := caller.principal, fleet.LEASE_END),
            naming_a_full_disk(self._kits.current.home),
        ):
            fleet.LEASE_END.require(who)
            query = validate(fleet_shapes.ResultQuery, arguments)
            with self._transfers.room_for(caller, query) as file:
                while file.tell() <= query.size and (chunk := await asyncio.wait_for(anext(body, b""), _STALL_SECONDS)):
                    file.write(chunk)
                await self._fairness.in_thread(who, self._transfers.take_result, caller, query, file)

    @cached_property
    def _tools(self) -> "ToolCalls":
        from keryx.hub.tools import ToolCalls  # loaded only where those toolsets are used

        return ToolCalls(self._kits, self._queries, self._action_queries, self._fairness, self._handlers)

    async def _call_tool(self, caller: Caller, request: tools.ToolCall) -> tools.ToolAnswer:
        return await self._tools.call(caller, request)

    def _limited(self, caller: Caller) -> Caller:
        who = caller.principal
        return caller.changed(principal=access.with_limits(who, self.config)) if who.is_limited else caller

    def _hear(self, event: Event) -> None:
        self._waiters.notify(event)
        if event.kind in _MAY_FREE_A_PLACE and event.task_id:
            self._queue.note_change(event.task_id)

    async def _settled(self, who: Principal, request: Record, answer: Any, began: float) -> Any:
        """A call that sets work going may wait for it."""

        def left(seconds: float) -> float:
            return min(seconds, shapes.MAX_WAIT_SECONDS) - (time.monotonic() - began)

        if isinstance(request, shapes.TaskRun | shapes.TaskReply):
            task = await self._queries.until_settled(answer, left(request.wait_seconds))
            return task.changed(repeated=answer.repeated)
        if isinstance(request, fleet_shapes.Poll):
            return await self._roster.news(who, request, answer)
        if isinstance(request, action_shapes.ActionPropose):
            unasked = action_shapes.OUTCOME_WAIT_SECONDS * (answer.status != "waiting")
            seconds = unasked if request.wait_seconds is None else request.wait_seconds
            return await self._action_queries.until_settled(answer, left(seconds))
        return answer

    def _issuer(self) -> Issuer:
        config = self._kits.latest_usable().config
        return Issuer(url=self.public_url, config=config.oauth)

    def _check_passphrase(self, caller: Caller) -> None:
        """One allowance for all: only the home's own admin token gets here, and its holder can claim any address."""
        if caller.passphrase is None:
            return access.check_passphrase(self._home, None)
        self._guesses.take()
        access.check_passphrase(self._home, caller.passphrase.get_secret_value())
        return self._guesses.give_back()
