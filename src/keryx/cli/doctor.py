"""The checks of `keryx doctor`. Each says what is wrong, and how to fix it."""

import contextlib
import importlib.util
import shutil
import sys
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Literal, NamedTuple

from keryx.access.queries import untrusted_restore_date
from keryx.app.client import running_hub
from keryx.app.config import Config, open_store, read_config
from keryx.app.connect.guard import installed_guards
from keryx.app.gate import build_gate, exposures, lacks
from keryx.app.guard.sessions import Sessions
from keryx.core.errors import KeryxError
from keryx.core.home import Home
from keryx.core.principals import Toolchain
from keryx.core.redaction import Redactor
from keryx.extras.settings import ignored_variables
from keryx.runners.hermes.home import has_outdated_gate
from keryx.runners.hermes.profile import Profile
from keryx.runners.instructions import GateTools
from keryx.runners.pool import Runners, installed_agent
from keryx.runners.protocol import Assignment
from keryx.runners.trial import try_out
from keryx.sandbox.sandbox import Sandbox
from keryx.snapshots.capture import capture_base
from keryx.snapshots.store import SnapshotStore


class Diagnosis(NamedTuple):
    name: str
    status: Literal["ok", "warning", "problem"]
    detail: str
    cure: str | None = None

    @property
    def in_words(self) -> str:
        return f"{self.name}: {self.detail}" + (f"\n{self.cure}" if self.cure else "")


def examine(home: Home) -> Iterator[Diagnosis]:
    address = running_hub(home)
    yield Diagnosis("hub", "ok", f"running at {address.url}" if address else "starts when it is needed")
    try:
        config = read_config(home)
        yield Diagnosis("config", "ok", str(home.config_file))
    except KeryxError as error:
        config = Config()
        yield Diagnosis("config", "problem", str(error), "Correct that line.")
    for folder in (*config.workspaces, *config.mounts, *(each.workspace for each in config.checks.values())):
        if not folder.exists():
            yield Diagnosis("config", "warning", f"{folder} does not exist", "Create it or remove the entry.")
    yield _database(home, config)
    yield from _restore(home, config)
    sandbox = Sandbox(home, config)
    yield _sandbox(sandbox)
    yield from _gate(home, config, sandbox)
    yield from _plugins(home)
    yield from _guards(home)
    if (git := shutil.which("git")) is None:
        yield Diagnosis("git", "problem", "not on PATH", "Install git.")
        return
    yield Diagnosis("git", "ok", git)
    store = SnapshotStore(home.folder("snapshots"))
    runners = Runners(home, config, sandbox, store, Redactor(), "cli-", GateTools())
    toolchain = Toolchain.of_this_process()
    available = {
        name: each
        for name, each in config.runners.items()
        if each.is_configured or name == config.default_runner or shutil.which(name, path=toolchain.path)
    }
    default = config.default_runner or installed_agent(config, toolchain.path)
    if default and default not in config.runners:
        detail = f"`default_runner` is `{default}`, which is not a runner here"
        yield Diagnosis("config", "warning", detail, "Only a satellite could run such tasks.")
    for name, settings in available.items():
        status: Literal["problem", "warning"] = (
            "problem" if settings.is_customized or name == default or len(available) == 1 else "warning"
        )
        try:
            trial = try_out(runners, Assignment(name, capture_base(store, None), toolchain))
        except KeryxError as error:
            yield Diagnosis(f"runner {name}", status, str(error), settings.install_hint)
            continue
        yield Diagnosis(f"runner {name}", "ok", trial.passed + ". It is the default" * (name == default))
        if trial.missing_login:
            yield Diagnosis(f"login {name}", status, trial.missing_login)


