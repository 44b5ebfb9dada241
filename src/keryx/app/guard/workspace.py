"""Which folder a session is judged in, and what its keryx.toml files say."""

import posixpath
from pathlib import Path

from keryx.app.guard.records import Session
from keryx.core.files import read_untrusted
from keryx.core.home import Home
from keryx.snapshots.ignore_rules import repository_root
from keryx.snapshots.records import folders_up

PROJECT_FILE = "keryx.toml"
_MAX_BYTES = 4 << 20


def workspace_for(home: Home, folder: Path) -> Path | None:
    """Return the project that a folder belongs to: its repository, or else the nearest folder with a keryx.toml.

    A folder that holds the user's home or Keryx's is no project, even if it is a repository of dotfiles.
    """

    def could_be_one(path: Path) -> bool:
        return not any(each.is_relative_to(path) for each in (home.root, Path.home().resolve()))

    if folder.is_relative_to(home.root) or not folder.is_dir():
        return None
    if (top := repository_root(folder)) is None or not could_be_one(top):
        above = filter(could_be_one, (folder, *folder.parents))
        return next((each for each in above if (each / PROJECT_FILE).is_file()), None)
    if top == folder:
        return top
    from keryx.verify.criteria import repository_to_work_in  # slow to load

    return repository_to_work_in(home, folder) or folder


def checkout_moved_to(session: Session, folder: Path) -> Path | None:
    """Return the other repository or linked worktree that the agent is in now. A submodule is part of its parent."""
    workspace, top = Path(session.workspace), repository_root(folder)
    if top is None or top == repository_root(workspace):
        return None
    is_worktree = b"/worktrees/" in (read_untrusted(top, ".git", _MAX_BYTES) or b"")
    return top if is_worktree or not top.is_relative_to(workspace) else None


def settings_paths(folder: str) -> list[str]:
    return [posixpath.join(each, PROJECT_FILE) for each in folders_up(folder)]


def read_settings(session: Session) -> dict[str, str]:
    """Read each keryx.toml that could apply to the session, even an ignored one."""
    if not (workspace := Path(session.workspace)).is_dir():
        return {}
    contents = {path: read_untrusted(workspace, path, _MAX_BYTES) for path in settings_paths(session.folder)}
    return {path: content.decode("latin-1") for path, content in contents.items() if content is not None}
