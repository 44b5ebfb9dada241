"""Finding the commands that run a project's tests, for a task that was given no check."""

import posixpath
import re
import shlex
import shutil
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from keryx.snapshots.records import folders_up
from keryx.verify.project.layout import Project

_PYTHON_TEST = re.compile(r"(^|/)(test_[^/]*|[^/]*_test|tests?)\.py$")
_PYTHON_MANIFESTS = ("pyproject.toml", "setup.py", "setup.cfg", "tox.ini", "noxfile.py", "pytest.ini", "manage.py")
_OTHER_MANIFESTS = ("package.json", "go.mod", "Cargo.toml", "pom.xml", "build.gradle", "build.gradle.kts")
_FILES_SAMPLED = 20


class Found(NamedTuple):
    command: str
    source: str
    """The file that shows it."""
    folder: str = ""
    setup: str | None = None
    """What may have to run first, with the network. `keryx init` tries it."""
    is_ready: bool = True
    """What it needs seems to be installed."""


class Discovery(NamedTuple):
    taken: Sequence[Found] = ()
    left: Mapping[str, str] = {}
    """The commands of languages that are not installed, each under the globs for that language's source."""
    unreadable: Sequence[str] = ()
    """The manifests that do not parse."""


def find_checks(project: Project) -> Discovery:
    """Find a command for each language with tests in the task's folder, or else in the nearest one above."""
    unreadable: list[str] = []
    for folder in project.base.folders_up:
        manifests = (project.has(folder, name) for name in ("pyproject.toml", "package.json", "Cargo.toml"))
        unreadable += (each for each in manifests if each and project.value(each) is None)
        found = {source: each for source, finder in _LANGUAGES.items() if (each := finder(project, folder))}
        # A second language that nobody has set up is likely there for the docs or the tooling.
        taken = [each for each in found.values() if each.is_ready] or [each for each in found.values() if each.source][
            :1
        ]
        left = {source: each.command for source, each in found.items() if each not in taken}
        if taken := taken or list(filter(None, [_task_runner(project, folder)])):
            return Discovery([each._replace(folder=folder) for each in taken], left, unreadable)
    return Discovery(unreadable=unreadable)


def _python(project: Project, folder: str) -> Found | None:
    tests = list(filter(_PYTHON_TEST.search, project.below(folder)))
    manifest = project.has(folder, *_PYTHON_MANIFESTS)
    has_other_language = project.has(folder, *_OTHER_MANIFESTS) and not project.venv(folder)
    is_only_tests = folder and not manifest and not project.has(folder, "requirements.txt")  # such as tests/ itself
    if not tests or is_only_tests or (not manifest and _task_runner(project, folder)):
        return None
    if not manifest and has_other_language:
        return Found("pytest", "", is_ready=False)
    source, manager, venv = (
        manifest or posixpath.join(folder, tests[0]),
        project.python_manager(folder),
        project.venv(folder),
    )
    python = (
        f"{manager} run python" if manager else "python" if venv or project.can_run(folder, "python") else "python3"
    )
    if not manager and venv and posixpath.basename(venv) not in (".venv", "venv"):
        python = shlex.quote(posixpath.relpath(f"{venv}/bin/python", folder or "."))
    sampled = [
        *(posixpath.join(folder, each) for each in tests[:_FILES_SAMPLED]),
        project.has(folder, *_PYTHON_MANIFESTS[:3]),
    ]
    texts = "\n".join(map(project.text, sampled))
    wants_pytest = "pytest" in texts or project.has(folder, "pytest.ini", "conftest.py") or "TestCase" not in texts
    if project.has(folder, "manage.py") and not wants_pytest:
        return Found(f"{python} manage.py test", source)
    if manager and (wants_pytest or project.venv_has(folder, "pytest")):
        return Found(f"{manager} run pytest", project.nearest(folder, f"{manager}.lock") or source)
    if project.venv_has(folder, "pytest"):
        return Found(f"{python} -m pytest", source)
    if in_its_own_environment := _tox_or_nox(project, folder):
        return in_its_own_environment
    if (pytest := shutil.which("pytest", path=project.path)) and not (venv and not wants_pytest):
        is_pythons = posixpath.dirname(pytest) == posixpath.dirname(shutil.which(python, path=project.path) or "")
        return Found(f"{python} -m pytest" if is_pythons and not venv else "pytest", source)
    if wants_pytest:
        return Found(f"{python} -m pytest", source, is_ready=False)
    # unittest looks into packages, but not into plain folders.
    starts = {
        next(
            each
            for each in folders_up(posixpath.dirname(test))
            if not each or not project.has(folder, f"{each}/__init__.py")
        )
        for test in tests
    }
    commands = [f"{python} -m unittest" + f" discover -s {shlex.quote(each)}" * bool(each) for each in sorted(starts)]
    return Found(" && ".join(commands), source)


