"""Where things are in $KERYX_HOME, and what happens when its disk is full."""

import contextlib
import errno
import fcntl
import hashlib
import os
import re
import socket
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from keryx.core.errors import DiskFull, InvalidInput, KeryxError
from keryx.core.files import is_abandoned, is_locked, remove_tree, write_atomically

SCRATCH_PREFIX = "hub-"
"""Begins the names of the hub's own scratch folders."""
_TEMPORARY = ".tmp"
RESERVE_BYTES = 8 << 20
"""Twice what SQLite's log holds before it is reused."""
_PROBE_BYTES = 256 << 10
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT)
_GIT_SAYS = re.compile("No space left on device|Disk quota exceeded|Out of diskspace")
CURE = "Make room: `keryx prune` works on a full disk"


@dataclass(frozen=True)
class Home:
    root: Path

    @staticmethod
    def root_from_environment() -> Path:
        return Path(os.environ.get("KERYX_HOME") or "~/.keryx").expanduser().resolve()

    @classmethod
    def from_environment(cls) -> "Home":
        root = cls.root_from_environment()
        try:
            root.mkdir(mode=0o700, parents=True, exist_ok=True)
        except OSError as error:
            raise InvalidInput(f"cannot use {root} as KERYX_HOME: {error.strerror}") from None
        return cls(root)

    @property
    def config_file(self) -> Path:
        return self.root / "config.toml"

    def plugin_names(self) -> list[str]:
        folder = self.root / "plugins"
        return sorted(file.parent.name for file in folder.glob("*/plugin.json")) if folder.exists() else []

    def plugin_file(self, name: str) -> Path:
        return self.root / "plugins" / name / "plugin.json"

    def check_workspace(self, folder: Path) -> None:
        if not os.path.isdir(folder):  # noqa: PTH112 (Path.is_dir raises on an overlong name)
            raise InvalidInput(f"the workspace {str(folder)[:300]} is not a folder")
        if self.root.is_relative_to(folder) or folder.is_relative_to(self.root):
            raise InvalidInput(f"the workspace {folder} overlaps Keryx's own home {self.root}; choose a project folder")

    def folder(self, name: str) -> Path:
        """Return a folder that only this user can enter, making it on first use."""
        path = self.root / name
        path.mkdir(mode=0o700, exist_ok=True)
        return path

    @contextlib.contextmanager
    def scratch(self, owner: str) -> Iterator[Path]:
        """Make a temporary folder.

        It is locked while in use, so that one which a killed process left can be removed.
        """
        self.clear_abandoned_scratch()
        folder = Path(tempfile.mkdtemp(dir=self.folder("scratch"), prefix=owner, suffix=_TEMPORARY))
        lock = os.open(folder, os.O_RDONLY)
        try:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield folder
        finally:
            remove_tree(folder)
            os.close(lock)

    def abandoned_scratch(self) -> list[Path]:
        return [folder for folder in self.folder("scratch").glob(f"*{_TEMPORARY}") if is_abandoned(folder)]

    def clear_abandoned_scratch(self) -> None:
        for folder in self.abandoned_scratch():
            with contextlib.suppress(OSError):  # another process is removing it, or it holds a folder of root's
                remove_tree(folder)

    @contextlib.contextmanager
    def files_in_use(self) -> Iterator[None]:
        """Keep `keryx prune` waiting, around work that relies on snapshots before a row names them."""
        with self.files_lock.open("a") as lock:
            fcntl.flock(lock, fcntl.LOCK_SH)
            yield

    def hub_id(self) -> str:
        """Return this hub's id among those on one database.

        A home that was copied to another path or machine gets another.
        """
        if not (file := self.root / "hub.id").exists():
            write_atomically(file, os.urandom(16).hex().encode())
        return hashlib.sha256(f"{file.read_text()} {socket.gethostname()} {self.root}".encode()).hexdigest()[:16]

    def hub_pid(self) -> int | None:
        """Return the process that holds the hub's lock, if one does."""
        text = self.hub_lock.read_text() if is_locked(self.hub_lock) else ""
        return int(text) if text.isdigit() else None

    @property
    def policy(self) -> Path:
        return self.root / "policy.cedar"

    @property
    def passphrase(self) -> Path:
        """The file with the hash of the passphrase that guards the local user's decisions."""
        return self.root / "passphrase"

    @property
    def database(self) -> Path:
        return self.root / "keryx.db"

    @property
    def hub_lock(self) -> Path:
        """The lock that is held for as long as a hub runs."""
        return self.root / "hub.lock"

    @property
    def children_lock(self) -> Path:
        """The lock that is held for as long as any process that a hub started is alive."""
        return self.root / "children.lock"

    @property
    def files_lock(self) -> Path:
        return self.root / "files.lock"

    @property
    def reserve(self) -> Path:
        """The file that takes up room which `keryx prune` can free on a full disk."""
        return self.root / "reserve"

    @property
    def hub_address(self) -> Path:
        return self.root / "hub.json"

    @property
    def hub_log(self) -> Path:
        return self.root / "hub.log"


def require_room(home: Home) -> None:
    """Raise if the home's disk is full. It tries a write, since a disk's reported free space ignores quotas."""
    try:
        with tempfile.TemporaryFile(dir=home.root) as probe:
            probe.write(os.urandom(_PROBE_BYTES))
    except OSError as error:
        if error.errno in _NO_ROOM:
            raise DiskFull(f"the disk that holds {home.root} is full. {CURE}") from None


@contextlib.contextmanager
def naming_a_full_disk(home: Home) -> Iterator[None]:
    """Turn a failure that would read as an internal error into `DiskFull`, if that is its cause."""
    try:
        yield
    except (OSError, KeryxError) as error:
        if isinstance(error, KeryxError) and error.code != KeryxError.code:
            raise
        require_room(home)  # git often reports only which write failed
        if getattr(error, "errno", None) in _NO_ROOM or _GIT_SAYS.search(str(error)):
            raise DiskFull(f"a disk is full ({error}). {CURE}") from None
        raise


def keep_reserve(home: Home) -> None:
    """Fill the reserve, as far as there is room. Its bytes are random, since some file systems compress."""
    with contextlib.suppress(OSError), home.reserve.open("ab", buffering=0) as file:
        while file.tell() < RESERVE_BYTES:
            file.write(os.urandom(1 << 20))


def path_in(variable: str, default: str | Path) -> Path:
    """Return the path that an environment variable names, such as another program's home."""
    return Path(os.environ.get(variable) or default).expanduser().absolute()
