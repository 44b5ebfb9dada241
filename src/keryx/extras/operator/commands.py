"""The tools that run a workspace's tests in a copy, run the owner's commands on the host, and read git."""

import contextlib
import itertools
import os
import re
import shlex
from pathlib import Path
from typing import Annotated

from pydantic import Field

from keryx.actions.records import Outcome
from keryx.core.errors import Forbidden, InvalidInput
from keryx.core.principals import Toolchain
from keryx.core.records import Line, Record, printable, shorten
from keryx.extras.operator.change import PlannedChange, RecordUndoStep
from keryx.extras.operator.files import PathArgument
from keryx.extras.tools.context import tool
from keryx.extras.tools.install import CommandResult, Install, OutcomeUnknown
from keryx.sandbox.launch import Launch
from keryx.snapshots.capture import capture_base
from keryx.snapshots.git import GitError, ask_repository, split_paths
from keryx.snapshots.ignore_rules import repository_root
from keryx.snapshots.working_copy import CopyMode, WorkingCopy

_TESTS = (
    "pytest", "python -m pytest", "python3 -m pytest", "npm test", "npm run test", "npm run lint", "ruff check", "mypy",
    "git status", "git diff",
)  # fmt: skip
_FILES_LOOKED_AT = 20_000
Seconds = Annotated[int, Field(ge=1, le=7_200, description="Seconds.")]
_MAX_FILES, _MAX_CHARACTERS = 1_000, 100_000
_INERT_DIFF = ("diff", "--no-ext-diff", "--no-textconv", "--no-renames", "--no-color", "--ignore-submodules=all")


@tool("operator", "workspace", changes=True)
def hermes_workspace_run_test(
    install: Install, command: Line, workdir: PathArgument | None = None, timeout: Seconds = 120
) -> PlannedChange:
    """Run pytest, python -m pytest, npm test, npm run test or lint, ruff check, mypy, or git status or diff, with no
    shell. It runs in a copy of the folder that has no secret file, in the sandbox, without network."""
    folder, sandbox = install.guard.folder(workdir or ".", "write"), install.sandbox
    install.home.check_workspace(folder)
    if not (sandbox.available or install.who.local or sandbox.config.allow_unsandboxed):
        raise Forbidden(f"there is no sandbox ({sandbox.problem}); a token needs `allow_unsandboxed = true`")
    try:
        argv = shlex.split(command)
    except ValueError as error:
        raise InvalidInput(f"`command`: {error}") from None
    if not any(argv[: len(each.split())] == each.split() for each in _TESTS) or {"&&", "||", "|", ";", ">"} & {*argv}:
        raise InvalidInput(f"`command` must be one command that begins with one of: {', '.join(_TESTS)}")

    def act(_: RecordUndoStep) -> Outcome:
        store, path = install.snapshots, Toolchain.of_this_process().path
        base = capture_base(store, folder)
        tree = store.edit(
            base.tree, {name: None for name in store.entries(base.tree) if install.guard.denies(folder / name)}
        )
        base = base.changed(
            environment=tuple(each for each in base.environment if not install.guard.denies(folder / each))
        )
        with install.scratch() as scratch:
            placement = CopyMode(sandbox.available, bool(base.environment) and sandbox.has_overlays)
            (copy := WorkingCopy(store, scratch, base, placement)).fill(tree)
            words, env = ["/usr/bin/env", *argv], copy.variables(path)
            launch = Launch(
                words, copy.seen_at, copy.search_path(path), scratch, placement.isolated, False, env, copy.mounts()
            )
            try:
                return _outcome(install.run(launch, timeout))
            except OutcomeUnknown as unknown:  # it changed only a copy
                return Outcome(status="failed", output=str(unknown))

    return PlannedChange(
        f"Run tests in a copy of {folder}, for up to {timeout} s",
        act=act,
        command=command,
        path=folder,
        is_repeatable=True,
    )


