"""Guarding the git repositories of a folder in which an agent works in place. No diff shows a `.git`."""

import json
import os
import re
import secrets
from pathlib import Path

from keryx.core.files import read_untrusted
from keryx.snapshots.git import GitError, run_git, split_paths
from keryx.snapshots.records import Base

_PLAIN_SETTING = re.compile(
    r"core\.(repositoryformatversion|filemode|bare|logallrefupdates|ignorecase|symlinks)|user\.(name|email)"
    r"|remote\..*\.(url|fetch)|branch\..*\.(remote|merge)"
)
_LEAD_ELSEWHERE = ("commondir", "config.worktree", "modules", "rebase-merge", "objects/info/alternates")
_CREDENTIALS = re.compile(
    rb"(?im)(?<=://)[^/\s@]*:[^/\s@]*@|(?<=https://)[^/\s@]{20,}@|^\s*(extraheader|password)\b.*$"
)
_MAX_CONFIG_BYTES = 1 << 20


def repositories_in(base: Base) -> tuple[str, ...]:
    """List each `.git` in the workspace, outside what is ignored."""
    found, ignored = [], {*base.environment, *base.withheld}
    for parent, folders, files in os.walk(base.workspace) if base.workspace else ():
        here = Path(parent).relative_to(base.workspace or "")
        if ".git" in (*folders, *files):
            found.append(str(here / ".git"))
        folders[:] = sorted(name for name in folders if name != ".git" and str(here / name) not in ignored)
    return tuple(found)


def settings_without_credentials(workspace: Path, repository: str) -> dict[str, bytes]:
    """Return the config files of a repository and its submodules that hold a credential, each with it removed."""
    files = [workspace / repository / "config", *(workspace / repository).glob("modules/*/config")]
    paths = [str(file.relative_to(workspace)) for file in files]
    contents = {path: read_untrusted(workspace, path, _MAX_CONFIG_BYTES) or b"" for path in paths}
    return {path: _CREDENTIALS.sub(b"", each) for path, each in contents.items() if _CREDENTIALS.search(each)}


def note_repositories(base: Base, repositories: tuple[str, ...], root: Path) -> None:
    """Record in a copy's `root` which repositories existed before its agent, by inode, which survives a move."""
    inodes = [Path(base.workspace or "/", each).lstat().st_ino for each in repositories]
    (root / "repositories.json").write_text(json.dumps(inodes))


def disable_new_repositories(base: Base, root: Path) -> None:
    """Rename each `.git` that the agent made and that has hooks or the like. The diff then shows its files."""
    if not (noted := root / "repositories.json").exists():
        return
    before = json.loads(noted.read_text())
    for path in (Path(base.workspace or "/", each) for each in repositories_in(base)):
        if path.lstat().st_ino not in before and not _is_plain(path):
            path.rename(path.with_name(f"git-disabled-{secrets.token_hex(2)}"))


def _is_plain(git_dir: Path) -> bool:
    """Whether a git directory is as `git init` or `git clone` leaves it.

    Through a link or an alternate, the next task would be shown the history of a repository outside the workspace.
    """
    hooks, config = git_dir / "hooks", git_dir / "config"
    if git_dir.is_symlink() or not config.is_file():
        return False
    inside = (Path(parent, name) for parent, folders, files in os.walk(git_dir) for name in folders + files)
    if any(map(Path.is_symlink, inside)):
        return False
    if any(os.path.lexists(git_dir / name) for name in _LEAD_ELSEWHERE):
        return False
    try:
        has_hooks = hooks.exists() and any(each.suffix != ".sample" for each in hooks.iterdir())
        keys = split_paths(run_git("config", "--file", str(config), "--name-only", "-z", "--list", cwd=Path("/")))
    except (GitError, OSError):
        return False
    return not has_hooks and all(map(_PLAIN_SETTING.fullmatch, keys))
