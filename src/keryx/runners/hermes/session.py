"""One conversation with a running Hermes: ACP carries the prompts, and the plugin's channel all else."""

import asyncio
import contextlib
import socket
import threading
from collections.abc import Awaitable, Callable, Coroutine
from dataclasses import replace
from typing import Any, TypeVar, cast

import acp
from acp import schema
from acp.schema import TextContentBlock

from keryx.core.records import shorten
from keryx.runners.child import Child
from keryx.runners.failures import AttemptFailed, model_failed
from keryx.runners.hermes.channel import Channel
from keryx.runners.hermes.home import GATEWAY_MARK, tools_in
from keryx.runners.hermes.runner import HOME, HermesRunner
from keryx.runners.protocol import MAX_REPORT_CHARACTERS, Assignment, Turn, after_subagents, report_refusals, rules_for
from keryx.sandbox.process import Deadline, Process
from keryx.snapshots.working_copy import WorkingCopy

_START_SECONDS = 180
_PLUGIN_SECONDS = 5
_REPLY_SECONDS = 0.25
# A gateway that `hermes acp` starts by itself inherits no descriptor, so its plugin could not report.
_WITH_GATEWAY = f"""
"$0" gateway run --external-supervisor >&2 &
until [ -e "$HERMES_HOME/{GATEWAY_MARK}" ]; do kill -0 $! || exit; sleep 0.1; done
eval "exec $KERYX_CHANNEL_FD>&-"
unset KERYX_CHANNEL_FD
exec "$0" acp
"""
T = TypeVar("T")
IsCleared = Callable[[object], Awaitable[bool]]


class HermesSession:
    def __init__(self, runner: HermesRunner, assignment: Assignment, copy: WorkingCopy) -> None:
        self._runner, self._assignment, self._copy = runner, assignment, copy
        self._stamp = runner.installation(assignment).stamp()
        self.id: str | None = None
        self._launch, self._lender = runner.launch(assignment, copy)
        try:
            self._start()
        except BaseException:
            self._lender.close()
            raise

    def _start(self) -> None:
        launch, self._has_gateway = self._launch, self._stamp in self._runner.with_gateway
        if self._has_gateway:
            launch = replace(launch, argv=["bash", "-c", _WITH_GATEWAY, launch.argv[0]])
        ours, theirs = socket.socketpair()
        self._channel = Channel(ours, self._runner.max_log_bytes)
        with theirs:
            env = {**launch.env, "KERYX_CHANNEL_FD": str(theirs.fileno())}
            process = self._runner.sandbox.start(replace(launch, env=env, keep_fds=[theirs.fileno()]))
        self._agent = AcpAgent("Hermes", process, self._channel.is_cleared)

    @property
    def alive(self) -> bool:
        return self._agent.process.alive

    @property
    def unknown_tools(self) -> tuple[str, ...]:
        """Those that this Hermes has offered its model, and that Keryx holds because it cannot judge them."""
        return self._channel.unknown_tools

    def open(self, resume: str | None, stop: threading.Event) -> None:
        deadline, mark = Deadline(_START_SECONDS), self._copy.root / HOME / GATEWAY_MARK
        self._agent.wait(self._connect(resume), deadline, stop, self._tick)
        if mark.exists() and not self._has_gateway:
            if self._runner.config.home == "shared":
                raise AttemptFailed(
                    'this Hermes runs its tools in a gateway, which cannot be gated with `home = "shared"`; '
                    "take that setting out of config.toml"
                )
            self._runner.with_gateway.add(self._stamp)
            self._stop()
            mark.unlink(missing_ok=True)
            self._start()
            self._agent.wait(self._connect(resume), deadline, stop, self._tick)
        self._agent.wait(self._hear_from_plugin(), deadline, stop, self._tick)
        self._tick()

    async def _connect(self, resume: str | None) -> None:
        connection, cwd = self._agent.connection, str(self._copy.seen_at)
        await self._channel.open()
        await connection.initialize(protocol_version=1)
        if resume is None:
            self.id = (await connection.new_session(cwd=cwd, mcp_servers=[])).session_id
            return
        with contextlib.suppress(acp.RequestError):  # an unknown id gives that, or an empty success
            loaded = await connection.load_session(cwd=cwd, session_id=resume, mcp_servers=[])
            if loaded.model_dump(exclude_none=True) or self._agent.client.has_replayed:
                self.id = resume
                return
        raise AttemptFailed(f"Hermes cannot load the conversation {resume}, so it cannot be continued")

    async def _hear_from_plugin(self) -> None:
        try:
            await asyncio.wait_for(self._channel.until(lambda: self._channel.announced), _PLUGIN_SECONDS)
        except TimeoutError:
            raise AttemptFailed("Hermes did not load the Keryx plugin, so it was given no work") from None
        await self._channel.load(self._runner.loaded_late.get(self._stamp, ()))

    def take_turn(self, turn: Turn) -> str:
        process, deadline = self._agent.process, Deadline(turn.timeout, turn.excused)
        if turn.gate and process.network:
            process.network.allow(turn.gate.url)
        self._channel.begin_turn(turn.observer)
        process.resume()
        try:
            stop_reason = self._agent.wait(self._converse(turn), deadline, turn.stop, self._tick)
            process.pause()
        finally:
            report_refusals(process, turn.observer)
        self._tick()
        if self._channel.loaded_late:
            self._runner.loaded_late.setdefault(self._stamp, self._channel.loaded_late)
        if self._channel.model_error is not None:
            raise model_failed(self._channel.model_error)
        if stop_reason != "end_turn" or self._channel.report is None:
            raise AttemptFailed(
                f"Hermes ended its turn ({stop_reason}) without an answer: {self._agent.client.last_words}",
                "capability",
            )
        return shorten(self._channel.report, MAX_REPORT_CHARACTERS)

    async def _converse(self, turn: Turn) -> str:
        """Prompt until the agent has answered with all its subagents' results in hand. Returns why it stopped."""
        await self._brief(turn)
        message = turn.message()
        while True:
            stop_reason = await self._prompt_and_pass_replies(message, turn)
            results = await self._channel.subagents_results()
            if not results or stop_reason != "end_turn" or self._channel.model_error is not None:
                return stop_reason
            message, self._channel.report = after_subagents(results), None

    async def _brief(self, turn: Turn) -> None:
        config, rules = self._runner.config, rules_for(self._copy, self._agent.process)
        await self._channel.brief(
            url=turn.gate.url if turn.gate else None,
            token=turn.gate.token if turn.gate else None,
            tools=None if turn.toolsets is None else tools_in(turn.toolsets, may_ask=turn.gate is not None),
            workspace=str(rules.workspace),
            # A shared home is the user's own, so a command can harm more than the copy.
            place="folder" if config.home == "shared" and rules.place == "copy" else rules.place,
            writable=rules.writable,
            host_ports=None if rules.host_ports is None else list(rules.host_ports),
            ask="never" if self._assignment.never_ask else config.ask,
        )

    async def _prompt_and_pass_replies(self, message: str, turn: Turn) -> str:
        prompting = asyncio.ensure_future(self._prompt(message))
        while not (await asyncio.wait([prompting], timeout=_REPLY_SECONDS))[0]:
            for reply in turn.observer.new_replies():
                await self._channel.watch_for(reply)
                await self._prompt(f"/steer {reply}")  # if the turn has just ended, this is a turn of its own
        return await prompting

    async def _prompt(self, text: str) -> str:
        try:
            answer: Any = await self._agent.connection.prompt(
                session_id=self.id, prompt=[TextContentBlock(type="text", text=text)]
            )
        except acp.RequestError:
            await self._channel.flush()
            if self._channel.model_error is None:  # else that says more than a gateway's `admitted_turn_failed`
                raise
            return "error"
        return str(answer.stop_reason)

    def _tick(self) -> None:
        self._channel.raise_fault()
        self._runner.settle(self._copy.root)

    def _stop(self) -> None:
        self._agent.close()
        self._channel.close()

    def close(self) -> None:
        self._stop()
        self._lender.close()


