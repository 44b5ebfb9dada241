"""The state of a workspace at one moment."""

import posixpath
from pathlib import Path, PurePosixPath
from typing import Literal, NamedTuple

from pydantic import Field

from keryx.core.records import Record, Sha256
from keryx.sandbox.services import Service

ChangeKind = Literal["added", "modified", "deleted"]
Isolation = Literal["bubblewrap", "none", "remote"]
SUBMODULE = "160000"


class Entry(NamedTuple):
    """A file in a snapshot, as git names it."""

    mode: str
    oid: str

    @property
    def is_link(self) -> bool:
        return self.mode == "120000"


class Change(NamedTuple):
    path: str
    old: Entry | None
    new: Entry | None

    @property
    def kind(self) -> ChangeKind:
        return "added" if self.old is None else "deleted" if self.new is None else "modified"


class History(Record):
    """The git history that copies of a base show, or why they show none."""

    commit: str | None = Field(default=None, pattern=r"^[0-9a-f]{40}$")
    """The workspace's HEAD."""
    branch: str | None = None
    """The branch that was checked out."""
    repository: Sha256 | None = None
    view: Sha256 | None = None
    """With `repository`, it names the packs and tags in the home that took the base."""
    left_out: str = ""
    """The reason, as a clause. It names no hidden file."""


class Base(Record):
    """The snapshot that work starts from."""

    workspace: str | None
    tree: str
    ignore_rules: str
    """The id of a blob with the base's ignore rules. They hold for every result too."""
    environment: tuple[str, ...] = ()
    """The ignored paths that copies borrow from the workspace, such as `.venv`."""
    withheld: tuple[str, ...] = ()
    """The ignored paths that no copy has, such as `.env`. Some may lie within a borrowed folder."""
    shared: tuple[str, ...] = ()
    """The borrowed paths that would be withheld if `share` did not name them."""
    history: History | None = None
    """None if the workspace has no commit, or the base is from a release without history."""
    folder: str = ""
    """Where in the workspace the task was started, if not at its top. Agents start there."""
    lent_from: dict[str, str] = {}
    """Where each borrowed path really is that lies outside the workspace, such as Poetry's environment."""
    main_checkout: str | None = None
    """Set if the workspace is a linked worktree. An install may point there in place of the workspace."""
    caches: tuple[str, ...] = ()
    """The names of the package managers' caches that copies borrow."""
    services: tuple[Service, ...] = ()

    def source_of(self, lent: str) -> Path:
        return Path(self.lent_from.get(lent) or Path(self.workspace or "/", lent))

    @property
    def borrows(self) -> bool:
        return bool(self.environment or self.caches)

    def in_folder(self, path: str) -> str:
        """Turn a path from where the task was started into one from the workspace's top."""
        return posixpath.join(self.folder, path)

    @property
    def folders_up(self) -> list[str]:
        return folders_up(self.folder)


def folders_up(folder: str) -> list[str]:
    """List a folder of the workspace and each one above it. The top is the empty string."""
    parts = PurePosixPath(folder).parts
    return ["/".join(parts[:end]) for end in range(len(parts), -1, -1)]


class Version(Record):
    """A tree, with a commit that records its parents."""

    commit: str
    tree: str


class Clash(Record):
    """A path that two versions changed in ways that do not merge, with each one's blob if it has the path."""

    path: str
    ours: str | None
    theirs: str | None
    base: str | None = None
    of_modes: bool = False
    """True if both added the file, and only one made it executable."""


class Merge(Record):
    """Two versions, merged. A file with a clash holds both sides between git's markers."""

    version: Version
    clashes: tuple[Clash, ...] = ()

    @property
    def tree(self) -> str:
        return self.version.tree
