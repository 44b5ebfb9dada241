"""The Hermes install as one caller may see it: its profiles, the paths within reach, and Hermes's own commands.

The secrets of the user and of Hermes are always denied.
"""

import contextlib
import os
import stat
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field

from keryx.core.errors import Forbidden, InvalidInput, KeryxError, NotFound, TooLarge
from keryx.core.files import read_untrusted
from keryx.core.home import SCRATCH_PREFIX, Home
from keryx.core.principals import Level, Principal, Toolchain, reaches
from keryx.core.redaction import Redactor, folded, is_secret_name
from keryx.extras.settings import OperatorConfig
from keryx.runners.hermes.profile import Installation, Profile
from keryx.runners.instructions import ProfileName
from keryx.sandbox.launch import Launch, Mount
from keryx.sandbox.process import Tail
from keryx.sandbox.sandbox import Sandbox
from keryx.snapshots.store import SnapshotStore

_OF_THE_SYSTEM = ("/proc", "/sys", "/dev", "/etc/shadow", "/etc/gshadow", "/etc/ssh", "/etc/ssl/private")
_IN_A_PROFILE = (
    "config.yaml*", "state.db*", "sessions", "state-snapshots", "backups", "logs", "pairing", "platforms", "whatsapp",
    "*.json", "plugins/keryx/settings.json",
)  # fmt: skip
"""These hold keys, or the messages that only the session tools give out."""
_GENERATED = {"node_modules", ".venv", "venv", "__pycache__"}
Use = Literal["read", "write", "anywhere"]
_Parts = tuple[str, ...]
ProfileArgument = Annotated[ProfileName, Field(description="A Hermes profile.")]
_KEPT_BYTES = 15_000
_FOR_SERVICES = ("XDG_RUNTIME_DIR", "DBUS_SESSION_BUS_ADDRESS")


class PathGuard:
    def __init__(
        self, roots: Sequence[Path], denied: Sequence[Path], profiles: Sequence[Profile], *, reads_anywhere: bool
    ) -> None:
        self.roots, self.reads_anywhere = [_real(root) for root in roots], reads_anywhere
        self._denied, self._profiles = denied, profiles

    def path(self, given: str, use: Use = "read") -> Path:
        """Resolve a path, or raise if it is denied. It need not exist, and a refusal does not tell whether it does."""
        typed = Path(os.path.expanduser(given))  # noqa: PTH111 (Path's raises for an unknown user)
        if not typed.is_absolute():
            if not self.roots:
                raise InvalidInput(f"{given[:200]!r} is not an absolute path, and `[operator] paths` names no folder")
            typed = self.roots[0] / typed
        path = _real(typed)
        anywhere = use == "anywhere" or (use == "read" and self.reads_anywhere)
        if not anywhere and not any(map(path.is_relative_to, self.roots)):
            reach = f"only {', '.join(map(str, self.roots))}" if self.roots else "no folder yet"
            raise Forbidden(f"the file tools reach {reach}; see `[operator] paths` in the hub's config.toml")
        if self.denies(path) or self.denies(Path(os.path.normpath(typed))):
            raise Forbidden(f"{given[:200]} is a secret path, or leads to one; no level reaches it")
        return path

    def folder(self, given: str, use: Use = "read") -> Path:
        if not os.path.isdir(path := self.path(given, use)):  # noqa: PTH112
            raise NotFound(f"{given[:200]} is not a folder")
        return path

    def denies(self, path: Path) -> bool:
        parts = _parts(path)
        is_under_a_place = any(parts[:end] in self._places for end in range(1, len(parts) + 1))
        return is_under_a_place or any(map(_is_denied_name, parts)) or _identity(path) in self._identities

    def walk(self, folder: Path) -> Iterator[tuple[Path, bool]]:
        """Yield the files and the denied folders, each with whether it is denied. No link is followed."""
        for parent, folders, files in os.walk(folder):
            denied = {name for name in (*folders, *files) if self.denies_child(Path(parent, name))}
            yield from ((Path(parent, name), name in denied) for name in sorted({*files, *denied}))
            folders[:] = sorted({*folders} - denied - _GENERATED)

    @cached_property
    def places(self) -> set[Path]:
        """The secrets that are known by where they are, with their links resolved."""
        found = [*self._denied, *map(Path, _OF_THE_SYSTEM[3:])]
        for folder in (Path.home(), Path.home() / ".config", *(each.folder for each in self._profiles)):
            with contextlib.suppress(OSError):
                found += [entry for entry in folder.iterdir() if is_secret_name(entry.name)]
        for folder in (each.folder for each in self._profiles):
            found += [folder / name.rstrip("*") for name in _IN_A_PROFILE]  # also before they exist
            found += [path for name in _IN_A_PROFILE for path in folder.glob(name)]
        return {*map(_real, found)}

    @cached_property
    def _places(self) -> set[_Parts]:
        return {_parts(path) for path in (*self.places, *map(Path, _OF_THE_SYSTEM))}

    @cached_property
    def _identities(self) -> set[tuple[int, int]]:
        """The device and inode of each secret, so that a hard link to one is denied too."""
        inside = (file for place in self.places if is_secret_name(place.name) for file in place.glob("*"))
        return {identity for path in (*self.places, *inside) if (identity := _identity(path))}

    def denies_child(self, path: Path) -> bool:
        return _is_denied_name(path.name) or _parts(path) in self._places or _identity(path) in self._identities


