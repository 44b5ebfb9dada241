"""Updating Keryx from where it was installed from. No index is ever asked for a package of its name."""

import importlib.util
import json
import shutil
import subprocess
import sys
import zipfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

from packaging.requirements import Requirement

import keryx
from keryx.actions.queries import list_actions
from keryx.app.client import stop_hub
from keryx.app.config import open_store
from keryx.app.upkeep.backup import back_up
from keryx.core.errors import Conflict, Unavailable
from keryx.core.home import Home
from keryx.core.records import Record

_INSTALLED = Path(keryx.__file__).parent


class Update(Record):
    source: str
    available: bool
    what: str
    obstacle: str | None = None
    """Why it could not be applied as things stand."""
    applied: bool = False
    backup: Path | None = None
    stopped_hub: bool = False


@dataclass(frozen=True)
class UpdatePlan:
    update: Update
    requirement: str = ""
    """What the installer is given, with `{}` where the extras go."""
    editable: bool = False
    prepare: Callable[[], object] = lambda: None


def check_for_update() -> UpdatePlan:
    """Look for an update at the source that pip or uv recorded for this install (PEP 610)."""
    origin = json.loads(metadata.distribution("keryx").read_text("direct_url.json") or "{}")
    url = origin.get("url", "")
    local = Path(url2pathname(urlsplit(url).path)) if url.startswith("file:") else None
    if origin.get("vcs_info", {}).get("vcs") == "git":
        return _of_a_repository(url, origin["vcs_info"], origin.get("subdirectory"))
    if local is None:
        raise Conflict("Keryx was not installed from a folder, a wheel file or a git URL, so it cannot update itself")
    if not local.exists():
        raise Conflict(f"Keryx was installed from {local}, which is gone; install it again from a path or a git URL")
    if local.is_dir():
        return _of_a_folder(local, editable=origin.get("dir_info", {}).get("editable", False))
    return UpdatePlan(
        _by_files(local, zipfile.Path(local, "keryx/") if local.suffix == ".whl" else None), f"keryx{{}} @ {url}"
    )


def apply_update(home: Home, plan: UpdatePlan) -> Update:
    if plan.update.obstacle:
        raise Conflict(f"nothing was changed: {plan.update.obstacle}")
    install, extras = _installer(), ",".join(_extras())
    with open_store(home).read() as reader:
        if acting := list_actions(reader, None, ["running"], limit=1):
            raise Conflict(f"action {acting[0].id} is running, and a stop would leave it `unknown`; try again after it")
    stopped, backup = stop_hub(home), back_up(home).file
    requirement = plan.requirement.replace("{}", f"[{extras}]" * bool(extras), 1)
    try:
        plan.prepare()
        for command in install:
            _run(*command, *["--editable"] * plan.editable, requirement)
        _run(sys.executable, "-P", "-m", "keryx", "journal", "verify")  # the new program, which migrates the home
    except Unavailable as error:
        raise Unavailable(f"{error}. The hub is stopped, and the home as it was is in {backup}") from None
    return plan.update.changed(applied=True, backup=backup, stopped_hub=stopped)


def _of_a_repository(url: str, installed: dict[str, str], folder: str | None) -> UpdatePlan:
    wanted, have = installed.get("requested_revision"), installed["commit_id"]
    names = [f"refs/heads/{wanted}", f"refs/tags/{wanted}^{{}}", f"refs/tags/{wanted}", wanted] if wanted else ["HEAD"]
    # git also lists every ref that merely ends in such a name, such as a clone's `origin/HEAD`.
    listed = {ref: commit for commit, ref in map(str.split, _run("git", "ls-remote", "--", url, *names).splitlines())}
    newest = next((listed[name] for name in names if name in listed), have)  # a pinned commit is no ref
    what = f"{have[:10]} to {newest[:10]}" if newest != have else f"at {have[:10]}"
    place = f"git+{url}" + f"@{wanted}" * bool(wanted) + f"#subdirectory={folder}" * bool(folder)
    requirement = "keryx{} @ " + place.replace("file:///", "file://localhost/", 1)  # an older pip wants a host
    return UpdatePlan(Update(source=place, available=newest != have, what=what), requirement)


def _of_a_folder(folder: Path, *, editable: bool) -> UpdatePlan:
    def git(*words: str) -> str:
        return _run("git", "-C", str(folder), *words).strip()

    update, requirement = _by_files(folder, folder / "src/keryx"), f"{folder}{{}}"
    if not (folder / ".git").exists():
        return UpdatePlan(update, requirement, editable)
    if git("status", "--porcelain", "--untracked-files=no"):
        update = update.changed(obstacle=f"{folder} has uncommitted changes")
    if not (
        upstream := git("branch", "--list", "--format=%(upstream:short)", git("branch", "--show-current") or "HEAD")
    ):
        return UpdatePlan(update.changed(what=f"{update.what}; its branch follows no remote"), requirement, editable)
    git("fetch", "--quiet")
    ahead, behind = map(int, git("rev-list", "--left-right", "--count", f"HEAD...{upstream}").split())
    if behind:
        diverged = f"{folder} has commits that {upstream} lacks, so it cannot be fast-forwarded" if ahead else None
        what = f"{behind} new commit{'s' * (behind != 1)} on {upstream}"
        update = update.changed(available=True, what=what, obstacle=update.obstacle or diverged)
    return UpdatePlan(update, requirement, editable, lambda: behind and git("merge", "--quiet", "--ff-only", upstream))


def _by_files(source: Path, package: Path | zipfile.Path | None) -> Update:
    differs = package is None or dict(_sources(package)) != dict(_sources(_INSTALLED))
    return Update(source=str(source), available=differs, what="its files differ" if differs else "the same files")


def _sources(folder: Path | zipfile.Path, prefix: str = "") -> Iterator[tuple[str, bytes]]:
    for each in (each for each in folder.iterdir() if each.name != "__pycache__" and not each.name.startswith(".")):
        yield from (
            _sources(each, f"{prefix}{each.name}/") if each.is_dir() else [(prefix + each.name, each.read_bytes())]
        )


def _extras() -> list[str]:
    """List the extras whose packages are all installed."""
    needs = [each for each in map(Requirement, metadata.requires("keryx") or ()) if each.marker]
    return [
        extra
        for extra in metadata.metadata("keryx").get_all("Provides-Extra") or ()
        if all(
            any(metadata.distributions(name=each.name))
            for each in needs
            if each.marker and each.marker.evaluate({"extra": extra})
        )
    ]


def _installer() -> list[list[str]]:
    """Return the commands that install Keryx. They force a reinstall, since the version number may be the same."""
    if importlib.util.find_spec("pip"):
        pip = [sys.executable, "-P", "-m", "pip", "install", "--quiet"]
        return [[*pip, "--force-reinstall", "--no-deps"], pip]
    if uv := shutil.which("uv") or shutil.which("uv", path=_INSTALLED.parents[1] / ".tools/uv/bin"):
        return [[uv, "pip", "install", "--quiet", "--python", sys.executable, "--reinstall-package", "keryx"]]
    raise Unavailable("an update needs pip in Keryx's environment, or uv on PATH")


def _run(*argv: str) -> str:
    try:
        done = subprocess.run(argv, cwd="/", stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace")
    except OSError as error:
        raise Unavailable(f"cannot run {argv[0]}: {error.strerror}") from None
    if done.returncode:
        raise Unavailable(
            f"`{' '.join(argv[1:])[:200]}` failed: {' '.join((done.stderr or done.stdout).split())[-600:]}"
        )
    return done.stdout
