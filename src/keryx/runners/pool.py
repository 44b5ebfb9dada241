"""The configured runners, their running agents, and the agents that are started ahead of need."""

import contextlib
import itertools
import os
import tempfile
import threading
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import dataclass
from pathlib import Path

from keryx.core.errors import InvalidInput, KeryxError, Stopped
from keryx.core.files import read_untrusted, remove_tree, write_atomically
from keryx.core.home import Home
from keryx.core.redaction import Redactor
from keryx.runners.instructions import GateTools, Instructions
from keryx.runners.protocol import (
    AgentTurn,
    Assignment,
    GateAccess,
    Observer,
    Runner,
    Session,
    find_program,
    runner_class,
)
from keryx.runners.registry import BUILT_IN, RunnerPoolSettings
from keryx.runners.settings import BuiltInSettings
from keryx.sandbox.sandbox import Sandbox
from keryx.snapshots.environment import fingerprint
from keryx.snapshots.kept_copies import STAGING, TRASH, KeptCopies
from keryx.snapshots.repositories import repositories_in
from keryx.snapshots.store import SnapshotStore
from keryx.snapshots.surroundings import links_into_copy
from keryx.snapshots.working_copy import CopyMode, WorkingCopy

MAX_STATE_BYTES = 512 << 20
MAX_STATE_ENTRIES = 5_000


@dataclass(frozen=True)
class AgentInstance:
    runner: Runner
    copy: WorkingCopy
    session: Session

    def turn(
        self, instructions: Instructions, stop: threading.Event, observer: Observer, gate: GateAccess
    ) -> AgentTurn:
        timeout = instructions.timeout_seconds or self.runner.config.timeout_seconds
        return AgentTurn(instructions, timeout, stop, observer, gate if instructions.may_ask else None)

    def keep_state_in(self, folder: Path) -> None:
        """Copy the conversation's state to `folder`. Call it only between turns."""
        copy_state(self.runner.state_files, self.copy.root, folder)

    def close(self, keep_state_in: Path | None = None) -> None:
        remove_tree(self.end(keep_state_in))

    def end(self, keep_state_in: Path | None) -> Path:
        """End the agent and save its state. Returns its folder, which is slow to remove and is left to the caller."""
        self.session.close()
        _settle(self.runner, self.copy.root, keep_state_in)
        self.copy.put_back()
        return self.copy.root


@dataclass(frozen=True)
class _Spare:
    """An agent that was started early, and the conditions of its start that must still hold."""

    conditions: tuple[object, ...]
    agent: Future[AgentInstance]


