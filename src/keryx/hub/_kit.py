"""The parts that config.toml shapes."""

import asyncio
import threading
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from keryx.browser import Browsers
from keryx.gate import Gate, Judge, actuator_secrets
from keryx.model.config import Config
from keryx.model.errors import InvalidInput
from keryx.model.home import Home
from keryx.model.redaction import Redactor
from keryx.model.satellite import RunnerOffer
from keryx.runners import Runners, Workplace
from keryx.sandbox import Sandbox
from keryx.snapshots import Exchange
from keryx.store import Store
from keryx.verify import Bench, Signer, Verifier

if TYPE_CHECKING:
    from keryx.knowledge import Library

SCRATCH_PREFIX = "hub-"


class Kit:
    def __init__(self, lasting: "Kits", config: Config) -> None:
        home, redactor = lasting.home, lasting.redactor
        self.home, self.store, self.config, self.redactor = home, lasting.store, config, redactor
        self.browsers, self._lasting = lasting.browsers, lasting
        self.sandbox = Sandbox(home, config, lasting.children_lock)
        _ = self.sandbox.problem  # finding that out starts a process, so it must not wait for a transaction to ask
        bench = Bench(home, self.sandbox, redactor, SCRATCH_PREFIX, lasting.exchange)
        self.snapshots, self.blobs = bench.store, bench.blobs
        self.verifier, self.signer = Verifier(bench), Signer(bench)
        self.runners = Runners(home, config, self.sandbox, self.snapshots, redactor, SCRATCH_PREFIX)
        self.gate = Gate(home, config, self.sandbox)
        self.judge = Judge(self.gate, config, redactor, self.signer.own_receipt)
        redactor.learn(actuator_secrets(config))

    @property
    def library(self) -> "Library":
        return self._lasting.library

    def offer_of(self, runner: str) -> RunnerOffer:
        return RunnerOffer.of(self.runners.get(runner).config, isolated=self.runners.is_isolated(runner))

    def task_folder(self, task_id: str) -> Path:
        """Holds the state from which a task's conversation can go on."""
        folder = self.home.folder("tasks") / task_id
        folder.mkdir(exist_ok=True)
        return folder

    def conversation_of(self, task_id: str) -> Path:
        """The task's folder, as the hub that last worked on it left it."""
        if shelf := self.store.shelf:
            for name in shelf.names(f"tasks/{task_id}"):
                shelf.get(name, self.home.root / name)
        return self.task_folder(task_id)

    def share_conversation(self, task_id: str, workplace: Workplace) -> None:
        """Before the end of a turn is stored, since any hub may take the next."""
        if self.store.shelf and workplace.session.id:
            workplace.keep_state_in(self.task_folder(task_id))
            self.share_folder(task_id)

    def share_folder(self, task_id: str) -> None:
        if shelf := self.store.shelf:
            for file in filter(Path.is_file, self.task_folder(task_id).rglob("*")):
                shelf.put(str(file.relative_to(self.home.root)), file, replace=True)


class Kits:
    """An edit to config.toml takes effect with the next task or action. Running work keeps its kit."""

    def __init__(self, home: Home, store: Store, children_lock: int) -> None:
        self.home, self.store, self.children_lock, self.redactor = home, store, children_lock, Redactor()
        self.exchange = Exchange(home.folder("snapshots"), store.shelf) if store.shelf else None
        if self.exchange and store.postgres:
            store.before_write = self.exchange.after_use
            self.redactor.learn([store.postgres.password])
        self.browsers = Browsers(home, SCRATCH_PREFIX)
        self._lock = threading.Lock()  # one reload at a time
        self._saved = self.last_save()
        self.current = Kit(self, home.read_config())
        self.on_change: Callable[[Config], None] = lambda config: None

    @cached_property
    def library(self) -> "Library":
        from keryx.knowledge import Library  # loaded only where knowledge is used

        return Library(self.home, self.store)

    def reload(self) -> Kit:
        with self._lock:
            old = self.current
            config = old.home.read_config()
            # A setting that states its default still overrides a variable.
            if config != old.config or config.operator.model_fields_set != old.config.operator.model_fields_set:
                self.current = Kit(self, config)
                old.runners.retire()
                self.on_change(config)
            return self.current

    def latest_usable(self) -> Kit:
        """For a call that only reads, and should not fail on a half-made edit."""
        try:
            return self.reload()
        except InvalidInput:
            return self.current

    async def take_in_edits(self) -> None:
        """Cheap enough for every request: the file is read only if it was saved again."""
        if (saved := self.last_save()) != self._saved:
            await asyncio.to_thread(self.latest_usable)
            self._saved = saved

    def last_save(self) -> tuple[int, int, int] | None:
        try:
            status = self.home.config_file.stat()
        except OSError:
            return None
        return status.st_ino, status.st_size, status.st_mtime_ns
