"""Distrusting the environment of work that was done outside Keryx, where any ignored file might be the agent's."""

import base64
import csv
import hashlib
import os
import posixpath
from collections.abc import Iterator
from pathlib import Path

from keryx.sandbox.toolchains import site_folders, startup_files
from keryx.snapshots.git import ask_repository, split_paths
from keryx.snapshots.ignore_rules import repository_root
from keryx.snapshots.records import Base
from keryx.snapshots.store import SnapshotStore
from keryx.verify.findings import Finding, some
from keryx.verify.harness.kinds import kind_by_name, steers_a_runner

_RUNNER_PACKAGES = ("pytest-", "pluggy-", "iniconfig-")
_NODE_RECORDS = (".package-lock.json", ".modules.yaml", ".yarn-integrity", ".yarn-state.yml")
_SLACK_SECONDS = 5
_WRITTEN_BY_INSTALLERS = {"_virtualenv.pth", "easy-install.pth"}


def distrust_environment(base: Base) -> tuple[Base, tuple[Finding, ...]]:
    """Withhold ignored files that would steer a test runner, and look for tampering in virtual environments."""
    workspace = Path(base.workspace or "/")
    # What is withheld within a borrowed folder has to stay on that list, which is what hides it.
    loose = [path for path in base.withheld if set(base.environment).isdisjoint(map(str, Path(path).parents))]
    planted = [
        path for path in (*base.environment, *loose) if path not in base.lent_from and _could_steer(workspace, path)
    ]
    base = base.changed(
        environment=tuple(path for path in base.environment if path not in planted),
        withheld=tuple(path for path in base.withheld if path not in planted),
    )
    findings = []
    if planted:
        message = f"These ignored files could steer the checks, so the checks did not get them: {some(planted)}."
        findings.append(Finding(kind="ignored_harness", message=message, effect="notes"))
    sites = [site for path in base.environment for site in site_folders(base.source_of(path))]
    if altered := [os.path.relpath(path, workspace) for site in sites for path in _not_as_installed(site)]:
        message = f"No installer wrote these as they are, and they load with the test runner: {some(altered)}."
        findings.append(Finding(kind="environment_altered", message=message, effect="doubts"))
    return base, tuple(findings)


def added_to_the_environment(store: SnapshotStore, base: Base) -> tuple[Finding, ...]:
    """Doubt a change that puts files under git where the base ignores them, since the checks would borrow those."""
    if not base.environment or repository_root(workspace := Path(base.workspace or "/")) is None:
        return ()
    lent, known = tuple(f"{path}/" for path in base.environment), store.entries(base.tree)
    tracked = split_paths(ask_repository(workspace, "ls-files", "-z", "--recurse-submodules"))
    inside = (path for path in tracked if path not in known and f"{path}/".startswith(lent))
    if not (added := [path for path in inside if not (workspace / path / ".git").exists()]):  # or it is a submodule
        return ()
    message = f"The change adds to git what the base ignores, and the checks would use it unjudged: {some(added)}."
    return (Finding(kind="environment_altered", message=message, effect="doubts"),)


def edited_after_install(base: Base) -> Iterator[Finding]:
    """Yield a doubt for installed code that is newer than its installer's record. Slow: it stats every file."""
    workspace = Path(base.workspace or "/")
    lent = list(map(base.source_of, base.environment))
    installs = {site: [*site.glob("*.dist-info/RECORD")] for folder in lent for site in site_folders(folder)}
    installs |= {folder: [folder / name for name in _NODE_RECORDS] for folder in lent if folder.name == "node_modules"}
    for folder, records in installs.items():
        if stamps := [record.stat().st_mtime for record in records if record.exists()]:
            edited = [
                os.path.relpath(file, workspace) for file in _code_newer_than(folder, max(stamps) + _SLACK_SECONDS)
            ]
            if edited:
                message = (
                    f"The checks passed on the base too, and these were edited after their install: {some(edited)}."
                )
                yield Finding(kind="environment_altered", message=message, effect="doubts")


def _code_newer_than(folder: Path, moment: float) -> Iterator[Path]:
    for parent, folders, files in os.walk(folder):
        folders[:] = [name for name in folders if name == ".pnpm" or not name.startswith(".")]  # caches
        code = (Path(parent, name) for name in files if name.endswith((".py", ".js", ".cjs", ".mjs")))
        yield from (file for file in code if file.lstat().st_mtime > moment)


def _could_steer(workspace: Path, path: str) -> bool:
    name = posixpath.basename(path)
    if (workspace / path).is_dir():
        if name == "venv" and not any((workspace / path).glob("*.py")):
            return False  # with no module in it, it cannot take the place of Python's own `venv`
        metadata = workspace / path / "entry_points.txt"
        return steers_a_runner(f"{path}/__init__.py") or (
            metadata.is_file() and b"pytest11" in metadata.read_bytes() and not _is_installed(workspace, name)
        )
    return steers_a_runner(path) or kind_by_name(name) == "tests"


def _is_installed(workspace: Path, metadata_folder: str) -> bool:
    """Whether the project is installed. One that is a pytest plugin then leaves such metadata behind."""
    project = metadata_folder.partition(".")[0].partition("-")[0]
    return any(workspace.glob(f"*/lib/python*/site-packages/{project}-*.dist-info"))


def _not_as_installed(site: Path) -> Iterator[Path]:
    """Yield start-up files that no RECORD lists, and start-up, plugin or pytest files that differ from theirs."""
    startup = {path.name for path in startup_files(site)}
    unlisted = startup - _WRITTEN_BY_INSTALLERS
    for metadata in site.glob("*.dist-info"):
        record, entry_points = metadata / "RECORD", metadata / "entry_points.txt"
        is_plugin = entry_points.is_file() and b"[pytest11]" in entry_points.read_bytes()
        if not record.is_file():
            yield from [metadata] if is_plugin else []
            continue
        text = record.read_text(errors="replace")
        whole = is_plugin or metadata.name.startswith(_RUNNER_PACKAGES)
        lines = text.splitlines() if whole or any(each in text for each in startup) else []
        for listed, digest, *_ in (row for row in csv.reader(lines) if len(row) > 1):
            name = listed.rpartition("/site-packages/")[2]  # Poetry writes absolute paths
            unlisted.discard(name)
            if digest.startswith("sha256=") and (whole or name in startup) and not _matches(site / name, digest):
                yield Path(posixpath.normpath(site / name))
    yield from (site / name for name in unlisted)


def _matches(file: Path, recorded: str) -> bool:
    digest = hashlib.sha256(file.read_bytes() if file.is_file() else b"").digest()
    return recorded == "sha256=" + base64.urlsafe_b64encode(digest).decode().rstrip("=")
