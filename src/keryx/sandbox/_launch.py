"""What a child process is given."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from keryx.model.mount import Mount


@dataclass(frozen=True)
class Launch:
    argv: Sequence[str]
    cwd: Path
    """As the child sees it."""
    path: str
    """The child's PATH. The toolchains on it are mounted."""
    scratch: Path
    """A folder of ours, for the child's $HOME and /tmp."""
    isolated: bool
    network: bool = False
    env: Mapping[str, str] = field(default_factory=dict)
    mounts: Sequence[Mount] = ()
    keep_fds: Sequence[int] = ()
