"""The hub: every package's handlers, behind the one call that every interface makes."""

import asyncio
import contextlib
import inspect
import time
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

from pydantic import JsonValue

from keryx import __version__
from keryx.access.limits import CallerLimits, RateLimit, with_limits
from keryx.access.oauth import Connectors, connector_of
from keryx.access.oauth_records import Issuer
from keryx.access.sign_in import check_passphrase
from keryx.access.tokens import authenticate, renew_local_token
from keryx.actions.acting import Acting, Decisions, follow_action_event
from keryx.actions.operations import OUTCOME_WAIT_SECONDS, ActionPropose
from keryx.actions.proposals import ActionReading, Proposals
from keryx.app.config import Config, open_store
from keryx.app.heartbeat import Heartbeat
from keryx.app.operations import HUB_STATUS, WHOAMI, HubStatus
from keryx.app.services import ConfigReloader
from keryx.app.upkeep.carry_over import hold_what_may_have_happened
from keryx.compat.hermes_satellite.requests import RequestHandlers
from keryx.compat.hermes_satellite.variables import renew_bridge_token
from keryx.compat.hitly import ApprovalHandlers
from keryx.core.documents import refuse_crowded, validate
from keryx.core.events import Event
from keryx.core.home import Home, keep_reserve, naming_a_full_disk
from keryx.core.operations import MAX_WAIT_SECONDS, Operation, handlers_of, handles
from keryx.core.principals import Caller, Principal, Role
from keryx.core.records import Nothing, Record
from keryx.db.transaction import Transaction
from keryx.db.waiters import Waiters
from keryx.db.workflows import Workflows, WorkflowStep
from keryx.extras.operations import TOOL_CALL, TOOL_LIST, ToolAnswer, ToolList, ToolQuery, ToolRequest
from keryx.extras.plugins.subscriptions import PluginSubscriptions
from keryx.extras.settings import with_variables
from keryx.landing.applying import Applying
from keryx.landing.files import recover_writes
from keryx.landing.requests import LandingCommands, follow_landing_event
from keryx.missions.commands import MissionCommands
from keryx.missions.scheduler import MissionScheduler
from keryx.notify.outbox import Outbox
from keryx.satellites.dispatch import follow_lease_event
from keryx.satellites.leases import Leases
from keryx.satellites.operations import FLEET_POLL, LEASE_END, LEASE_START, ResultQuery, SnapshotQuery
from keryx.satellites.polls import Polls
from keryx.satellites.registry import SatelliteRegistry
from keryx.tasks.agent_tokens import agent_of_attempt
from keryx.tasks.commands import TaskCommands
from keryx.tasks.controls import TaskControls
from keryx.tasks.crash_recovery import recover
from keryx.tasks.event_handlers import follow_task_event
from keryx.tasks.evidence import exact_patch
from keryx.tasks.exams import follow_exam_event
from keryx.tasks.holds import watch_renewals
from keryx.tasks.operations import TASK_APPLY, TASK_EVIDENCE, TaskGet, TaskPatch, TaskRecheck, TaskReply, TaskRun
from keryx.tasks.reading import TaskReading
from keryx.tasks.recheck import Rechecks
from keryx.tasks.records import Task
from keryx.tasks.revocation import void_revoked
from keryx.tasks.rounds import Rounds, RunningTasks
from keryx.tasks.views.change import ChangeViews
from keryx.tasks.views.conversation import ConversationViews
from keryx.tasks.views.events import EventReading
from keryx.tasks.views.inbox import InboxQueries
from keryx.tasks.views.task import TaskViews, Titles
from keryx.tasks.views.usage import UsageReports
from keryx.tasks.views.why import Explanations
from keryx.tasks.views.workspace import WorkspaceViews
from keryx.tasks.visibility import withheld_from

if TYPE_CHECKING:
    from keryx.extras.calls import ToolCalls


_EXACT_ARGUMENTS = frozenset({"parameters", "proposed", "envelope", "input_schema"})
_STALL_SECONDS = 60
_STEPS_AT_ONCE = 16
Handler = Callable[[Transaction, Event], None]