@tool("operator", "owner", changes=True)
def hermes_owner_run_command(
    install: Install, command: Line, timeout: Seconds = 120, workdir: PathArgument | None = None
) -> PlannedChange:
    """Run a shell command on the hub's machine, unless it names a secret path. It cannot be undone."""
    folder = install.guard.folder(workdir or "~", "anywhere")
    for word in re.split(r"[\s=<>|;&()`]+", re.sub(r"""['"\\]""", "", re.sub(r"\$\{?HOME\b\}?", "~", command))):
        path = Path(os.path.normpath(folder / os.path.expanduser(word)))  # noqa: PTH111
        is_a_path = "/" in word or "." in word or os.path.lexists(path)
        if is_a_path and path.parts[1:2] != ("dev",):
            install.guard.path(str(path), "anywhere")

    def act(_: RecordUndoStep) -> Outcome:
        nearby = itertools.islice(install.guard.walk(folder), _FILES_LOOKED_AT)
        secrets = {path.resolve() for path, is_denied in nearby if is_denied and path.name != ".git"}
        hidden = {
            each for each in secrets | install.guard.places if each.parts[1:2] not in [("dev",), ("proc",), ("sys",)]
        }
        with install.scratch() as scratch:
            argv = [*install.sandbox.hiding(hidden), "/bin/sh", "-c", command]
            launch = Launch(argv, folder, Toolchain.of_this_process().path, scratch, False, True, {"TMPDIR": "/tmp"})
            return _outcome(install.run(launch, timeout))

    return PlannedChange(
        f"Run a command on the host, for up to {timeout} s", act=act, command=command, path=folder, is_repeatable=True
    )


@tool("operator", "owner", changes=True)
def hermes_run_command(
    install: Install, command: Line, timeout: Seconds = 30, workdir: PathArgument | None = None
) -> PlannedChange:
    """Run a shell command on the hub's machine. An alias of hermes_owner_run_command."""
    change: PlannedChange = hermes_owner_run_command.function(install, command, timeout, workdir)
    return change


def _outcome(ran: CommandResult) -> Outcome:
    return Outcome(status="failed" if ran.code else "succeeded", output=ran.output, code=ran.code)


class GitAnswer(Record):
    output: str
    files: int
    """The number of changed files. Only the first 1,000 are shown."""
    secret_files: int
    """The number of changed secret files, which are left out."""


@tool("operator")
def hermes_git_status(install: Install, workdir: PathArgument) -> GitAnswer:
    """Show `git status --short --branch` of a folder. Submodules are not looked into."""
    folder = install.guard.folder(workdir)
    top = _top(folder)
    words = ("status", "--porcelain", "-z", "--branch", "--no-renames", "--ignore-submodules=all", "--", ".")
    branch, *entries = split_paths(_git(folder, top, *words))
    shown = [entry for entry in entries if not install.guard.denies(top / entry[3:])]
    output = printable("\n".join([branch, *shown[:_MAX_FILES]]))
    return GitAnswer(output=output, files=len(shown), secret_files=len(entries) - len(shown))


@tool("operator")
def hermes_git_diff(
    install: Install, workdir: PathArgument, pathspec: Line | None = None, stat: bool = False
) -> GitAnswer:
    """Show `git diff` of a folder: the changes that are not staged. `pathspec` is one file or folder in it."""
    folder = install.guard.folder(workdir)
    top = _top(folder)
    changed = split_paths(_git(folder, top, *_INERT_DIFF, "--relative", "--name-only", "-z", "--", pathspec or "."))
    shown = [name for name in changed if not install.guard.denies(folder / name)]
    diff = (
        _git(folder, top, *_INERT_DIFF, "--relative", *["--stat"] * stat, "--", *shown[:_MAX_FILES]) if shown else b""
    )
    output = shorten("\n".join(install.redactor.lines(diff.decode(errors="replace"))), _MAX_CHARACTERS)
    return GitAnswer(output=output, files=len(shown), secret_files=len(changed) - len(shown))


def _top(folder: Path) -> Path:
    """Find the repository's root without git, since its config could name any folder as the work tree."""
    if (top := repository_root(folder)) is None:
        raise InvalidInput(f"{folder} is not in a git repository")
    return top


def _git(folder: Path, top: Path, *words: str) -> bytes:
    """Run git with the repository's filters disabled, since `status` and `diff` would run them."""
    place, keys = (f"--git-dir={top / '.git'}", f"--work-tree={top}"), []
    with contextlib.suppress(GitError):  # it has none
        keys = split_paths(ask_repository(folder, *place, "config", "-z", "--name-only", "--get-regexp", r"^filter\."))
    env = {"GIT_CONFIG_COUNT": str(len(keys))}
    for number, key in enumerate(keys):
        env |= {f"GIT_CONFIG_KEY_{number}": key, f"GIT_CONFIG_VALUE_{number}": ""}
    return ask_repository(folder, *place, *words, env=env, timeout=45)