class _Client:
    """Denies what the agent asks permission for, unless the gate has cleared that call."""

    def __init__(self, is_cleared: IsCleared) -> None:
        self._is_cleared = is_cleared
        self.last_words = ""
        """The agent's latest piece of text. It explains a turn that went wrong."""
        self.has_replayed = False
        """It has sent a user's message, as an agent does when it loads a conversation."""

    async def request_permission(
        self, session_id: str, tool_call: schema.ToolCallUpdate, options: list[schema.PermissionOption], **_: Any
    ) -> schema.RequestPermissionResponse:
        wanted = "allow_once" if await self._is_cleared(tool_call.raw_input) else "reject_once"
        for option in options:
            if option.kind == wanted:
                choice = schema.AllowedOutcome(outcome="selected", option_id=option.option_id)
                return schema.RequestPermissionResponse(outcome=choice)
        return schema.RequestPermissionResponse(outcome=schema.DeniedOutcome(outcome="cancelled"))

    async def session_update(self, session_id: str, update: Any, **_: Any) -> None:
        """Updates are lossy, so they are no evidence."""
        self.has_replayed |= isinstance(update, schema.UserMessageChunk)
        if isinstance(update, schema.AgentMessageChunk) and isinstance(update.content, schema.TextContentBlock):
            self.last_words = update.content.text[:1_000]


class AcpAgent(Child):
    def __init__(self, name: str, process: Process, is_cleared: IsCleared) -> None:
        super().__init__(name, process)
        self.client = _Client(is_cleared)
        self.connection = self.loop.run_until_complete(self._connect())

    async def _connect(self) -> Any:
        return acp.connect_to_agent(cast(acp.Client, self.client), self.writer, self.reader)

    def wait(
        self, work: Coroutine[Any, Any, T], deadline: Deadline, stop: threading.Event, tick: Callable[[], None]
    ) -> T:
        try:
            return super().wait(work, deadline, stop, tick)
        except acp.RequestError as error:
            detail = error.data.get("details", error.data) if isinstance(error.data, dict) else error.data
            raise AttemptFailed(f"{self.name} answered with an error: {detail or error}") from None

    async def _disconnect(self) -> None:
        with contextlib.suppress(Exception):  # the other end is dead
            await self.connection.close()
        await super()._disconnect()