class Runners:
    def __init__(
        self,
        home: Home,
        config: RunnerPoolSettings,
        sandbox: Sandbox,
        store: SnapshotStore,
        redactor: Redactor,
        owner: str,
        tools: GateTools,
    ) -> None:
        """`owner` begins the names of scratch folders."""
        self._home, self._sandbox, self._store, self._owner = home, sandbox, store, owner
        self._room = config.warm_agents
        self._configs, self._for_runners = config.runners, (sandbox, redactor, config.limits.output_mb << 20, tools)
        self._runners: dict[str, Runner] = {}
        """Each is made on first use, so that only the kinds in use are imported."""
        redactor.learn(os.environ.get(name, "") for name in config.withheld_variables)
        redactor.learn(os.environ.get(name, "") for each in config.runners.values() for name in each.pass_env)
        redactor.learn(os.environ.get(each.api_key_env or "", "") for each in config.reviewers.values())
        self._spares: dict[tuple[str, str | None, str | None], _Spare] = {}
        self._spares_lock = threading.Lock()
        self._background = ThreadPoolExecutor(max(1, config.warm_agents), thread_name_prefix="keryx-warm")

    def get(self, name: str) -> Runner:
        if name not in self._configs:
            raise InvalidInput(f"there is no runner `{name}`; config.toml has: {', '.join(sorted(self._configs))}")
        if name not in self._runners:
            config = self._configs[name]
            self._runners.setdefault(name, runner_class(config)(name, config, *self._for_runners))
        return self._runners[name]

    def learn_secrets(self, assignment: Assignment) -> None:
        """Teach the redactor a task's credentials, which a restarted hub must know before it shows the task's files."""
        with contextlib.suppress(KeryxError):
            self.get(assignment.runner).prepare(assignment)

    def is_isolated(self, name: str) -> bool:
        return self.get(name).is_isolated

    def open(
        self,
        assignment: Assignment,
        tree: str,
        stop: threading.Event,
        resume: tuple[str, Path] | None = None,
        runner: Runner | None = None,
    ) -> AgentInstance:
        """Return an agent in a copy of `tree`.

        `resume` is a conversation's id and the folder with its state. `runner` replaces the configured one.
        """
        if runner:
            runner.prepare(assignment)
        conditions = None if runner else self._conditions(assignment)
        agent = None if resume or runner else self._take_spare(assignment, conditions, stop)
        agent = agent or self._start(assignment, stop, resume, runner)
        try:
            agent.copy.base = assignment.base
            agent.copy.fill(tree, head=assignment.base.tree)
        except BaseException:
            agent.close()
            raise
        return agent

    def keep_warm(self, assignment: Assignment) -> None:
        """Start an agent for the next task like this one. The least recently used one makes room."""
        if (conditions := self._conditions(assignment)) is None or not self._room:
            return
        with self._spares_lock:
            spare = self._spares.pop(_spare_key(assignment), None)
            if spare and spare.conditions != conditions:
                self._discard(spare)
            if spare is None or spare.conditions != conditions:
                spare = _Spare(conditions, self._background.submit(self._start, assignment, threading.Event(), None))
            self._spares[_spare_key(assignment)] = spare
            while len(self._spares) > self._room:
                self._discard(self._spares.pop(next(iter(self._spares))))

    @property
    def warm(self) -> int:
        with self._spares_lock:
            return sum(spare.agent.done() and not spare.agent.exception() for spare in self._spares.values())

    def retire(self) -> None:
        """Discard the warm agents and start no more, because these settings are out of date."""
        with self._spares_lock:
            self._room = 0
            while self._spares:
                self._discard(self._spares.popitem()[1])

    def save_state(self, root: Path, to: Path) -> None:
        """Save the conversation from a scratch folder whose hub died. Each runner finds only its own files."""
        for names in {runner.state_files for runner in map(self.get, self._configs)}:
            copy_state(names, root, to)

    def clear_away(self, root: Path) -> None:
        for runner in map(self.get, self._configs):
            runner.settle(root)
        remove_tree(root)

    def _conditions(self, assignment: Assignment) -> tuple[object, ...] | None:
        if (stamp := self.get(assignment.runner).prepare(assignment)) is None or assignment.base.services:
            return None  # a service may need the files, which a warm agent's copy lacks
        base, toolchain = assignment.base, assignment.toolchain
        folder = (
            (Path(base.workspace).stat().st_ino, repositories_in(base))
            if base.workspace and assignment.in_place
            else None
        )
        mounted = (base.environment, base.withheld, base.folder, base.caches, links_into_copy(base))
        return (stamp, toolchain, folder, assignment.read_only, mounted, fingerprint(base))

    def _take_spare(
        self, assignment: Assignment, conditions: tuple[object, ...] | None, stop: threading.Event
    ) -> AgentInstance | None:
        with self._spares_lock:
            spare = self._spares.get(_spare_key(assignment))
            if spare is None or spare.conditions != conditions:
                return None
            del self._spares[_spare_key(assignment)]
        while not wait([spare.agent], timeout=0.05).done and not stop.is_set():
            pass
        if not stop.is_set() and not spare.agent.exception() and spare.agent.result().session.alive:
            return spare.agent.result()
        self._discard(spare)
        if stop.is_set():
            raise Stopped
        return None

    def _discard(self, spare: _Spare) -> None:
        def close(started: Future[AgentInstance]) -> None:
            if not started.exception():
                self._background.submit(started.result().close)

        spare.agent.add_done_callback(close)

    def _start(
        self,
        assignment: Assignment,
        stop: threading.Event,
        resume: tuple[str, Path] | None,
        runner: Runner | None = None,
    ) -> AgentInstance:
        runner, isolated = runner or self.get(assignment.runner), self.is_isolated(assignment.runner)
        root = Path(tempfile.mkdtemp(dir=self._home.folder("scratch"), prefix=self._owner))
        try:
            overlays = isolated and assignment.base.borrows and self._sandbox.has_overlays
            placement = CopyMode(isolated, overlays, assignment.in_place, writable=not assignment.read_only)
            copy = WorkingCopy(self._store, root, assignment.base, placement, KeptCopies(self._home, "agent"))
            if resume:
                copy_state(runner.state_files, resume[1], root)
            return AgentInstance(runner, copy, runner.start(assignment, copy, resume[0] if resume else None, stop))
        except BaseException:
            _settle(runner, root, None)
            remove_tree(root)
            raise


