"""The runner of agents that have a driver. Each turn is a new process in a new home, resumed from the saved state."""

import hashlib
import os
import threading
import time
import uuid
from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from keryx.core.errors import KeryxError, Unavailable
from keryx.core.files import read_untrusted, remove_tree, write_atomically
from keryx.core.records import shorten
from keryx.runners.agent.driver import Driver, DriverContext, Folder, SavedConversation
from keryx.runners.agent.monitor import ToolCallMonitor
from keryx.runners.failures import AttemptFailed, model_failed
from keryx.runners.instructions import GateTools
from keryx.runners.logins.keeper import LoginForm, LoginKeeper
from keryx.runners.logins.lender import Lender
from keryx.runners.logins.loan import Loan, OwnSettings, endpoints_in, network_loan
from keryx.runners.protocol import (
    MAX_REPORT_CHARACTERS,
    AgentTurn,
    Assignment,
    GateAccess,
    Runner,
    Session,
    find_program,
    report_refusals,
    require_sandbox_to_never_ask,
    rules_for,
)
from keryx.runners.settings import AgentSettings, BuiltInSettings
from keryx.runners.wire import Wire
from keryx.sandbox.launch import Launch, Mount, OwnNetwork
from keryx.sandbox.process import Deadline
from keryx.sandbox.toolchains import program_mounts
from keryx.snapshots.working_copy import WorkingCopy

_RECORD, _STATE, _PROCESS = "agent-conversation.json", "agent-state", "agent"
_HOME = f"{_PROCESS}/own"
_START_SECONDS = 180
_LOGIN_SECONDS = 0.25
_MAX_INSTRUCTION_BYTES = 64 << 10


@dataclass(frozen=True)
class AgentRunner(Runner):
    """A kind's subclass says how to read the user's settings for its agent, and which driver speaks to it."""

    config: AgentSettings
    settings: OwnSettings | None = None
    """Settings to use in place of the user's own, as `keryx doctor` does."""

    @staticmethod
    @abstractmethod
    def read_settings(config: Any, model: str | None, isolated: bool) -> OwnSettings:
        """Read the user's settings for this agent, with the task's `model` in place of theirs."""

    @abstractmethod
    def driver(self, place: DriverContext) -> Driver: ...

    @property
    @abstractmethod
    def login_forms(self) -> tuple[LoginForm, ...]:
        """The files in which the agent may refresh a login."""

    @property
    def program_name(self) -> str:
        assert isinstance(self.config, BuiltInSettings), "a kind with no `program` setting overrides this"
        return self.config.program

    def scripted_settings(self, url: str) -> OwnSettings:
        """Return the settings for a scripted model, for a kind that has `trial_steps`. `url` ends in /v1."""
        raise NotImplementedError

    @classmethod
    def user_settings(cls, config: AgentSettings, model: str | None = None, *, isolated: bool = True) -> OwnSettings:
        """Return all that a task borrows from the user. This runs no program, and raises if a file cannot be read."""
        own = cls.read_settings(config, model, isolated)
        loan = own.loan | network_loan(config.variables)
        variables = config.variables | own.variables | loan.variables
        endpoints = endpoints_in([own.settings, variables])
        return replace(own, variables=variables, loan=loan | Loan(endpoints=endpoints))

    @classmethod
    def missing_login(cls, own: OwnSettings) -> str | None:
        """Return what is wrong and what to do, if the model needs a login and has none that a task could use."""
        return own.loan.refusal or own.missing_login

    @classmethod
    def reachable_credentials(cls, name: str, config: AgentSettings, hermes_home: Path) -> dict[str, Mapping[str, str]]:
        try:
            own = cls.user_settings(config)
        except KeryxError:
            return {}
        return {f"the model credentials of the runner `{name}`": own.variables | {"": " ".join(own.secrets)}}

    @property
    def state_files(self) -> tuple[str, ...]:
        return _RECORD, f"{_STATE}/"

    def prepare(self, assignment: Assignment) -> None:
        own = self.own_settings(assignment)
        self.program(assignment)
        own.loan.check(assignment.toolchain.path, self.redactor)

    def scripted(self, assignment: Assignment, url: str, folder: Path) -> tuple[Runner, str | None]:
        self.program(assignment)
        missing = self.missing_login(self.user_settings(self.config, isolated=self.is_isolated))
        config = self.config.changed(ask="risky")
        return replace(self, config=config, settings=self.scripted_settings(url), gate_tools=GateTools()), missing

    def own_settings(self, assignment: Assignment) -> OwnSettings:
        own = self.settings or self.user_settings(self.config, assignment.model, isolated=self.is_isolated)
        self.redactor.learn(own.secrets)
        return own

    def program(self, assignment: Assignment) -> Path:
        if (found := find_program(self.program_name, assignment.toolchain.path)) is None:
            raise Unavailable(
                f"the runner `{assignment.runner}` needs `{self.program_name}`, which is not a program on PATH: "
                f"install it, or give its path under [runners.{assignment.runner}] in config.toml"
            )
        return found

    def start(
        self, assignment: Assignment, copy: WorkingCopy, resume: str | None, stop: threading.Event
    ) -> "AgentSession":
        require_sandbox_to_never_ask(assignment, copy)
        if resume:
            return AgentSession(self, assignment, copy, self._saved(copy.root, resume))
        return AgentSession(self, assignment, copy, SavedConversation(id=str(uuid.uuid4()), kind=self.config.kind))

    def _saved(self, root: Path, conversation_id: str) -> SavedConversation:
        try:
            saved = SavedConversation.model_validate_json(read_untrusted(root, _RECORD, 10_000) or b"")
        except ValidationError:
            saved = None
        if not saved or (saved.id, saved.kind) != (conversation_id, self.config.kind) or not (root / _STATE).is_dir():
            raise AttemptFailed(
                f"the state of the conversation {conversation_id} is lost, was too large to keep or is another "
                "agent's, so it cannot be continued"
            )
        return saved

    def keeper(self, root: Path, form: LoginForm) -> LoginKeeper:
        name = hashlib.sha256(f"{self.config.kind} {form.file}".encode()).hexdigest()[:16]
        folder = self.login_folder(root / _HOME, root / _STATE, form)
        return LoginKeeper(folder, root / f"logins-{name}.json", form)

    def login_folder(self, home: Path, state: Path, form: LoginForm) -> Path:
        """Return the folder that now holds the agent's copy of this login."""
        return home

    def settle(self, root: Path) -> None:
        for form in self.login_forms:
            self.redactor.learn(self.keeper(root, form).reconcile())