def _gate(home: Home, config: Config, sandbox: Sandbox) -> Iterator[Diagnosis]:
    gate = build_gate(home, config, sandbox)
    for problem in (problems := gate.problems()):
        yield Diagnosis("policy", "problem", problem, "Until then, what it covers is denied.")
    if not problems:
        detail = str(home.policy) if home.policy.exists() else "none, so every action asks a person"
        yield Diagnosis("policy", "ok", detail)
    if config.actions and not (sandbox.available or config.allow_unsandboxed):
        detail = "every configured action is denied, since agents here could read the actuators' credentials"
        yield Diagnosis("gate", "warning", detail, "Set `allow_unsandboxed = true` to accept that.")
    for lack in lacks(config):
        yield Diagnosis("gate", "warning", lack, "Give it to the hub, or the action will fail.")
    hermes_home = Path(Toolchain.of_this_process().hermes_home or "~/.hermes").expanduser()
    for profile in filter(has_outdated_gate, Profile.all_in(hermes_home)):
        detail = f"the gate in {profile.folder} is from another version of Keryx, and may let commands through"
        yield Diagnosis("gate", "problem", detail, "Run `keryx connect hermes` again.")
    for exposure in exposures(config, hermes_home):
        cure = "An agent that holds a credential needs no approval to use it. Keep it in the hub alone."
        yield Diagnosis("gate", "warning", exposure, cure)
    if ignored := ignored_variables():
        cure = "docs/migrating/hermes-gpt.md says what replaces each."
        yield Diagnosis("hermes-gpt", "warning", f"no effect: {', '.join(ignored)}", cure)
    if config.notify.urls and importlib.util.find_spec("apprise") is None:
        cure = "Install Keryx with its `notify` extra."
        yield Diagnosis("notify", "problem", "Apprise is not installed", cure)


def _guards(home: Home) -> Iterator[Diagnosis]:
    for agent, file, problem in installed_guards():
        cure = f"Run `keryx connect {agent} --guard` again."
        yield (
            Diagnosis(f"guard {agent}", "warning", problem, cure)
            if problem
            else Diagnosis(f"guard {agent}", "ok", str(file))
        )
    latest = {each.workspace: each for each in Sessions(home).saved_since(time.time() - 86_400)}
    for session in (each for each in latest.values() if each.failing):
        yield Diagnosis(
            f"guard {session.agent}", "warning", f"its last session in {session.workspace}", session.failing
        )


def _plugins(home: Home) -> Iterator[Diagnosis]:
    from keryx.extras.plugins.manage import Plugins

    with contextlib.suppress(KeryxError):  # the config and the database have lines of their own
        for each in Plugins(home, partial(read_config, home)).standings() if home.plugin_names() else ():
            name, failures = f"plugin {each.name}", f"failed deliveries: {each.failed_deliveries}"
            if each.problem or each.failed_deliveries:
                cure = f"Fix it, then `keryx plugin {'enable' if each.problem else 'failures --retry'} {each.name}`."
                yield Diagnosis(name, "warning", each.problem or failures, cure)
            elif each.enabled:
                yield Diagnosis(name, "ok", ", ".join(each.offers))


def _database(home: Home, config: Config) -> Diagnosis:
    if config.database_url is None:
        return Diagnosis("database", "ok", str(home.database))

    try:
        postgres = open_store(home).postgres
        assert postgres is not None
        if not postgres.lets_in_without_a_password():
            return Diagnosis("database", "ok", postgres.name)
    except KeryxError as error:
        return Diagnosis("database", "problem", str(error))
    detail = f"{postgres.name} asks for no password. A check that has the network could forge a verdict"
    cure = "Give its user a password, put that in `database_url`, and require scram-sha-256 in pg_hba.conf."
    return Diagnosis("database", "problem", detail, cure)


def _restore(home: Home, config: Config) -> Iterator[Diagnosis]:
    if not (config.database_url or home.database.exists()):
        return

    with contextlib.suppress(KeryxError), open_store(home).read() as reader:  # a hub says why it cannot open it
        if taken_at := untrusted_restore_date(reader):
            detail = f"from a backup of {taken_at}, so no earlier credential works and every action asks a person"
            cure = "Revoke what should be gone (`keryx token list`, `keryx user list`), then run `keryx trust-restore`."
            yield Diagnosis("restore", "warning", detail, cure)


def _sandbox(sandbox: Sandbox) -> Diagnosis:
    if sandbox.problem:
        cure = (
            None
            if "AppArmor" in sandbox.problem
            else "Install bubblewrap (`apt install bubblewrap`), allow user namespaces, and leave `sandbox` on."
            if sys.platform == "linux"
            else "For isolation, run the hub on Linux."
        )
        detail = f"none, since {sandbox.problem}. Agents and checks can reach all that your user can."
        return Diagnosis("sandbox", "warning", detail, cure)
    if sandbox.network_problem:
        return Diagnosis("sandbox", "problem", sandbox.network_problem)
    if not sandbox.has_overlays:
        detail = "bubblewrap, without overlays: `.venv` and `node_modules` are copied for every run"
        return Diagnosis("sandbox", "warning", detail, "bubblewrap 0.11 or later is faster.")
    return Diagnosis("sandbox", "ok", "bubblewrap")
