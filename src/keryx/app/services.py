"""The services that config.toml shapes, and reloading them when it changes.

This is where the packages are put together. Each declares what it needs in its own `services` module.
"""

import asyncio
import threading
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, partial
from typing import TYPE_CHECKING

from keryx.actions.actuators import failed_if_refused
from keryx.actions.operations import action_tools, gate_tools
from keryx.actions.records import Action, Outcome
from keryx.actions.services import Judge
from keryx.app.config import Config, read_config
from keryx.app.gate import actuator_secrets, build_gate
from keryx.compat.hermes_satellite.requests import RequestLoop
from keryx.core.errors import InvalidInput
from keryx.core.files import last_save
from keryx.core.home import SCRATCH_PREFIX, Home
from keryx.core.principals import OPERATOR_SYSTEM, Principal
from keryx.core.redaction import Redactor
from keryx.db.store import Store
from keryx.extras.browser.sessions import Browsers
from keryx.extras.desktop.records import DESKTOP_SYSTEM
from keryx.extras.desktop.screen import give_input
from keryx.extras.hermes_turns.loop import SingleTurnLoop
from keryx.landing.loop import LandingLoop
from keryx.missions.commands import ActionStepKind, MissionKind, StepKind
from keryx.missions.loops import (
    ActionStepLoop,
    AgentStepLoop,
    ApprovalStepLoop,
    MergeStepLoop,
    MissionLoop,
    ReviewStepLoop,
)
from keryx.runners.instructions import Pin
from keryx.runners.pool import Runners
from keryx.sandbox.sandbox import Sandbox
from keryx.satellites.dispatch import SatellitePlacer
from keryx.satellites.queries import is_guest
from keryx.snapshots.exchange import SnapshotExchange
from keryx.tasks.exam_loop import ExamKind, ExamLoop
from keryx.tasks.gate_facts import TaskJudge
from keryx.tasks.kinds import TaskKind
from keryx.tasks.loop import TaskLoop
from keryx.tasks.recheck import RecheckLoop
from keryx.tasks.records import Kind
from keryx.tasks.services import Placer
from keryx.verify.receipts import Signer
from keryx.verify.request import VerifierResources
from keryx.verify.requirements import Criteria
from keryx.verify.verifier import Verifier

if TYPE_CHECKING:
    from keryx.extras.knowledge.library import Library


class Services:
    loops: Sequence[type[TaskLoop]] = (
        LandingLoop, RecheckLoop, ExamLoop, MissionLoop, MergeStepLoop, AgentStepLoop, ReviewStepLoop, ApprovalStepLoop,
        ActionStepLoop, SingleTurnLoop, RequestLoop, TaskLoop,
    )  # fmt: skip

    def __init__(self, lasting: "ConfigReloader", config: Config) -> None:
        home, redactor = lasting.home, lasting.redactor
        self.home, self.store, self.config, self.redactor = home, lasting.store, config, redactor
        self.browsers, self.git_variables, self._lasting = lasting.browsers, lasting.git_variables, lasting
        self.sandbox = Sandbox(home, config, lasting.children_lock)
        _ = self.sandbox.problem  # finding that out starts a process, so it must not wait for a transaction to ask
        resources = VerifierResources(home, self.sandbox, redactor, SCRATCH_PREFIX, lasting.exchange)
        self.snapshots, self.blobs = resources.store, resources.blobs
        self.verifier, self.signer = Verifier(resources), Signer(resources)
        tools = gate_tools(partial(action_tools, config))
        self.runners = Runners(home, config, self.sandbox, self.snapshots, redactor, SCRATCH_PREFIX, tools)
        self.gate = build_gate(home, config, self.sandbox)
        self.placer: Placer = SatellitePlacer(self)
        self.judge: Judge = TaskJudge(self.gate, config, redactor, self.signer.own_receipt, is_guest)
        self.actuators: Mapping[str, Callable[[Action], Outcome]] = {
            OPERATOR_SYSTEM: self._make_change,
            DESKTOP_SYSTEM: lambda action: failed_if_refused(partial(give_input, config.desktop, action.action)),
        }
        self.kinds: Mapping[Kind, TaskKind] = {
            "task": TaskKind(self),
            "exam": ExamKind(self),
            "mission": MissionKind(self),
            "review": StepKind(self),
            "approval": StepKind(self),
            "action": ActionStepKind(self),
        }
        redactor.learn(actuator_secrets(config))

    @property
    def library(self) -> "Library":
        return self._lasting.library

    def recall(self, who: Principal, goal: str, criteria: Criteria) -> tuple[Pin, ...]:
        from keryx.extras.knowledge.tools import recalled  # loaded only where knowledge is used

        return recalled(self, who, goal, criteria)

    def _make_change(self, action: Action) -> Outcome:
        from keryx.extras.calls import make_change  # loaded only where those toolsets are used

        return make_change(self, action)


class ConfigReloader:
    """Holds the present services.

    An edit to config.toml takes effect with the next task or action, and not for running work.
    """

    def __init__(self, home: Home, store: Store, children_lock: int) -> None:
        self.home, self.store, self.children_lock, self.redactor = home, store, children_lock, Redactor()
        self.exchange = SnapshotExchange(home.folder("snapshots"), store.shared) if store.shared else None
        if self.exchange and store.postgres:
            store.hooks.before_write.append(self.exchange.after_use)
            self.redactor.learn([store.postgres.password])
        self.browsers = Browsers(home)
        self.git_variables: dict[str, dict[str, str] | None] = {}
        self._lock = threading.Lock()  # one reload at a time
        self._saved = last_save(self.home.config_file)
        self.current = Services(self, read_config(home))

    @cached_property
    def library(self) -> "Library":
        from keryx.extras.knowledge.library import Library  # loaded only where knowledge is used

        return Library(self.home, self.store)

    def reload(self) -> Services:
        with self._lock:
            old = self.current
            config = read_config(old.home)
            # A setting that states its default still overrides a variable.
            if config != old.config or config.operator.model_fields_set != old.config.operator.model_fields_set:
                self.current = Services(self, config)
                old.runners.retire()
            return self.current

    def latest_usable(self) -> Services:
        """Reload, but keep the last good services if config.toml is broken."""
        try:
            return self.reload()
        except InvalidInput:
            return self.current

    async def take_in_edits(self) -> None:
        """Reload if config.toml was saved again. This is cheap enough for every request."""
        if (saved := last_save(self.home.config_file)) != self._saved:
            await asyncio.to_thread(self.latest_usable)
            self._saved = saved