class Hub:
    """Made inside the server's event loop, by the process that holds the home's locks."""

    def __init__(self, home: Home, children_lock: int, own_url: str) -> None:
        self._home = home
        self.store = store = open_store(home)
        self._id = home.hub_id() if store.postgres else None
        self._reloader = reloader = ConfigReloader(home, store, children_lock)
        self._workflows = workflows = Workflows(store, self._id)
        self._waiters = waiters = Waiters()
        self._limits = CallerLimits()
        self._guesses = RateLimit("wrong passphrases", 5, cure="`keryx open` still lets you decide in the console")
        self.connectors = Connectors(store, self._issuer, void_revoked)

        running = RunningTasks(lambda: self._heartbeat.has_lapsed())
        self._heartbeat: Heartbeat = Heartbeat(store, reloader, workflows, running, self._id)
        self._rounds = Rounds(reloader, workflows, running, self._id, own_url)
        commands, titles = TaskCommands(store, reloader, running), Titles(reloader)
        self._tasks = TaskReading(store, reloader, waiters, titles)
        self._actions = ActionReading(store, reloader, waiters)
        self._leases = Leases(store, reloader)
        self._subscriptions = PluginSubscriptions(store, reloader, workflows)
        approvals = ApprovalHandlers(store, reloader, waiters, workflows)
        requests = RequestHandlers(store, reloader, commands, workflows)
        senders = {"callback": approvals.send_callback, "stop_event": requests.send_stop_event}
        self._outbox = Outbox(store, reloader, workflows, own_url, senders)

        self._handlers = handlers_of(
            self, commands, self._tasks, TaskControls(store, reloader), Rechecks(store, reloader),
            Applying(store, reloader), LandingCommands(store, reloader),
            TaskViews(store, reloader, titles), InboxQueries(store, reloader), EventReading(store, waiters),
            UsageReports(store, reloader, titles), Explanations(store, reloader),
            ChangeViews(store, reloader), ConversationViews(store, reloader), WorkspaceViews(reloader),
            self._actions, Proposals(store, reloader), Decisions(store, reloader),
            MissionCommands(store, reloader, commands),
            SatelliteRegistry(store, reloader), Polls(store, reloader, waiters, self._limits), self._leases,
            self._subscriptions, approvals, requests,
        )  # fmt: skip
        handlers: list[Handler] = [
            approvals.follow_event,
            lambda transaction, event: follow_task_event(self.config, transaction, event),
            partial(follow_action_event, workflows),
            lambda transaction, event: follow_lease_event(reloader.current, transaction, event),
            requests.follow_event,
            follow_landing_event,
            partial(follow_exam_event, running.tell_to_stop),
            self._outbox.announce,
        ]
        on_events = partial(_handle_events, handlers, MissionScheduler(reloader))
        store.hooks.before_commit.extend([on_events, self._rounds.admit_waiting, self._subscriptions.announce])
        store.hooks.on_event.append(waiters.notify)

    def start(self) -> None:
        """Put right what the last hub left, and begin to work."""
        if self.store.postgres:
            self.store.postgres.patience = self.config.lease_seconds / 2
        hold_what_may_have_happened(self.store, self._workflows)
        self.store.follow_other_hubs(self._waiters.notify_all)
        self._heartbeat.start()
        recover_writes(self._reloader.current)
        recover(self._reloader.current, self.store, self._id)
        acting = Acting(self.store, self._reloader, self._workflows)
        self._workflows.start({
            "round": WorkflowStep(self._rounds.run),
            "act": WorkflowStep(acting.act, _STEPS_AT_ONCE),
            "keep_time": WorkflowStep(acting.keep_time, _STEPS_AT_ONCE),
            "deliver": WorkflowStep(self._outbox.deliver, _STEPS_AT_ONCE),
            "feed": WorkflowStep(self._subscriptions.feed),
        })  # fmt: skip
        self._rounds.open()
        self._subscriptions.catch_up()
        watch_renewals(self.store, self._reloader)
        keep_reserve(self._home)

    @property
    def config(self) -> Config:
        return self._reloader.current.config

    @property
    def public_url(self) -> str:
        return self._outbox.public_url

    async def take_in_edits(self) -> None:
        """Bring `config` and `public_url` up to date with config.toml, unless it is broken."""
        await self._reloader.take_in_edits()

    def local_token(self, role: Role) -> str:
        return renew_local_token(self.store, role, self._id)

    def take_bridge_token(self, token: str | None) -> None:
        self._reloader.current.redactor.learn([token or ""])
        renew_bridge_token(self.store, token, self._id)

    def authenticate(self, authorization: str | None, *, for_mcp: bool = False) -> Principal:
        """Find whose token this is. A connector's access token is taken only `for_mcp`."""
        if for_mcp and (agent := connector_of(self.store, authorization, self.public_url, self.config.oauth)):
            return agent
        return authenticate(self.store, authorization, partial(agent_of_attempt, self._reloader.current.placer))

    async def call(self, operation: Operation[Any], caller: Caller, arguments: object) -> JsonValue:
        """Check the permission and the arguments, do it, and redact the answer."""
        if caller.principal.is_limited or operation is FLEET_POLL:
            await self.take_in_edits()  # a folder that is taken away counts at once, in an open stream too
        began, caller = time.monotonic(), self._limited(caller)
        who = caller.principal
        with self._admitted(who, operation):
            decides = operation.permission in ("decide", "manage") or (operation.trusts_a_person and who.may("decide"))
            if decides and who.local and not caller.signed_in:
                await self._limits.in_thread(who, self._check_passphrase, caller)
            refuse_crowded(arguments)
            request, handler = validate(operation.input, arguments), self._handlers[operation]
            if inspect.iscoroutinefunction(handler):
                answer = await handler(caller, request)
            else:
                answer = await self._limits.in_thread(who, handler, caller, request)
                answer = await self._settled(request, answer, began)
        answer = self._tasks.shown(answer) if isinstance(answer, Task) else answer
        if isinstance(answer, ToolAnswer):  # it has masked all but an attachment, which a mask would spoil
            return answer.model_dump(mode="json")
        answer = withheld_from(who, self.store, answer) if who.role == "agent" else answer
        return self._reloader.current.redactor.json(answer.model_dump(mode="json"), _EXACT_ARGUMENTS)

    def artifact(self, caller: Caller, task_id: str, name: str) -> Path:
        TASK_EVIDENCE.require(caller.principal)
        return self._tasks.artifact(self._limited(caller), task_id, name)

    async def patch(self, caller: Caller, arguments: object) -> IO[bytes]:
        """Return a task's exact patch, for whoever may apply it. The file is at its end, and the caller closes it."""
        with self._limits.admit(who := caller.principal, TASK_APPLY):
            TASK_APPLY.require(who)
            request = validate(TaskPatch, arguments)
            task = await self._tasks.get(caller, TaskGet(task_id=request.task_id, wait_seconds=0))
            return await self._limits.in_thread(who, exact_patch, self._reloader.current, task, request.attempt)

    async def increment(self, caller: Caller, arguments: object) -> IO[bytes]:
        """Return the snapshot data that a satellite asks for. The file is at its end, and the caller closes it."""
        with self._admitted(who := caller.principal, LEASE_START):
            query = validate(SnapshotQuery, arguments)
            return await self._limits.in_thread(who, self._leases.increment, caller, query)

    async def take_result(self, caller: Caller, arguments: object, body: AsyncIterator[bytes]) -> None:
        with self._admitted(who := caller.principal, LEASE_END):
            query = validate(ResultQuery, arguments)
            with self._leases.room_for(caller, query) as file:
                while file.tell() <= query.size and (chunk := await asyncio.wait_for(anext(body, b""), _STALL_SECONDS)):
                    file.write(chunk)
                await self._limits.in_thread(who, self._leases.take_result, caller, query, file)

    @contextlib.contextmanager
    def _admitted(self, who: Principal, operation: Operation[Any]) -> Iterator[None]:
        with self._limits.admit(who, operation), naming_a_full_disk(self._home):
            operation.require(who)
            yield

    @cached_property
    def _tools(self) -> "ToolCalls":
        from keryx.extras.calls import ToolCalls  # loaded only where those toolsets are used

        return ToolCalls(self._reloader, self._tasks, self._actions, self._limits, self._handlers)

    @handles(WHOAMI)
    def _whoami(self, caller: Caller, request: Nothing) -> Principal:
        return caller.principal

    @handles(HUB_STATUS)
    def _status(self, caller: Caller, request: Nothing) -> HubStatus:
        services = self._reloader.current
        return HubStatus(version=__version__, sandbox=services.sandbox.available, warm_agents=services.runners.warm)

    @handles(TOOL_LIST)
    def _list_tools(self, caller: Caller, request: ToolQuery) -> ToolList:
        return self._tools.list(caller, request)

    @handles(TOOL_CALL)
    async def _call_tool(self, caller: Caller, request: ToolRequest) -> ToolAnswer:
        return await self._tools.call(caller, request)

    def _limited(self, caller: Caller) -> Caller:
        if not (who := caller.principal).is_limited:
            return caller
        max_level = with_variables(self.config.operator).max_level if who.level else "owner"
        return caller.changed(principal=with_limits(who, self.config.workspaces, max_level))

    async def _settled(self, request: Record, answer: Any, began: float) -> Any:
        """Wait for the work that a call has started, for as long as the call asks."""

        def left(seconds: float) -> float:
            return min(seconds, MAX_WAIT_SECONDS) - (time.monotonic() - began)

        if isinstance(request, TaskRun | TaskReply | TaskRecheck):
            task = await self._tasks.until_settled(answer, left(request.wait_seconds))
            return task.changed(repeated=answer.repeated)
        if isinstance(request, ActionPropose):
            unasked = OUTCOME_WAIT_SECONDS * (answer.status != "waiting")
            seconds = unasked if request.wait_seconds is None else request.wait_seconds
            return await self._actions.until_settled(answer, left(seconds))
        return answer

    def _issuer(self) -> Issuer:
        config = self._reloader.latest_usable().config
        return Issuer(url=self.public_url, config=config.oauth)

    def _check_passphrase(self, caller: Caller) -> None:
        """Check the passphrase, with one limit on guesses for all callers.

        Only the home's admin token gets here, from any address.
        """
        if caller.passphrase is None:
            return check_passphrase(self._home, None)
        self._guesses.take()
        check_passphrase(self._home, caller.passphrase.get_secret_value())
        return self._guesses.give_back()


def _handle_events(handlers: Sequence[Handler], scheduler: MissionScheduler, transaction: Transaction) -> None:
    """Handle every event, the handlers' own too. A mission moves on once all that came before is handled."""
    position, unsettled = 0, set[str | None]()
    while position < len(transaction.events) or unsettled:
        if position < len(transaction.events):
            event, position = transaction.events[position], position + 1
            for handler in handlers:
                handler(transaction, event)
            unsettled.add(scheduler.follow(transaction, event))
        elif mission_id := unsettled.pop():
            scheduler.settle(transaction, mission_id)
