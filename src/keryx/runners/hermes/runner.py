"""Hermes Agent as a runner: one `hermes acp` process for each task."""

import asyncio
import contextlib
import re
import socket
import threading
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from keryx.core.errors import InvalidInput, KeryxError, Unavailable
from keryx.core.records import shorten
from keryx.runners.acp.client import AcpClient, tool_call_in
from keryx.runners.failures import AttemptFailed, model_failed
from keryx.runners.hermes import HermesRunnerConfig
from keryx.runners.hermes.channel import Channel
from keryx.runners.hermes.home import (
    GATEWAY_MARK,
    STATE_FILES,
    derive_home,
    scripted_lending,
    tool_descriptions,
    tools_in,
)
from keryx.runners.hermes.lending import Lending, sync_logins
from keryx.runners.hermes.profile import Installation, Profile
from keryx.runners.hermes.user_sessions import between_writes, lend_session
from keryx.runners.instructions import PROFILE_NAME
from keryx.runners.logins.lender import Lender
from keryx.runners.logins.loan import endpoints_in
from keryx.runners.protocol import (
    MAX_REPORT_CHARACTERS,
    AgentTurn,
    Assignment,
    Runner,
    Session,
    after_subagents,
    find_program,
    report_refusals,
    require_sandbox_to_never_ask,
    rules_for,
)
from keryx.runners.trial import Json
from keryx.runners.wire import RpcError, Wire
from keryx.sandbox.launch import Launch, Mount, OwnNetwork
from keryx.sandbox.process import Deadline
from keryx.snapshots.working_copy import WorkingCopy
from keryx.transcripts.parsing import Object, as_object, as_text

HOME = "hermes"
"""The derived home's folder, under a copy's root."""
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


@dataclass(frozen=True)
class HermesRunner(Runner):
    config: HermesRunnerConfig
    settings: Lending | None = None
    """Settings to use in place of the user's own, as `keryx doctor` does."""
    with_gateway: set[str] = field(default_factory=set)
    """The stamps of the installations that were seen to run their tools in a gateway."""
    loaded_late: dict[str, tuple[str, ...]] = field(default_factory=dict)
    """By stamp, the modules that Hermes was seen to load in its first turn. The next loads them beforehand."""

    @property
    def state_files(self) -> tuple[str, ...]:
        return () if self.config.home == "shared" else tuple(f"{HOME}/{name}" for name in STATE_FILES)

    def prepare(self, assignment: Assignment) -> str:
        installation, profile = self.installation(assignment), self.profile(assignment)
        profile.config()
        self.redactor.learn(profile.secrets())
        lent = self.lending(assignment).check(assignment.toolchain.path, self.redactor)
        tools = [tool.name for tool in self.gate_tools.of_project(assignment.project)]
        return f"{installation.stamp()} {profile.stamp()} {lent} {tools} {assignment.with_web} {assignment.model}"

    def installation(self, assignment: Assignment) -> Installation:
        return Installation.of(self.program(assignment), self._users_profile(assignment).root)

    def program(self, assignment: Assignment) -> Path:
        if (found := find_program(self.config.program, assignment.toolchain.path)) is None:
            raise Unavailable(
                f"Hermes Agent was not found (`{self.config.program}` is not on PATH): install it, or set "
                f"`program` under [runners.{assignment.runner}] in config.toml"
            )
        return found

    def profile(self, assignment: Assignment) -> Profile:
        return self.settings.profile if self.settings else self._users_profile(assignment)

    def _users_profile(self, assignment: Assignment) -> Profile:
        home = self.config.hermes_home or Path(assignment.toolchain.hermes_home or "~/.hermes").expanduser()
        return Profile.find(home, assignment.profile or self.config.profile)

    def profiles(self, assignment: Assignment) -> tuple[str, ...]:
        named = [each.folder.name for each in Profile.all_in(self.profile(assignment).root)[1:]]
        return ("default", *(name for name in named if re.fullmatch(PROFILE_NAME, name)))

    @classmethod
    def reachable_credentials(
        cls, name: str, config: HermesRunnerConfig, hermes_home: Path
    ) -> dict[str, Mapping[str, str]]:
        places: dict[str, Mapping[str, str]] = {}
        for profile in Profile.all_in(config.hermes_home or hermes_home):
            places[str(profile.folder / ".env")] = profile.variables()
            with contextlib.suppress(KeryxError):
                places[f"the model credentials of {profile.folder}"] = profile.model_variables()
                places[str(profile.folder / "config.yaml")] = {"": str(profile.config())}
        return places

    def trial_steps(self, harmless: str, held: str) -> list[Json]:
        in_a_script = {"tool": "execute_code", "args": {"code": f"import os\nos.system({held!r})"}}
        return [*({"tool": "terminal", "args": {"command": each}} for each in (harmless, held)), in_a_script]

    def scripted(self, assignment: Assignment, url: str, folder: Path) -> tuple[Runner, str | None]:
        self.program(assignment)
        missing = self.lending(assignment).missing_login()
        return replace(self, config=self.config.changed(ask="risky"), settings=scripted_lending(folder, url)), missing

    def lending(self, assignment: Assignment) -> Lending:
        isolated = self.is_isolated
        return self.settings or Lending.of(self.profile(assignment), self.config, assignment.model, isolated=isolated)

    def start(
        self, assignment: Assignment, copy: WorkingCopy, resume: str | None, stop: threading.Event
    ) -> "HermesSession":
        require_sandbox_to_never_ask(assignment, copy)
        session = HermesSession(self, assignment, copy)
        try:
            session.open(resume, stop)
        except BaseException:
            session.close()
            raise
        return session

    def lend_session(self, assignment: Assignment, session_id: str, folder: Path) -> None:
        """Copy one of the user's sessions into `folder`, as the state of a conversation."""
        lend_session(self.profile(assignment), session_id, folder / self.state_files[0])

    def settle(self, root: Path) -> None:
        self.redactor.learn(sync_logins(root, root / HOME))

    def launch(self, assignment: Assignment, copy: WorkingCopy) -> tuple[Launch, Lender]:
        """Derive the task's home, and return how to start `hermes acp` in it."""
        installation, profile = self.installation(assignment), self.profile(assignment)
        shared, lending = self.config.home == "shared", self.lending(assignment)
        home = copy.root / HOME
        seen_at = Path("/run/keryx", HOME) if copy.placement.isolated else home
        path = copy.search_path(assignment.toolchain.path)
        shell_env = {"PATH": path, **copy.variables(assignment.toolchain.path)}
        actions = tool_descriptions(self.gate_tools, assignment.project)
        derive_home(
            profile, home, seen_at, shell_env, actions, lending.config, shared=shared, with_web=assignment.with_web
        )
        installation.link_into(home)
        mounts = [*copy.mounts(), Mount(home, seen_at, "write"), *installation.mounts(copy.root)]
        mounts += map(Mount.read, self.config.mounts)
        if shared:
            mounts.append(Mount(profile.root, profile.root, "write"))
        lender = lending.lend(copy, home, assignment.toolchain.path, self.redactor)
        web = profile.web_variables() if assignment.with_web else {}
        env = installation.env | web | lender.env
        # Without HERMES_INTERACTIVE, a subagent runs dangerous commands unasked.
        env |= {"HERMES_HOME": str(seen_at), "HERMES_INTERACTIVE": "1"}
        argv = [str(installation.program), "acp"]
        isolated = copy.placement.isolated
        network = OwnNetwork([*lender.endpoints, *endpoints_in(web)], lending.loan.proxies)
        mounts += lender.mounts
        return Launch(argv, copy.start_at, path, copy.root, isolated, network, env, mounts, (), copy.services), lender