def _real(path: Path) -> Path:
    return Path(os.path.realpath(path))


def _parts(path: Path) -> _Parts:
    return tuple(map(folded, path.parts))


def _is_denied_name(name: str) -> bool:
    """Whether this names a secret or `.git`, which holds credentials, old secrets and hooks."""
    return is_secret_name(name) or folded(name) == ".git"


def _identity(path: Path) -> tuple[int, int] | None:
    with contextlib.suppress(OSError):
        return (status := path.stat()).st_dev, status.st_ino
    return None


class OutcomeUnknown(Exception):
    """A command was interrupted, so its effect is unknown."""


@dataclass(frozen=True)
class CommandResult:
    code: int
    output: str


@dataclass(frozen=True)
class Install:
    who: Principal
    settings: OperatorConfig
    hermes_home: Path
    program: Callable[[], Path]
    """Finds Hermes's program, or raises if it is not installed."""
    home: Home
    sandbox: Sandbox
    snapshots: SnapshotStore
    redactor: Redactor
    workspaces: tuple[Path, ...]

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
        remedy = f"keryx token level {self.who.name} {needed} --project {self.who.project}"
        if not reaches(self.settings.max_level, needed):
            remedy = "`max_level` under [operator] in config.toml, or HERMES_GPT_OPERATOR_LEVEL"
        elif self.who.name == "local-agent":
            remedy = "`local_level` under [operator] in config.toml"
        raise Forbidden(f"{what} takes the level {needed}, and this token has {self.level or 'none'}; see {remedy}")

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
    def guard(self) -> PathGuard:
        paths = self.settings.paths
        roots = self.workspaces if paths is None else paths
        reads_anywhere = self.who.local and paths is None
        others = [each.folder for each in self._all_profiles if not self._may_see(each.name)]
        if others[:1] == [root := Profile.find(self.hermes_home, "default").root]:  # it holds the other profiles
            others[:1] = [entry for entry in root.iterdir() if entry.name != "profiles"]
        return PathGuard(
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
        return self.home.scratch(SCRATCH_PREFIX)

    def run(self, launch: Launch, timeout: float) -> CommandResult:
        process, output = self.sandbox.start(launch, merge_output=True), Tail(_KEPT_BYTES)
        ended = process.communicate(b"", {process.stdout.fileno(): output}, timeout, threading.Event())
        if ended.code is None or ended.code < 0:
            raise OutcomeUnknown(f"{output.text()}\nIt {ended.reason or 'was ended by a signal'}.".lstrip())
        return CommandResult(ended.code, output.text())

    def hermes(self, profile: Profile, *words: str, timeout: float = 180) -> CommandResult:
        """Run Hermes on the host, as the user would. It often exits 0 after a failure, so check what it did."""
        with self.scratch() as scratch:
            argv, env = self.hermes_command(profile, words)
            return self.run(Launch(argv, profile.folder, env["PATH"], scratch, False, True, env), timeout)

    def hermes_command(self, profile: Profile, words: Sequence[str]) -> tuple[list[str], dict[str, str]]:
        env = {name: os.environ[name] for name in _FOR_SERVICES if name in os.environ} | profile.model_variables()
        env |= {"HERMES_HOME": str(profile.root), "PATH": Toolchain.of_this_process().path, "NO_COLOR": "1"}
        return [str(self.program()), "-p", profile.name, *words], env

    def rehearse(self, files: Mapping[str, bytes], *words: str) -> CommandResult:
        """Try a Hermes command in a throwaway home with these files, sandboxed and offline where possible."""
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
            except OutcomeUnknown as error:
                raise KeryxError(f"Hermes did not finish a trial of this: {error}") from None

    @cached_property
    def _all_profiles(self) -> list[Profile]:
        return Profile.all_in(self.hermes_home)

    def _may_see(self, name: str) -> bool:
        return self.settings.profiles is None or name in self.settings.profiles


def content_of(path: Path, limit: int) -> bytes | None:
    """Read a resolved path, or return None if there is no such file. A link on the way is not followed."""
    try:
        status = path.lstat()
    except FileNotFoundError:
        return None
    if not stat.S_ISREG(status.st_mode):
        raise InvalidInput(f"{path} is {'a folder' if stat.S_ISDIR(status.st_mode) else 'not a regular file'}")
    if status.st_size > limit:
        raise TooLarge(f"{path} has {status.st_size:,} bytes, and the limit is {limit:,}")
    if (content := read_untrusted(Path("/"), str(path.relative_to("/")), limit)) is None:
        raise Forbidden(f"{path} cannot be read by the hub's user")
    return content


def text_of(path: Path, limit: int) -> str:
    """Read a UTF-8 file with no normalisation, since it may be written back."""
    if (content := content_of(path, limit)) is None:
        raise NotFound(f"there is no file {path}")
    if b"\0" in content:
        raise InvalidInput(f"{path} is a binary file, or text that is not UTF-8; hermes_export_file hands it over")
    try:
        return content.decode()
    except UnicodeDecodeError as error:
        raise InvalidInput(f"{path}: byte {error.start} is not UTF-8; hermes_export_file hands it over") from None
