"""This machine's runners, snapshots and working copies."""

import contextlib
import os
import threading
from pathlib import Path

from keryx import __version__
from keryx.actions.operations import gate_tools
from keryx.core.documents import validate
from keryx.core.errors import KeryxError, Unavailable
from keryx.core.home import Home
from keryx.core.principals import Toolchain
from keryx.core.redaction import Redactor
from keryx.runners.instructions import ActionTool
from keryx.runners.pool import AgentInstance, Runners
from keryx.runners.protocol import Assignment
from keryx.sandbox.sandbox import Sandbox
from keryx.sandbox.toolchains import is_system
from keryx.satellites.operations import Order
from keryx.satellites.records import SatelliteOffer
from keryx.snapshots.capture import capture_base
from keryx.snapshots.ignored_files import with_environment
from keryx.snapshots.records import Base
from keryx.snapshots.store import SnapshotStore
from keryx.tasks.settings import TaskSettings
from keryx.tasks.state import RunnerOffer

_SCRATCH_PREFIX = "satellite-"


class LocalRunners:
    def __init__(self, home: Home, config: TaskSettings, children_lock: int) -> None:
        self._home, self._config, self._toolchain = home, config, Toolchain.of_this_process()
        self.redactor, self.snapshots = Redactor(), SnapshotStore(home.folder("satellite"))
        self._actions: tuple[ActionTool, ...] = ()
        sandbox = Sandbox(home, config, children_lock)
        self._runners = Runners(
            home, config, sandbox, self.snapshots, self.redactor, _SCRATCH_PREFIX, gate_tools(self._tools)
        )
        self._kept: dict[str, tuple[AgentInstance, Assignment, str]] = {}
        """By task, with the result that each holds."""
        self._lock = threading.Lock()
        for root in home.folder("scratch").glob(f"{_SCRATCH_PREFIX}*"):
            self._runners.clear_away(root)

    def offer(self, labels: tuple[str, ...], capacity: int) -> tuple[SatelliteOffer, dict[str, str]]:
        """Return what this machine offers, and why each runner that is left out cannot run."""
        runners, left_out, nowhere = {}, {}, capture_base(self.snapshots, None)
        for name, config in self._config.runners.items():
            if config.is_remote:
                left_out[name] = "it is a peer, which the hub calls itself"
                continue
            try:
                self._runners.get(name).prepare(trial := Assignment(name, nowhere, self._toolchain))
                offer = RunnerOffer.of(config, isolated=self._runners.is_isolated(name))
                runners[name] = offer.changed(profiles=self._runners.get(name).profiles(trial))
            except KeryxError as problem:
                left_out[name] = str(problem)
        stated = {"version": __version__, "runners": runners, "labels": labels, "capacity": capacity}
        return validate(SatelliteOffer, stated, "this satellite's offer"), left_out

    def open(self, order: Order, stop: threading.Event) -> tuple[AgentInstance, Assignment]:
        if order.isolated and not self._runners.is_isolated(order.runner):
            raise Unavailable(f"the runner `{order.runner}` has no sandbox here")
        self._actions = order.actions
        assignment = Assignment(
            order.runner,
            self._here(order.base),
            self._toolchain,
            order.profile,
            read_only=order.read_only,
            never_ask=order.never_ask,
            model=order.model,
        )
        with self._lock:
            kept = self._kept.pop(order.task_id, None)
        if (
            kept
            and (kept[0].session.id, *kept[1:]) == (order.session_id, assignment, order.tree)
            and kept[0].session.alive
        ):
            return kept[0], assignment
        if kept:
            kept[0].close()
        resume = (order.session_id, self._folder(order.task_id)) if order.session_id else None
        return self._runners.open(assignment, order.tree, stop, resume), assignment

    def save_conversation(self, task_id: str, agent: AgentInstance) -> None:
        """Save an agent's conversation, before the hub hears that the turn has ended."""
        if agent.session.id:
            agent.keep_state_in(self._folder(task_id))

    def keep(self, task_id: str, agent: AgentInstance, assignment: Assignment, result: str, most: int) -> None:
        """Keep an agent ready for a correction, until the hub has its verdict."""
        with self._lock:
            self._kept[task_id] = agent, assignment, result
            oldest = list(self._kept)[:-most]
        self.release(*oldest)

    @property
    def kept(self) -> tuple[str, ...]:
        with self._lock:
            return tuple(self._kept)

    def release(self, *task_ids: str) -> None:
        with self._lock:
            done = [self._kept.pop(task_id) for task_id in task_ids if task_id in self._kept]
        for agent, _, _ in done:
            agent.close()

    def keep_warm(self, assignment: Assignment) -> None:
        with contextlib.suppress(KeryxError):
            self._runners.keep_warm(assignment)

    def _here(self, base: Base) -> Base:
        """Adapt a base to this machine.

        It keeps the hub's path, and borrows packages only from a folder under `workspaces`.
        """
        folder, caches = Path(base.workspace or "/"), base.caches
        start = "" if base.folder.startswith("/") or ".." in Path(base.folder).parts else base.folder
        base = base.changed(folder=start, lent_from={}, main_checkout=None, caches=())
        if is_system(folder) or len(folder.parts) < 3 or not folder.is_absolute():
            return base.changed(workspace=None, environment=(), shared=())
        is_lent = any(folder.resolve().is_relative_to(root.resolve()) for root in self._config.workspaces)
        inside = [each for each in base.environment if not each.startswith("/") and ".." not in Path(each).parts]
        if not (is_lent and folder.is_dir()):
            return base.changed(environment=(), shared=())
        # What is in those folders here may differ from what the hub has in them.
        shared = [each for each in base.shared if not each.startswith("/") and ".." not in Path(each).parts]
        here = [each for each in inside if each not in shared and os.path.lexists(folder / each)]
        withheld = [each for each in with_environment(base, here).withheld if each not in (*shared, *inside)]
        return base.changed(environment=tuple(inside), shared=tuple(shared), withheld=tuple(withheld), caches=caches)

    def _tools(self, project: str) -> tuple[ActionTool, ...]:
        return self._actions

    def _folder(self, task_id: str) -> Path:
        (folder := self._home.folder("conversations") / task_id).mkdir(exist_ok=True)
        return folder
