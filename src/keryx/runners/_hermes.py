"""Hermes Agent as a runner: one `hermes acp` process for each task."""

import asyncio
import os
import shutil
import socket
import threading
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from keryx.hermes import STATE_FILES, Lending, Profile, derive_home, hand_back, lend_session, tools_in
from keryx.logins import Lender
from keryx.model.errors import Unavailable
from keryx.model.mount import Mount
from keryx.model.record import shorten
from keryx.model.redaction import Redactor
from keryx.model.runner_config import HermesRunnerConfig
from keryx.operations.action_shapes import ActionTool
from keryx.runners._protocol import MAX_REPORT_CHARACTERS, Assignment, AttemptFailed, Turn
from keryx.sandbox import Deadline, Launch, Sandbox, program_mounts
from keryx.snapshots import Copy

_HOME = "hermes"
_START_SECONDS = 180
_PLUGIN_SECONDS = 5


@dataclass(frozen=True)
class HermesRunner:
    config: HermesRunnerConfig
    sandbox: Sandbox
    redactor: Redactor
    max_log_bytes: int
    action_tools: Callable[[str], tuple[ActionTool, ...]]
    """By project."""
    settings: Lending | None = None
    """In place of the user's own."""

    @property
    def state_files(self) -> tuple[str, ...]:
        return () if self.config.home == "shared" else tuple(f"{_HOME}/{name}" for name in STATE_FILES)

    def prepare(self, assignment: Assignment) -> str:
        program, profile = self.program(assignment), self.profile(assignment)
        profile.config()
        self.redactor.learn(profile.secrets())
        lent = self.lending(assignment).check(assignment.toolchain.path, self.redactor)
        tools = [tool.name for tool in self.action_tools(assignment.project)]
        return f"{program} {program.stat().st_mtime_ns} {profile.stamp()} {lent} {tools} {assignment.with_web}"

    def program(self, assignment: Assignment) -> Path:
        found = shutil.which(os.path.expanduser(self.config.program), path=assignment.toolchain.path)  # noqa: PTH111
        if found is None:
            raise Unavailable(
                f"Hermes Agent was not found (`{self.config.program}` is not on PATH): install it, or set "
                f"`program` under [runners.{assignment.runner}] in config.toml"
            )
        return Path(found).absolute()

    def profile(self, assignment: Assignment) -> Profile:
        if self.settings:
            return self.settings.profile
        home = self.config.hermes_home or Path(assignment.toolchain.hermes_home or "~/.hermes").expanduser()
        return Profile.find(home, assignment.profile or self.config.profile)

    def lending(self, assignment: Assignment) -> Lending:
        isolated = self.config.isolation == "sandbox" and self.sandbox.available
        return self.settings or Lending.of(self.profile(assignment), self.config, assignment.model, isolated=isolated)

    def start(self, assignment: Assignment, copy: Copy, resume: str | None, stop: threading.Event) -> "HermesSession":
        session = HermesSession(self, assignment, copy)
        try:
            session.open(resume, stop)
        except BaseException:
            session.close()
            raise
        return session

    def lend_session(self, assignment: Assignment, session_id: str, folder: Path) -> None:
        """Put a session of the user's where a conversation's state is kept."""
        lend_session(self.profile(assignment), session_id, folder / self.state_files[0])

    def settle(self, root: Path) -> None:
        self.redactor.learn(hand_back(root, root / _HOME))

    def launch(self, assignment: Assignment, copy: Copy, channel: int) -> tuple[Launch, Lender]:
        program, profile, shared = (self.program(assignment), self.profile(assignment), self.config.home == "shared")
        home, lending = copy.root / _HOME, self.lending(assignment)
        seen_at = Path("/run/keryx", _HOME) if copy.placement.isolated else home
        path = copy.search_path(assignment.toolchain.path)
        shell_env = {"PATH": path, **copy.import_env(assignment.toolchain.path)}
        actions = self.action_tools(assignment.project)
        derive_home(
            profile, home, seen_at, shell_env, actions, lending.config, shared=shared, with_web=assignment.with_web
        )
        mounts = [*copy.mounts(), Mount(home, seen_at, "write")]
        mounts += map(Mount.read, (*program_mounts(program), *self.config.mounts))
        if shared:
            mounts.append(Mount(profile.root, profile.root, "write"))
        lender = lending.lend(copy, home, assignment.toolchain.path, self.redactor)
        mounts += lender.mounts
        env = (profile.web_variables() if assignment.with_web else {}) | lender.env
        # Without HERMES_INTERACTIVE, a subagent runs dangerous commands unasked.
        env |= {"HERMES_HOME": str(seen_at), "HERMES_INTERACTIVE": "1", "KERYX_CHANNEL_FD": str(channel)}
        argv = [str(program), "acp"]
        return Launch(
            argv, copy.seen_at, path, copy.root, copy.placement.isolated, True, env, mounts, [channel]
        ), lender