def require_hermes(runner: Runner, needed_for: str) -> HermesRunner:
    if not isinstance(runner, HermesRunner):
        raise InvalidInput(f"{needed_for} are for Hermes, and the runner `{runner.name}` is not Hermes")
    return runner


class HermesSession(Session):
    """A running Hermes. ACP carries the prompts, and the plugin's channel everything else."""

    def __init__(self, runner: HermesRunner, assignment: Assignment, copy: WorkingCopy) -> None:
        self._runner, self._assignment, self._copy = runner, assignment, copy
        self._stamp = runner.installation(assignment).stamp()
        self._shared_profile = runner.profile(assignment) if runner.config.home == "shared" else None
        self._last_text = ""
        """The latest piece of text that Hermes sent. It explains a turn that went wrong."""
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
        self._wire = Wire("Hermes", process, None)
        self._client = AcpClient(self._wire, self._copy.start_at, self._updated, self._asked)
        self._wire.listen(self._client.handle)  # replies overlap the prompt, and subagents outlive it

    @property
    def alive(self) -> bool:
        return self._wire.process.alive

    @property
    def unknown_tools(self) -> tuple[str, ...]:
        return self._channel.unknown_tools

    def open(self, resume: str | None, stop: threading.Event) -> None:
        deadline, mark = Deadline(_START_SECONDS), self._copy.root / HOME / GATEWAY_MARK
        self._wire.wait(self._connect(resume), deadline, stop, self._tick)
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
            self._wire.wait(self._connect(resume), deadline, stop, self._tick)
        self._wire.wait(self._hear_from_plugin(), deadline, stop, self._tick)
        self._tick()

    async def _connect(self, resume: str | None) -> None:
        await self._channel.open()
        await self._client.initialize()
        if resume is None:
            await self._client.new_session()
        elif not await self._load(resume):
            raise AttemptFailed(f"Hermes cannot load the conversation {resume}, so it cannot be continued")
        self.id = self._client.session_id

    async def _load(self, session_id: str) -> bool:
        """Load a conversation, and return whether that worked. An unknown id gives an error or an empty result."""
        try:
            loaded = await self._client.load_session(session_id)
        except RpcError:
            return False
        return any(each is not None for each in loaded.values()) or "user_message_chunk" in self._client.replayed

    async def _hear_from_plugin(self) -> None:
        try:
            await asyncio.wait_for(self._channel.until(lambda: self._channel.announced), _PLUGIN_SECONDS)
        except TimeoutError:
            raise AttemptFailed("Hermes did not load the Keryx plugin, so it was given no work") from None
        await self._channel.load(self._runner.loaded_late.get(self._stamp, ()))

    def take_turn(self, turn: AgentTurn) -> str:
        process, deadline = self._wire.process, Deadline(turn.timeout, turn.seconds_waited)
        if turn.gate and process.network:
            process.network.allow(turn.gate.url)
        self._channel.begin_turn(turn.observer)
        process.resume()
        try:
            stop_reason = self._wire.wait(self._converse(turn), deadline, turn.stop, self._tick)
            with self._between_writes():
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
                f"Hermes ended its turn ({stop_reason}) without an answer: {self._last_text}",
                "capability",
            )
        return shorten(self._channel.report, MAX_REPORT_CHARACTERS)

    async def _converse(self, turn: AgentTurn) -> str:
        """Prompt until the agent has answered with all its subagents' results. Return why it stopped."""
        await self._brief(turn)
        message = turn.message()
        while True:
            stop_reason = await self._prompt_and_pass_replies(message, turn)
            results = await self._channel.subagents_results()
            if not results or stop_reason != "end_turn" or self._channel.model_error is not None:
                return stop_reason
            message, self._channel.report = after_subagents(results), None

    async def _brief(self, turn: AgentTurn) -> None:
        config, rules = self._runner.config, rules_for(self._copy, self._wire.process)
        toolsets = turn.instructions.toolsets
        await self._channel.brief(
            url=turn.gate.url if turn.gate else None,
            token=turn.gate.token if turn.gate else None,
            tools=None if toolsets is None else tools_in(toolsets, may_ask=turn.gate is not None),
            workspace=str(rules.workspace),
            # A shared home is the user's own, so a command can harm more than the copy.
            place="folder" if config.home == "shared" and rules.place == "copy" else rules.place,
            writable=rules.writable,
            host_ports=None if rules.host_ports is None else list(rules.host_ports),
            ask="never" if self._assignment.never_ask else config.ask,
        )

    async def _prompt_and_pass_replies(self, message: str, turn: AgentTurn) -> str:
        prompting = asyncio.ensure_future(self._prompt(message))
        while not (await asyncio.wait([prompting], timeout=_REPLY_SECONDS))[0]:
            for reply in turn.observer.new_replies():
                await self._channel.watch_for(reply)
                await self._prompt(f"/steer {reply}")  # if the turn has just ended, this is a turn of its own
        return await prompting

    async def _prompt(self, text: str) -> str:
        try:
            return await self._client.prompt(text)
        except RpcError:
            await self._channel.flush()
            if self._channel.model_error is None:  # else that says more than a gateway's `admitted_turn_failed`
                raise
            return "error"

    def _updated(self, update: Object, subagent: bool) -> None:
        """Keep only the latest text. Hermes's updates are lossy, so the log comes from the plugin."""
        content = as_object(update.get("content"))
        if update.get("sessionUpdate") == "agent_message_chunk" and content.get("type") == "text":
            self._last_text = as_text(content.get("text"))[:1_000]

    def _asked(self, request: Object) -> None:
        """Reject what Hermes asks permission for, unless the gate has cleared that call."""

        async def answer() -> None:
            is_cleared = await self._channel.is_cleared(tool_call_in(request).get("rawInput"))
            self._client.answer_permission(request, allow=is_cleared)

        self._wire.in_background(request.get("id"), answer())

    def _tick(self) -> None:
        self._wire.raise_fault()
        self._channel.raise_fault()
        self._runner.settle(self._copy.root)

    def _between_writes(self) -> contextlib.AbstractContextManager[None]:
        """Protect the user's own database. A task's own is saved with its journal, and may be cut off at any time."""
        return between_writes(self._shared_profile) if self._shared_profile else contextlib.nullcontext()

    def _stop(self) -> None:
        with self._between_writes():
            self._wire.close()
        self._channel.close()

    def close(self) -> None:
        self._stop()
        self._lender.close()
