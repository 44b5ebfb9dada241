"""Where Maven and Gradle leave their reports, and keeping those of an earlier build out of a run."""

import os
import re
import shutil
from pathlib import Path, PurePosixPath

# Never from deeper in a build folder: the project's resources are copied there, and may look like a report.
REPORT = re.compile(
    r"(?:(?!target/|build/)[^/]+/)*(?:target/(?:surefire|failsafe)-reports|build/test-results(?:/[^/]+)*?)"
    r"/TEST-[^/]*\.xml"
)
COPIED_RESOURCE = re.compile(r"(?:^|/)(?:target/(?:test-)?classes|build/(?:resources|classes))/")
_BUILD_FILES = ("pom.xml", "build.gradle", "build.gradle.kts", "settings.gradle", "settings.gradle.kts")
_MAX_DEPTH = 3
_NO_MODULES = {".git", "node_modules", ".venv", "src", "build", "target"}


def has_a_build(work: Path) -> bool:
    """Whether this folder, or one a few levels down, is built with Maven or Gradle."""
    for parent, folders, files in os.walk(work):
        if any(name in files for name in _BUILD_FILES):
            return True
        folders[:] = set(folders) - _NO_MODULES if len(Path(parent).parts) - len(work.parts) < _MAX_DEPTH else ()
    return False


def is_build_output(workspace: Path, path: str) -> bool:
    """Whether Maven or Gradle wrote this. Checks build their own, since an old one may be taken as up to date."""
    places = (PurePosixPath(path), *PurePosixPath(path).parents)
    modules = (workspace / each.parent for each in places if each.name in ("target", "build"))
    return any(_has_a_build_file(each) or os.path.lexists(each / "src/main/java") for each in modules)


def remove_old_reports(work: Path) -> None:
    """Remove Gradle's reports. While it finds them unchanged, it calls the tests up to date and runs none."""
    for parent, folders, _ in os.walk(work) if has_a_build(work) else ():
        if "build" in folders and not Path(parent, "build").is_symlink():
            shutil.rmtree(Path(parent, "build/test-results"), ignore_errors=True)
        folders[:] = set(folders) - _NO_MODULES


def _has_a_build_file(folder: Path) -> bool:
    return any(os.path.lexists(folder / name) for name in _BUILD_FILES)