class HermesSession:
    def __init__(self, runner: HermesRunner, assignment: Assignment, copy: Copy) -> None:
        from keryx.runners._acp import AcpAgent  # the protocol library takes a second to load
        from keryx.runners._hermes_channel import Channel

        self._runner, self._copy = runner, copy
        self.id: str | None = None
        ours, theirs = socket.socketpair()
        self._channel = Channel(ours, runner.max_log_bytes)
        with theirs:
            launch, self._lender = runner.launch(assignment, copy, theirs.fileno())
            try:
                process = runner.sandbox.start(launch)
            except BaseException:
                self._lender.close()
                raise
        self._agent = AcpAgent("Hermes", process, self._channel.take_clearance)

    @property
    def alive(self) -> bool:
        return self._agent.process.alive

    @property
    def _edits_anywhere(self) -> bool:
        """In a sandbox that is harmless, and on the host it is what the runner is for."""
        return self._copy.placement.isolated or self._runner.config.isolation == "none"

    def open(self, resume: str | None, stop: threading.Event) -> None:
        self._agent.wait(self._open(resume), Deadline(_START_SECONDS), stop, self._tick)
        self._tick()

    async def _open(self, resume: str | None) -> None:
        connection, cwd = self._agent.connection, str(self._copy.seen_at)
        await self._channel.open()
        await connection.initialize(protocol_version=1)
        if resume is None:
            self.id = (await connection.new_session(cwd=cwd, mcp_servers=[])).session_id
        elif (await connection.load_session(cwd=cwd, session_id=resume, mcp_servers=[])).modes:
            self.id = resume
        else:  # Hermes answers an unknown id with an empty success
            raise AttemptFailed(f"Hermes cannot load the conversation {resume}, so it cannot be continued")
        # In both modes Hermes still asks about key files.
        await connection.set_session_mode(
            session_id=self.id, mode_id="dont_ask" if self._edits_anywhere else "accept_edits"
        )
        try:
            await asyncio.wait_for(self._channel.until(lambda: self._channel.announced), _PLUGIN_SECONDS)
        except TimeoutError:
            raise AttemptFailed("Hermes did not load the Keryx plugin, so it was given no work") from None

    def take_turn(self, turn: Turn) -> str:
        self._channel.begin_turn(turn.observer)
        self._agent.process.resume()
        stop_reason = self._agent.wait(
            self._prompt(turn.message(), turn), Deadline(turn.timeout, turn.excused), turn.stop, self._tick
        )
        self._agent.process.pause()
        self._tick()
        if self._channel.model_error is not None:
            raise AttemptFailed(f"the model failed: {self._channel.model_error}")
        if stop_reason != "end_turn" or self._channel.report is None:
            raise AttemptFailed(
                f"Hermes ended its turn ({stop_reason}) without an answer: {self._agent.client.last_words}"
            )
        return shorten(self._channel.report, MAX_REPORT_CHARACTERS)

    async def _prompt(self, message: str, turn: Turn) -> str:
        from acp.schema import TextContentBlock

        await self._channel.brief(
            url=turn.gate.url if turn.gate else None,
            token=turn.gate.token if turn.gate else None,
            tools=None if turn.toolsets is None else tools_in(turn.toolsets, may_ask=turn.gate is not None),
            edits_only_in=None if self._edits_anywhere else str(self._copy.seen_at),
        )
        answer = await self._agent.connection.prompt(
            session_id=self.id, prompt=[TextContentBlock(type="text", text=message)]
        )
        await self._channel.end_turn()
        return str(answer.stop_reason)

    def _tick(self) -> None:
        self._channel.raise_fault()
        self._runner.settle(self._copy.root)

    def close(self) -> None:
        self._agent.close()
        self._channel.close()
        self._lender.close()