class AgentSession(Session):
    """A conversation through a driver. Its id is Keryx's own, since the agent gives one only once it runs."""

    def __init__(
        self, runner: AgentRunner, assignment: Assignment, copy: WorkingCopy, conversation: SavedConversation
    ) -> None:
        self._runner, self._assignment, self._copy = runner, assignment, copy
        self._driver: Driver | None = None
        self._lender: Lender | None = None
        self._next_settling = 0.0
        self.id = conversation.id
        (copy.root / _STATE).mkdir(exist_ok=True)
        self._remember(conversation)

    def _remember(self, conversation: SavedConversation) -> None:
        self._conversation = conversation
        write_atomically(self._copy.root / _RECORD, conversation.model_dump_json().encode())

    def probe(self) -> str:
        driver = self._start(None, {})
        driver.wire.wait(driver.connect(), Deadline(_START_SECONDS), threading.Event(), self._tick)
        return "starts, and answers"

    def take_turn(self, turn: AgentTurn) -> str:
        if turn.instructions.knows_goal and self._conversation.own_id is None:
            raise AttemptFailed(f"the conversation {self.id} has no earlier turn, so it cannot be continued")
        copy, is_running = self._copy, self._driver is not None
        driver = self._driver or self._start(turn.gate, turn.instructions.env)
        monitor = ToolCallMonitor(
            driver.name,
            turn,
            rules_for(copy, driver.wire.process),
            always_ask=self._runner.config.ask == "always",
            never_ask=self._assignment.never_ask,
        )
        wire, deadline = driver.wire, Deadline(turn.timeout, turn.seconds_waited)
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
            monitor.log_unfinished()
            report_refusals(wire.process, turn.observer)
        if not report.strip():
            raise model_failed(f"{driver.name} ended its turn without an answer")
        return shorten(report.strip(), MAX_REPORT_CHARACTERS)

    def _instructions(self, driver: Driver) -> str:
        """Return the project's instruction files. A reviewer gets none, since the worker could have written them."""
        parts = []
        for folder in reversed(self._copy.base.folders_up):
            for name in (str(Path(folder, each)) for each in driver.instruction_files):
                if content := read_untrusted(self._copy.folder, name, _MAX_INSTRUCTION_BYTES):
                    parts.append(
                        f"The project's {name} says:\n\n{content.decode('utf-8-sig', errors='replace').strip()}"
                    )
                    break
        return "\n\n".join(parts)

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
            DriverContext(
                str(program), copy, home, state, own, actions, self._conversation, self._remember, lender.renew_now
            )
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
        env = copy.variables(path) | own.variables | lender.env | env | start.env
        network = OwnNetwork([*lender.endpoints, *([actions.url] if actions else [])], own.loan.proxies)
        launch = Launch(
            start.argv, copy.start_at, copy.search_path(path), root / _PROCESS, isolated, network, env, mounts
        )
        launch = replace(launch, services=copy.services)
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
