"""An agent as a runner. Each turn is a new process in a new home, which continues the conversation from its state."""

import hashlib
import os
import re
import shutil
import threading
import time
import uuid
from dataclasses import dataclass, replace
from pathlib import Path

from pydantic import ValidationError

from keryx.core.errors import InvalidInput, Unavailable
from keryx.core.files import read_untrusted, remove_tree, write_atomically
from keryx.core.records import shorten
from keryx.core.redaction import Redactor
from keryx.runners.acp import AcpDriver
from keryx.runners.agent.driver import Conversation, Driver, Folder, Place
from keryx.runners.agent.monitor import ToolCallMonitor
from keryx.runners.agent.user_settings import Login, OwnSettings, read_bytes
from keryx.runners.agent.wire import Wire
from keryx.runners.claude.driver import ClaudeDriver
from keryx.runners.claude.user_settings import STORE_VARIABLE, read_claude_settings
from keryx.runners.codex.driver import CodexDriver
from keryx.runners.codex.user_settings import CODEX_LOGINS, read_codex_settings
from keryx.runners.failures import AttemptFailed, model_failed
from keryx.runners.instructions import GateTools
from keryx.runners.logins.keeper import CLAUDE_LOGIN, LoginForm, LoginKeeper, is_in_keychain
from keryx.runners.logins.lender import Lender
from keryx.runners.logins.loan import Loan, endpoints_in, network_loan
from keryx.runners.opencode.user_settings import OPENCODE_LOGINS, read_opencode_settings
from keryx.runners.protocol import (
    MAX_REPORT_CHARACTERS,
    Assignment,
    GateAccess,
    Turn,
    report_refusals,
    require_sandbox_to_never_ask,
    rules_for,
)
from keryx.runners.settings import AgentConfig
from keryx.sandbox.launch import Launch, Mount, OwnNetwork
from keryx.sandbox.process import Deadline
from keryx.sandbox.sandbox import Sandbox
from keryx.sandbox.toolchains import program_mounts
from keryx.snapshots.working_copy import WorkingCopy

_RECORD, _STATE, _PROCESS = "agent-conversation.json", "agent-state", "agent"
_HOME = f"{_PROCESS}/own"
_START_SECONDS = 180
_LOGIN_SECONDS = 0.25
_MAX_INSTRUCTION_BYTES = 64 << 10
_URL = re.compile(rb"""https?://[^\s"',;]+""")
_FORMS = {"codex": CODEX_LOGINS, "claude": CLAUDE_LOGIN, "opencode": OPENCODE_LOGINS}
_USUAL_TOKEN_FIELDS = frozenset({"expires_at", "expiry_date"}).union(*(each.token_fields for each in _FORMS.values()))


@dataclass(frozen=True)
class AgentRunner:
    config: AgentConfig
    sandbox: Sandbox
    redactor: Redactor
    max_log_bytes: int
    gate_tools: GateTools
    """By project."""
    state_files: tuple[str, ...] = (_RECORD, f"{_STATE}/")
    settings: OwnSettings | None = None
    """In place of the user's own."""

    def prepare(self, assignment: Assignment) -> None:
        own = self.own_settings(assignment)
        self.program(assignment)
        own.loan.check(assignment.toolchain.path, self.redactor)

    def own_settings(self, assignment: Assignment) -> OwnSettings:
        isolated = self.config.isolation == "sandbox" and self.sandbox.available
        own = self.settings or own_settings(self.config, assignment.model, isolated=isolated)
        self.redactor.learn(own.secrets)
        return own

    def program(self, assignment: Assignment) -> Path:
        found = shutil.which(os.path.expanduser(self.config.program), path=assignment.toolchain.path)  # noqa: PTH111
        if found is None:
            raise Unavailable(
                f"the runner `{assignment.runner}` needs `{self.config.program}`, which is not a program on PATH: "
                f"install it, or give its path under [runners.{assignment.runner}] in config.toml"
            )
        return Path(found).absolute()

    def start(
        self, assignment: Assignment, copy: WorkingCopy, resume: str | None, stop: threading.Event
    ) -> "AgentSession":
        require_sandbox_to_never_ask(assignment, copy)
        if resume:
            return AgentSession(self, assignment, copy, self._saved(copy.root, resume))
        return AgentSession(self, assignment, copy, Conversation(id=str(uuid.uuid4()), kind=self.config.kind))

    def _saved(self, root: Path, conversation_id: str) -> Conversation:
        try:
            saved = Conversation.model_validate_json(read_untrusted(root, _RECORD, 10_000) or b"")
        except ValidationError:
            saved = None
        if not saved or (saved.id, saved.kind) != (conversation_id, self.config.kind) or not (root / _STATE).is_dir():
            raise AttemptFailed(
                f"the state of the conversation {conversation_id} is lost, was too large to keep or is another "
                "agent's, so it cannot be continued"
            )
        return saved

    def keeper(self, root: Path, form: LoginForm) -> LoginKeeper:
        # An ACP agent that saves by renaming puts a file in place of the link to its login.
        is_replaced = self.config.kind == "acp" and not os.path.islink(root / _STATE / form.file)  # noqa: PTH114
        name = hashlib.sha256(f"{self.config.kind} {form.file}".encode()).hexdigest()[:16]
        return LoginKeeper(root / (_STATE if is_replaced else _HOME), root / f"logins-{name}.json", form)

    def settle(self, root: Path) -> None:
        for form in login_forms(self.config):
            self.redactor.learn(self.keeper(root, form).reconcile())

    def driver(self, place: Place) -> Driver:
        if self.config.kind == "opencode":
            from keryx.runners.opencode.driver import OpenCodeDriver  # its HTTP library is slow to load

            return OpenCodeDriver(place)
        if self.config.kind == "codex":
            return CodexDriver(place, self.config.price)
        return ClaudeDriver(place) if self.config.kind == "claude" else AcpDriver(place, self.config.argv[1:])