def installed_agent(config: RunnerPoolSettings, path: str) -> str | None:
    """Return the best-ranked built-in runner that is installed, or that config.toml replaces with another kind."""
    for name in sorted(BUILT_IN, key=lambda kind: BUILT_IN[kind].rank):
        settings = config.runners[name]
        if not isinstance(settings, BuiltInSettings) or find_program(settings.program, path):
            return name
    return None


def _spare_key(assignment: Assignment) -> tuple[str, str | None, str | None]:
    return assignment.runner, assignment.base.workspace, assignment.profile


def copy_in(root: Path) -> list[Path]:
    """Return the folders under an agent's root that hold the working copy, and not its conversation or login."""
    return [folder for folder in (root / "work", root / "layers", root / STAGING, root / TRASH) if folder.exists()]


def _settle(runner: Runner, root: Path, keep_state_in: Path | None) -> None:
    try:
        runner.settle(root)
        if keep_state_in:
            copy_state(runner.state_files, root, keep_state_in)
    except BaseException:  # such as a full disk; the rest stays for the next hub to remove
        for folder in copy_in(root):
            remove_tree(folder)
        raise


def copy_state(names: tuple[str, ...], source: Path, target: Path) -> None:
    """Copy the named state files. Only regular files are copied, since the agent could have made them links."""
    files = {name: read_untrusted(source, name, MAX_STATE_BYTES) for name in names if not name.endswith("/")}
    if any(files.values()):
        for folder in (name for name in names if name.endswith("/")):
            _copy_folder(source / folder, target / folder)
        for name, content in files.items():
            _write(target / name, content or b"")


def _copy_folder(source: Path, target: Path) -> None:
    """Copy a folder whole or not at all, so that no conversation continues from a partial or older state."""
    staged = target.with_name(f"{target.name}.new")
    remove_tree(staged)
    is_whole = _copy_within_limits(source, staged)
    remove_tree(target)
    if is_whole:
        staged.rename(target)
    remove_tree(staged)


def _copy_within_limits(source: Path, target: Path) -> bool:
    target.mkdir(parents=True)
    room = MAX_STATE_BYTES
    try:
        entries = list(itertools.islice(_entries(source), MAX_STATE_ENTRIES + 1))
        if len(entries) > MAX_STATE_ENTRIES:
            return False
        for name in (os.path.relpath(each, source) for each in entries if each.is_file(follow_symlinks=False)):
            if (content := read_untrusted(source, name, room)) is None:
                return False
            room -= len(content)
            _write(target / name, content)
    except OSError:
        return False
    return True


def _entries(root: Path) -> Iterator[os.DirEntry[str]]:
    folders = [] if root.is_symlink() else [str(root)]
    for folder in folders:  # grows
        with os.scandir(folder) as entries:
            for entry in entries:
                folders += [entry.path] if entry.is_dir(follow_symlinks=False) else []
                yield entry


def _write(file: Path, content: bytes) -> None:
    file.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(file, content)
