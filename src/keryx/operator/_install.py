"""The Hermes install as one caller may see it, and the running of Hermes's own commands."""

import contextlib
import os
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Annotated

from pydantic import Field

from keryx.hermes import Guard, Installation, Profile
from keryx.model.briefing import ProfileName
from keryx.model.errors import Forbidden, InvalidInput, KeryxError
from keryx.model.home import Home
from keryx.model.mount import Mount
from keryx.model.operator import Level, OperatorConfig, reaches
from keryx.model.principal import Principal
from keryx.model.redaction import Redactor
from keryx.model.snapshot import Toolchain
from keryx.sandbox import Launch, Sandbox, Tail
from keryx.snapshots import SnapshotStore

ProfileArgument = Annotated[ProfileName, Field(description="A Hermes profile.")]
_KEPT_BYTES = 15_000
_FOR_SERVICES = ("XDG_RUNTIME_DIR", "DBUS_SESSION_BUS_ADDRESS")


class Unclear(Exception):
    """A command was cut off, so nobody knows what it did."""


@dataclass(frozen=True)
class Ran:
    code: int
    output: str


@dataclass(frozen=True)
class Install:
    who: Principal
    settings: OperatorConfig
    hermes_home: Path
    program: Callable[[], Path]
    """Raises if Hermes is not installed."""
    home: Home
    sandbox: Sandbox
    snapshots: SnapshotStore
    redactor: Redactor
    scratch_prefix: str

    @property
    def level(self) -> Level | None:
        who, most = self.who, self.settings.max_level
        if who.local and who.role == "admin":
            return "owner"
        own = who.level or (self.settings.local_level if who.local else None)
        return most if reaches(own, most) else own

    def require(self, needed: Level, what: str) -> None:
        if reaches(self.level, needed):
            return
        cure = f"keryx token level {self.who.name} {needed} --project {self.who.project}"
        if not reaches(self.settings.max_level, needed):
            cure = "`max_level` under [operator] in config.toml, or HERMES_GPT_OPERATOR_LEVEL"
        elif self.who.name == "local-agent":
            cure = "`local_level` under [operator] in config.toml"
        raise Forbidden(f"{what} takes the level {needed}, and this token has {self.level or 'none'}; see {cure}")

    def profile(self, name: str) -> Profile:
        if not self._may_see(name):
            raise Forbidden(f"the profile `{name}` is not among `[operator] profiles` in the hub's config.toml")
        if not (profile := Profile.find(self.hermes_home, name)).folder.is_dir():
            raise InvalidInput(f"Hermes has no home at {profile.root}; run `hermes setup`, or set HERMES_HOME")
        return profile

    @property
    def profiles(self) -> list[Profile]:
        return [each for each in self._all_profiles if self._may_see(each.name)]

    @cached_property
    def guard(self) -> Guard:
        paths = self.settings.paths
        roots, reads_anywhere = (
            self.sandbox.config.workspaces if paths is None else paths,
            self.who.local and paths is None,
        )
        others = [each.folder for each in self._all_profiles if not self._may_see(each.name)]
        if others[:1] == [root := Profile.find(self.hermes_home, "default").root]:  # it holds the other profiles
            others[:1] = [entry for entry in root.iterdir() if entry.name != "profiles"]
        return Guard(
            roots,
            [self.home.root, *self.settings.denied_paths, *others],
            self._all_profiles,
            reads_anywhere=reads_anywhere,
        )

    def learn_secrets(self) -> None:
        for profile in self._all_profiles:
            with contextlib.suppress(KeryxError, OSError):  # the doctor reports it
                self.redactor.learn(profile.secrets())

    def scratch(self) -> contextlib.AbstractContextManager[Path]:
        return self.home.scratch(self.scratch_prefix)

    def run(self, launch: Launch, timeout: float) -> Ran:
        process, output = self.sandbox.start(launch, merge_output=True), Tail(_KEPT_BYTES)
        ended = process.communicate(b"", {process.stdout.fileno(): output}, timeout, threading.Event())
        if ended.code is None or ended.code < 0:
            raise Unclear(f"{output.text()}\nIt {ended.reason or 'was ended by a signal'}.".lstrip())
        return Ran(ended.code, output.text())

    def hermes(self, profile: Profile, *words: str, timeout: float = 180) -> Ran:
        """On the host, as the user would run it. Hermes often exits 0 after a failure, so look at what it did."""
        with self.scratch() as scratch:
            argv, env = self.hermes_command(profile, words)
            return self.run(Launch(argv, profile.folder, env["PATH"], scratch, False, True, env), timeout)

    def hermes_command(self, profile: Profile, words: Sequence[str]) -> tuple[list[str], dict[str, str]]:
        env = {name: os.environ[name] for name in _FOR_SERVICES if name in os.environ} | profile.model_variables()
        env |= {"HERMES_HOME": str(profile.root), "PATH": Toolchain.of_this_process().path, "NO_COLOR": "1"}
        return [str(self.program()), "-p", profile.name, *words], env

    def rehearse(self, files: Mapping[str, bytes], *words: str) -> Ran:
        """In a throwaway home with these files, and in the sandbox without network where there is one."""
        with self.scratch() as scratch:
            (home := scratch / "hermes").mkdir()
            for name, content in files.items():
                (home / name).parent.mkdir(parents=True, exist_ok=True)
                (home / name).write_bytes(content)
            program, isolated = self.program(), self.sandbox.available
            seen_at = Path("/run/keryx/hermes") if isolated else home
            installation = Installation.of(program, Profile.find(self.hermes_home, "default").root)
            installation.link_into(home)
            mounts = [Mount(home, seen_at, "write"), *installation.mounts(scratch)]
            path = Toolchain.of_this_process().path
            env = {"HERMES_HOME": str(seen_at), "NO_COLOR": "1", **installation.env}
            try:
                return self.run(
                    Launch([str(program), *words], seen_at, path, scratch, isolated, False, env, mounts), 120
                )
            except Unclear as cut:
                raise KeryxError(f"Hermes did not finish a trial of this: {cut}") from None

    @cached_property
    def _all_profiles(self) -> list[Profile]:
        return Profile.all_in(self.hermes_home)

    def _may_see(self, name: str) -> bool:
        return self.settings.profiles is None or name in self.settings.profiles
