"""The description of a child process to start: its command, mounts and network."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from keryx.sandbox.services import Service


@dataclass(frozen=True)
class Mount:
    source: Path
    target: Path
    mode: Literal["read", "write", "overlay", "link"] = "read"
    """A link is a symbolic one at `target`, which leads to `source` as the sandbox sees that."""
    layer: Path | None = None
    """For an overlay: the folder that takes the writes, so that `source` is never changed."""
    beneath: Path | None = None
    """For an overlay: a folder whose files show wherever `source` has none."""

    @classmethod
    def read(cls, path: Path) -> "Mount":
        return cls(path, path)


@dataclass(frozen=True)
class OwnNetwork:
    """A network that reaches the internet, the user's proxies and indexes, and what the config lists.

    A child that is not isolated has the host's network all the same, as all have under `mode = "host"`.
    """

    urls: Sequence[str] = ()
    """More destinations that the child may reach. One that does not parse is left out."""
    user_env: Mapping[str, str] = field(default_factory=dict)
    """Variables that may name more proxies and indexes than the hub's own do. Never those that a task can set."""


@dataclass(frozen=True)
class Launch:
    argv: Sequence[str]
    cwd: Path
    """The working folder, as the child sees it."""
    path: str
    """The child's PATH. The toolchains on it are mounted."""
    scratch: Path
    """A folder of ours, for the child's $HOME and /tmp."""
    isolated: bool
    network: bool | OwnNetwork = False
    """True is the host's, and False is none."""
    env: Mapping[str, str] = field(default_factory=dict)
    mounts: Sequence[Mount] = ()
    """That of a working copy comes first."""
    keep_fds: Sequence[int] = ()
    services: Sequence[Service] = ()
    needs_services: bool = False
    """It fails if a service does not start, and they get its variables. An agent goes on, and keeps its keys."""
    is_watched: bool = False
    """Note what it tries to reach, if it has no network."""