class AgentSession:
    """Its id is Keryx's own, since the agent names a conversation only once it runs."""

    alive = True

    def __init__(
        self, runner: AgentRunner, assignment: Assignment, copy: WorkingCopy, conversation: Conversation
    ) -> None:
        self._runner, self._assignment, self._copy = runner, assignment, copy
        self._driver: Driver | None = None
        self._lender: Lender | None = None
        self._next_settling = 0.0
        self.id = conversation.id
        (copy.root / _STATE).mkdir(exist_ok=True)
        self._remember(conversation)

    def _remember(self, conversation: Conversation) -> None:
        self._conversation = conversation
        write_atomically(self._copy.root / _RECORD, conversation.model_dump_json().encode())

    def try_out(self) -> str:
        driver = self._start(None, {})
        driver.wire.wait(driver.connect(), Deadline(_START_SECONDS), threading.Event(), self._tick)
        return "starts, and answers"

    def take_turn(self, turn: Turn) -> str:
        if turn.knows_goal and self._conversation.own_id is None:
            raise AttemptFailed(f"the conversation {self.id} has no earlier turn, so it cannot be continued")
        copy, is_running = self._copy, self._driver is not None
        driver = self._driver or self._start(turn.gate, turn.env)
        monitor = ToolCallMonitor(
            driver.name,
            turn,
            rules_for(copy, driver.wire.process),
            always_ask=self._runner.config.ask == "always",
            never_ask=self._assignment.never_ask,
        )
        wire, deadline = driver.wire, Deadline(turn.timeout, turn.excused)
        try:
            wire.begin_turn()
            wire.process.resume()
            if not is_running:
                wire.wait(driver.connect(), Deadline(min(_START_SECONDS, turn.timeout)), turn.stop, self._tick)
            message = turn.message(self._instructions(driver) if turn.gate else "")
            report = wire.wait(driver.converse(message, monitor), deadline, turn.stop, self._tick)
            wire.loop.run_until_complete(wire.drop_all())
            wire.raise_fault()
            if driver.can_resume:
                wire.loop.run_until_complete(driver.finish())
                self.close()
            else:
                wire.process.pause()
        except BaseException:
            self.close()
            raise
        finally:
            monitor.wind_up()
            report_refusals(wire.process, turn.observer)
        if not report.strip():
            raise model_failed(f"{driver.name} ended its turn without an answer")
        return shorten(report.strip(), MAX_REPORT_CHARACTERS)

    def _instructions(self, driver: Driver) -> str:
        """Not for a reviewer: the worker could have written them."""
        for name in driver.instruction_files:
            if content := read_untrusted(self._copy.folder, name, _MAX_INSTRUCTION_BYTES):
                return f"The project's {name} says:\n\n{content.decode('utf-8-sig', errors='replace').strip()}"
        return ""

    def _start(self, gate: GateAccess | None, env: dict[str, str]) -> Driver:
        runner, copy, root = self._runner, self._copy, self._copy.root
        program, own = runner.program(self._assignment), runner.own_settings(self._assignment)
        path, isolated = self._assignment.toolchain.path, copy.placement.isolated
        own.loan.check(path, runner.redactor)
        remove_tree(root / _PROCESS)
        (root / _HOME).mkdir(parents=True)
        home = Folder(root / _HOME, Path("/run/keryx/agent") if isolated else root / _HOME)
        state = Folder(root / _STATE, Path("/run/keryx/state") if isolated else root / _STATE)
        actions = gate if runner.gate_tools.of_project(self._assignment.project) else None
        self._lender = lender = Lender(own.loan, root / _PROCESS / "lent", runner.redactor, isolated=isolated)
        driver = runner.driver(
            Place(str(program), copy, home, state, own, actions, self._conversation, self._remember, lender.renew_now)
        )
        start = driver.set_up()
        for login in own.logins:
            runner.keeper(root, login.form).lend(login.source, login.entries)
        named = [Path(word) for word in start.argv[1:] if word.startswith("/") and os.path.isfile(word)]  # noqa: PTH113
        needed = [folder for each in (program, *own.loan.programs_on(path)) for folder in program_mounts(each)]
        needed += [*named, *own.loan.readable, *runner.config.mounts]
        mounts = [*copy.mounts(), *(Mount(each.path, each.seen_at, "write") for each in (home, state)), *start.mounts]
        mounts += [Mount.read(each) for each in needed if not _lies_in(each, copy.seen_at, home.seen_at)]
        mounts += lender.mounts
        env = copy.import_env(path) | own.variables | lender.env | env | start.env
        network = OwnNetwork([*lender.endpoints, *([actions.url] if actions else [])], own.loan.proxies)
        launch = Launch(
            start.argv, copy.seen_at, copy.search_path(path), root / _PROCESS, isolated, network, env, mounts
        )
        driver.wire = Wire(driver.name, runner.sandbox.start(launch), runner.max_log_bytes)
        self._driver = driver
        return driver

    def _tick(self) -> None:
        assert self._driver is not None
        self._driver.wire.raise_fault()
        if time.monotonic() > self._next_settling:
            self._runner.settle(self._copy.root)
            self._next_settling = time.monotonic() + _LOGIN_SECONDS

    def close(self) -> None:
        if self._lender:
            self._lender.close()
        if driver := self._driver:
            self._driver = None
            driver.wire.close()
            self._runner.settle(self._copy.root)


