"""Hermes Agent as a runner: one `hermes acp` process for each task."""

import os
import shutil
import threading
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from keryx.core.errors import Unavailable
from keryx.core.redaction import Redactor
from keryx.runners.hermes.home import STATE_FILES, derive_home, tool_descriptions
from keryx.runners.hermes.installation import Installation
from keryx.runners.hermes.lending import Lending, hand_back
from keryx.runners.hermes.profile import Profile
from keryx.runners.hermes.user_sessions import lend_session
from keryx.runners.instructions import GateTools
from keryx.runners.logins.lender import Lender
from keryx.runners.logins.loan import endpoints_in
from keryx.runners.protocol import Assignment, require_sandbox_to_never_ask
from keryx.runners.settings import HermesRunnerConfig
from keryx.sandbox.launch import Launch, Mount, OwnNetwork
from keryx.sandbox.sandbox import Sandbox
from keryx.snapshots.working_copy import WorkingCopy

if TYPE_CHECKING:
    from keryx.runners.hermes.session import HermesSession

HOME = "hermes"
"""The derived home's folder, under a copy's root."""


@dataclass(frozen=True)
class HermesRunner:
    config: HermesRunnerConfig
    sandbox: Sandbox
    redactor: Redactor
    max_log_bytes: int
    gate_tools: GateTools
    """By project."""
    settings: Lending | None = None
    """In place of the user's own."""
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
        found = shutil.which(os.path.expanduser(self.config.program), path=assignment.toolchain.path)  # noqa: PTH111
        if found is None:
            raise Unavailable(
                f"Hermes Agent was not found (`{self.config.program}` is not on PATH): install it, or set "
                f"`program` under [runners.{assignment.runner}] in config.toml"
            )
        return Path(found).absolute()

    def profile(self, assignment: Assignment) -> Profile:
        return self.settings.profile if self.settings else self._users_profile(assignment)

    def _users_profile(self, assignment: Assignment) -> Profile:
        home = self.config.hermes_home or Path(assignment.toolchain.hermes_home or "~/.hermes").expanduser()
        return Profile.find(home, assignment.profile or self.config.profile)

    def lending(self, assignment: Assignment) -> Lending:
        isolated = self.config.isolation == "sandbox" and self.sandbox.available
        return self.settings or Lending.of(self.profile(assignment), self.config, assignment.model, isolated=isolated)

    def start(
        self, assignment: Assignment, copy: WorkingCopy, resume: str | None, stop: threading.Event
    ) -> "HermesSession":
        from keryx.runners.hermes.session import HermesSession  # the protocol library takes a second to load

        require_sandbox_to_never_ask(assignment, copy)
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
        self.redactor.learn(hand_back(root, root / HOME))

    def launch(self, assignment: Assignment, copy: WorkingCopy) -> tuple[Launch, Lender]:
        """Derive the task's home, and say how `hermes acp` is started in it."""
        installation, profile = self.installation(assignment), self.profile(assignment)
        shared, lending = self.config.home == "shared", self.lending(assignment)
        home = copy.root / HOME
        seen_at = Path("/run/keryx", HOME) if copy.placement.isolated else home
        path = copy.search_path(assignment.toolchain.path)
        shell_env = {"PATH": path, **copy.import_env(assignment.toolchain.path)}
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
        return Launch(argv, copy.seen_at, path, copy.root, isolated, network, env, [*mounts, *lender.mounts]), lender
