"""A project's pre-commit hooks: the check that runs them, and whether the user's cache has them installed."""

import contextlib
import sqlite3
from pathlib import Path

from keryx.sandbox.caches import CACHES
from keryx.verify.harness.pre_commit import CONFIG, Hook, read_config, read_manifest
from keryx.verify.project.layout import Project

_WITHOUT_AN_ENVIRONMENT = {"system", "script", "unsupported", "unsupported_script", "pygrep", "fail", "docker_image"}
_AT_A_COMMIT = {"pre-commit", "commit"}
_LOCAL_REVISION = "1"


def hooks_config(project: Project, folder: str) -> str | None:
    """Return the path of the config that pre-commit takes in this folder: its own, or else the top's."""
    return project.has(folder, CONFIG) or project.has("", CONFIG)


def hooks_check(project: Project, folder: str) -> str:
    """Return a command that runs the hooks on every file, and takes back what they rewrite.

    Otherwise a repeat would pass, and later checks would see other files than those judged. Staging first keeps the
    edits of an agent or a person who runs it. A copy is on `main`, to which `no-commit-to-branch` would object.
    """
    manager = project.python_manager(folder)
    is_locked = manager and 'name = "pre-commit"' in project.text(project.nearest(folder, f"{manager}.lock"))
    program = f"{manager} run pre-commit" if is_locked else "pre-commit"
    run = f"SKIP=no-commit-to-branch {program} run --all-files --show-diff-on-failure"
    return f"git add -u && {{ {run} || {{ git restore :/; false; }}; }}"


def lacks_hooks(project: Project, folder: str) -> bool:
    """Whether pre-commit would have to download something before it can run the hooks of a commit."""
    config, clones = read_config(project.text(hooks_config(project, folder))), _clones()
    for source in (each for each in config.repos if each.repo != "meta"):
        revision, manifest = _LOCAL_REVISION if source.repo == "local" else source.rev, {}
        if source.repo != "local":
            clone = clones.get((source.repo, revision))
            if clone is None or not (file := clone / ".pre-commit-hooks.yaml").is_file():
                return True
            manifest = read_manifest(file.read_text(errors="replace"))
        for stated in source.hooks:
            hook = manifest.get(stated.id, stated).model_copy(update=stated.model_dump(exclude_unset=True))
            if hook.language in _WITHOUT_AN_ENVIRONMENT:
                continue
            clone = clones.get((_name_in_cache(source.repo, hook), revision))
            will_run = not _AT_A_COMMIT.isdisjoint(hook.stages or config.default_stages or _AT_A_COMMIT)
            if clone is None or (will_run and not any(clone.glob("*/.install_state_v*"))):
                return True
    return False


def _name_in_cache(repository: str, hook: Hook) -> str:
    return f"{repository}:{','.join(hook.additional_dependencies)}" if hook.additional_dependencies else repository


def _clones() -> dict[tuple[str, str], Path]:
    """Map each repository and revision in the user's cache to its folder."""
    index = (CACHES["pre-commit"].folder / "db.db").absolute()
    try:
        with contextlib.closing(sqlite3.connect(f"{index.as_uri()}?mode=ro", uri=True)) as database:
            return {
                (repo, ref): Path(path) for repo, ref, path in database.execute("SELECT repo, ref, path FROM repos")
            }
    except sqlite3.Error:  # there is no cache yet
        return {}