def _tox_or_nox(project: Project, folder: str) -> Found | None:
    pyproject = project.has(folder, "pyproject.toml")
    tox = project.has(folder, "tox.ini", "tox.toml")
    if "commands" not in project.text(tox):  # it may hold only a linter's settings
        tox = pyproject if project.table(pyproject, "tool", "tox") else None
    if tox and project.can_run(folder, "tox"):
        return Found("tox -e py", tox)
    nox = project.has(folder, "noxfile.py")
    session = re.search(r"^@(?:nox\.)?session\b((?:(?!^def ).)*)^def (tests?)\(", project.text(nox), re.M | re.S)
    if not (nox and session and project.can_run(folder, "nox")):
        return None
    chosen = f"-s {session[2]}"
    if "python=" in session[1]:  # one of its Pythons is enough, and best one that the user has run it with
        made = sorted(project.base.source_of(posixpath.join(folder, ".nox")).glob(f"{session[2]}-3-[0-9][0-9]"))
        chosen += f"-3.{made[-1].name[-2:]}" if made else " --force-python python3"
    return Found(f"nox -R {chosen}", nox, setup=f"nox -r --install-only {chosen}")


def _node(project: Project, folder: str) -> Found | None:
    if (manifest := project.has(folder, "package.json")) is None:
        return None
    manager, scripts = project.node_manager(folder), project.table(manifest, "scripts")
    is_installed = any(each.endswith(("node_modules", ".pnp.cjs")) for each in project.base.environment)
    is_ready = is_installed or not any(project.table(manifest, key) for key in ("dependencies", "devDependencies"))
    build = f"{manager} run build" if "build" in scripts else None
    if scripts.get("test") and "no test specified" not in str(scripts["test"]):
        return Found("bun run test" if manager == "bun" else f"{manager} test", manifest, "", build, is_ready)
    members = [posixpath.join(folder, path) for path in project.below(folder) if path.endswith("/package.json")]
    if not any(project.value(each, "scripts", "test") for each in members[:200]):
        return None
    if workspace := project.has(folder, "pnpm-workspace.yaml"):
        return Found("pnpm -r --no-bail test", workspace, "", build, is_ready)
    is_workspace = project.value(manifest, "workspaces")
    if is_workspace and project.has(folder, ".yarnrc.yml"):
        return Found("yarn workspaces foreach -A run test", manifest, "", build, is_ready)
    return Found("npm test --workspaces --if-present", manifest, "", build, is_ready) if is_workspace else None


def _go(project: Project, folder: str) -> Found | None:
    manifest = project.has(folder, "go.mod")
    return Found("go test ./...", manifest, setup="go mod download") if manifest else None


def _rust(project: Project, folder: str) -> Found | None:
    if (manifest := project.has(folder, "Cargo.toml")) is None:
        return None
    whole = " --workspace" * bool(project.value(manifest, "workspace", "members"))
    return Found(f"cargo test{whole} --no-fail-fast", manifest, setup="cargo fetch")


def _java(project: Project, folder: str) -> Found | None:
    def wrapper(name: str) -> str | None:
        path = project.nearest(folder, name)
        return path and f"./{posixpath.relpath(path, folder or '.')}"

    if manifest := project.has(folder, "pom.xml"):
        maven = f"{wrapper('mvnw') or 'mvn'} -B"
        return Found(f"{maven} test", manifest, setup=f"{maven} dependency:go-offline")
    if manifest := project.has(folder, "build.gradle", "build.gradle.kts", "settings.gradle", "settings.gradle.kts"):
        gradle = wrapper("gradlew") or "gradle"
        return Found(f"{gradle} test", manifest, setup=f"{gradle} testClasses")
    return None


def _task_runner(project: Project, folder: str) -> Found | None:
    for program, names in (
        ("make", ("GNUmakefile", "makefile", "Makefile")),
        ("just", ("justfile", "Justfile", ".justfile")),
    ):
        text = project.text(file := project.has(folder, *names))
        for target in ("test", "tests", "check"):
            if file and re.search(rf"^@?{target}(?: [^:\n]*)?:(?!=)", text, re.MULTILINE):
                return Found(f"{program} {target}", file)
    return None


_LANGUAGES: dict[str, Callable[[Project, str], Found | None]] = {
    "*.py": _python, "*.[jt]s *.[jt]sx *.[cm][jt]s *.vue *.svelte": _node,
    "*.go": _go, "*.rs": _rust, "*.java *.kt": _java,
}  # fmt: skip