def _lies_in(path: Path, *folders: Path) -> bool:
    return any(map(path.is_relative_to, folders))


def own_settings(config: AgentConfig, model: str | None = None, *, isolated: bool = True) -> OwnSettings:
    """As they stand now, with `model` in place of theirs. Runs no program, and raises if a file cannot be read."""
    own = _read(config, model, isolated)
    loan = own.loan | network_loan(config.variables)
    variables = config.variables | own.variables | loan.variables
    endpoints = endpoints_in([own.settings, variables])
    return replace(own, variables=variables, loan=loan | Loan(endpoints=endpoints))


def _read(config: AgentConfig, model: str | None, isolated: bool) -> OwnSettings:
    if config.kind == "codex":
        return read_codex_settings(config, model or config.model, isolated)
    if config.kind == "claude":
        return read_claude_settings(config, model or config.model, isolated)
    if config.kind == "opencode":
        return read_opencode_settings(config, model or config.model, isolated)
    if model:
        raise InvalidInput("Keryx cannot choose the model of an ACP agent: name it in the runner's `argv` or `env`")
    files = {name: read_bytes(Path.home() / name) for name in config.home_files}
    # Their formats are not known, so any address in them may be the model's.
    urls = [url.decode(errors="replace") for content in files.values() for url in _URL.findall(content)]
    return OwnSettings(
        files=files,
        loan=Loan(endpoints=endpoints_in({"url": urls})),
        logins=tuple(Login(form, Path.home() / form.file) for form in login_forms(config)),
    )


def missing_login(config: AgentConfig, *, isolated: bool = True) -> str | None:
    """What is wrong and its cure, if the agent's model needs a login and has none that a task could use."""
    own = own_settings(config, isolated=isolated)
    if (store := own.variables.get(STORE_VARIABLE)) is not None and is_in_keychain(store):
        return None
    return own.loan.refusal or own.missing_login


def login_forms(config: AgentConfig) -> tuple[LoginForm, ...]:
    """Of an ACP agent's files, any in JSON may hold a login."""
    if config.kind == "acp":
        return tuple(LoginForm(name, _USUAL_TOKEN_FIELDS) for name in config.home_files if name.endswith(".json"))
    return (_FORMS[config.kind],)
