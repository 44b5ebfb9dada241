"""Running git, by default so that no user's or workspace's settings take part."""

import os
import subprocess
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import IO

from keryx.core.errors import KeryxError, Unavailable
from keryx.core.principals import GIT_VARIABLE

_SETTINGS = {
    "GIT_CONFIG_NOSYSTEM": "1",
    "GIT_CONFIG_GLOBAL": os.devnull,
    "GIT_ATTR_NOSYSTEM": "1",
    "GIT_ALLOW_PROTOCOL": "none",  # a partial clone would otherwise fetch, with the workspace's own helpers
    "GIT_NO_REPLACE_OBJECTS": "1",
    "GIT_LITERAL_PATHSPECS": "1",
    "GIT_OPTIONAL_LOCKS": "0",
    "LC_ALL": "C",
}
_TIMEOUT_SECONDS = 900


class GitError(KeryxError):
    """git ended with an error."""


def run_git(
    *arguments: str,
    cwd: Path,
    env: Mapping[str, str | None] | None = None,
    stdin: bytes | IO[bytes] = b"",
    stdout: IO[bytes] | int = subprocess.PIPE,
    timeout: float = _TIMEOUT_SECONDS,
    also_fine: int = 0,
    base_env: Mapping[str, str] = _SETTINGS,
) -> bytes:
    """Run git. A variable that is None in `env` is left unset."""
    variables = {"PATH": os.environ.get("PATH"), **base_env, **(env or {})}
    variables["PATH"] = path_without_work(variables["PATH"])
    try:
        done = subprocess.run(
            ["git", *arguments],
            cwd=cwd,
            env={name: value for name, value in variables.items() if value is not None},
            input=stdin if isinstance(stdin, bytes) else None,
            stdin=None if isinstance(stdin, bytes) else stdin,
            stdout=stdout,
            stderr=subprocess.PIPE,
            timeout=timeout,
        )
    except FileNotFoundError as error:
        missing = "git is not on PATH; install it" if error.filename == "git" else f"{cwd} does not exist"
        raise Unavailable(missing) from None
    except subprocess.TimeoutExpired:
        raise GitError(f"git did not answer within {timeout:g} s in {cwd}") from None
    if done.returncode not in (0, also_fine):
        raise GitError("git: " + " ".join(done.stderr.decode(errors="replace").split())[:400])
    return done.stdout or b""


def path_without_work(path: str | None, checkout: Path | None = None) -> str:
    """Return a PATH on which an agent can have put no program: without relative folders, and those in `checkout`."""
    folders = [each for each in map(Path, (path or os.defpath).split(os.pathsep)) if each.is_absolute()]
    kept = [each for each in folders if checkout is None or not each.resolve().is_relative_to(checkout)]
    return os.pathsep.join(map(str, kept)) or os.defpath


def ask_repository(
    folder: Path, *arguments: str, stdin: bytes = b"", timeout: float = 120, env: dict[str, str] | None = None
) -> bytes:
    """Run git in a workspace's own repository. Use it only for reads that apply no filter and run no hook."""
    inert = ("-c", "core.fsmonitor=false", "-c", f"core.hooksPath={os.devnull}", "-c", "safe.directory=*")
    return run_git(*inert, *arguments, cwd=folder, env=env, stdin=stdin, timeout=timeout)


def users_setting(folder: Path, key: str, *options: str) -> tuple[bool, str] | None:
    """Read a path from the user's git settings in `folder`. Returns whether the repository sets it, and the path."""
    own = {name: value for name, value in os.environ.items() if name.startswith(("GIT_CONFIG_", "XDG_CONFIG_HOME"))}
    env = {"HOME": str(Path.home()), "GIT_CONFIG_NOSYSTEM": None, "GIT_CONFIG_GLOBAL": None, **own}
    asked = ("-c", "safe.directory=*", "config", *options, "-z", "--show-scope", "--path", "--get", key)
    try:
        scope, value = split_paths(run_git(*asked, cwd=folder, env=env, timeout=30))
    except GitError:  # it is not set, or the folder's .git is damaged
        return None
    return scope in ("local", "worktree"), value


def users_environment(variables: Mapping[str, str] | None) -> dict[str, str]:
    """Return the environment in which git acts as the user: this process's, with their shell's `variables` if given."""
    own = {name: value for name, value in os.environ.items() if GIT_VARIABLE.fullmatch(name)}
    rest = {name: value for name, value in os.environ.items() if name not in own and not name.startswith("GIT_")}
    theirs = {name: value for name, value in (variables or own).items() if GIT_VARIABLE.fullmatch(name)}
    return rest | theirs | {"GIT_TERMINAL_PROMPT": "0", "GIT_LITERAL_PATHSPECS": "1", "GIT_NO_REPLACE_OBJECTS": "1"}


def remote_urls(folder: Path, env: Mapping[str, str]) -> list[str]:
    """List where the repository's remotes are. A folder that is in no repository has none."""
    try:
        lines = (
            run_git("remote", "--verbose", cwd=folder, base_env=env, timeout=30).decode(errors="replace").splitlines()
        )
    except GitError:
        return []
    return list(dict.fromkeys(line.partition("\t")[2].partition(" ")[0] for line in lines))


def split_paths(output: bytes) -> list[str]:
    return os.fsdecode(output).split("\0")[:-1]


def join_paths(paths: Iterable[str]) -> bytes:
    return os.fsencode("".join(f"{path}\0" for path in paths))
