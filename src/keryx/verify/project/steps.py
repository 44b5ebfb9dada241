"""Choosing the project's own install and build commands that a change calls for."""

import posixpath
import re
import shlex
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from keryx.sandbox.toolchains import installed_projects
from keryx.snapshots.environment import in_workspace
from keryx.snapshots.records import folders_up
from keryx.verify.harness.kinds import kind_by_name
from keryx.verify.project.hooks import lacks_hooks
from keryx.verify.project.layout import Project, requirement_groups
from keryx.verify.requirements import Criteria, in_folder
from keryx.verify.syntax.mentions import is_code

_PYTHON = re.compile(r"(^|/)(pyproject\.toml|setup\.(py|cfg)|(uv|poetry|pdm)\.lock)$")
_REQUIREMENTS = re.compile(r"requirements.*\.txt$")
_NODE = re.compile(r"(^|/)(package(-lock)?\.json|npm-shrinkwrap\.json|pnpm-lock\.yaml|(yarn|bun)\.lock)$")
_GO, _RUST = re.compile(r"(^|/)go\.(mod|sum)$"), re.compile(r"(^|/)Cargo\.(toml|lock)$")
_ASIDE = re.compile(r"(^|/)(docs?|examples?|fixtures?|testdata)/|requirements.docs?\b|\bdocs?.requirements")
_NATIVE = re.compile(r"\.(c|cc|cpp|cxx|h|hh|hpp|pyx|pxd|pxi|rs|f90)$")
_TOX_PACKAGING = re.compile(r"""(?im)^(package *= *["']?(editable|skip|external)|use_?develop *= *true)""")
_BUILD_FOLDERS = ("dist", "build", "lib", "out", "es", "esm", "cjs")
_NODE_INSTALLS = {
    "npm": "npm install --no-audit --no-fund", "pnpm": "pnpm install --no-frozen-lockfile", "yarn": "yarn install",
    "bun": "bun install",
}  # fmt: skip
_SETUP_INSTALLS = {
    "python": r"\b(pip3? install|(uv|pdm) sync|(poetry|pdm) install|--notest|--install-only)\b",
    "node": r"\b(p?npm|yarn|bun) (i|ci|install)\b",
    "go": r"\bgo mod (download|tidy)\b",
    "rust": r"\bcargo fetch\b",
    "hooks": r"\binstall-hooks\b",
}


def lists_dependencies(path: str) -> bool:
    """Whether it is a manifest or a lock file of the project itself, and not of its docs or its test data."""
    return not _ASIDE.search(path) and any(each.search(path) for each in (_PYTHON, _REQUIREMENTS, _NODE, _GO, _RUST))


@dataclass(frozen=True)
class Steps:
    """What has to run before the checks of one change. It runs on the base too, so that it cannot make proof."""

    project: Project
    """At the base."""
    criteria: Criteria
    folder: str
    """Where the checks run."""
    text: str
    """The checks' commands, and those that they lead to."""
    manifests: Collection[str]
    """Those whose dependencies the change touches."""
    changed: Collection[str]
    hooks_folder: str | None
    """Where a check runs pre-commit, if one does."""

    @cached_property
    def lacks_environment(self) -> bool:
        """Whether the checks have no environment to run in, and the project's own tool can make one."""
        return self._lacks_python or self._lacks_tox or self._lacks_node

    def installs(self, target: Project) -> list[str]:
        """Return the commands that install what `target`'s manifests list. They need the network."""
        commands = list(self._python_installs(target)) if self._is_ours("python") else []
        if self._is_ours("node") and (self._lacks_node or (self._touches(_NODE) and self._node_top is not None)):
            commands.append(in_folder(self._node_top or "", _NODE_INSTALLS[self.project.node_manager(self.folder)]))
        for language, files, manifest, command in (
            ("go", _GO, "go.mod", "go mod download"),
            ("rust", _RUST, "Cargo.toml", "cargo fetch"),
        ):
            if (
                self._is_ours(language)
                and self._touches(files)
                and (path := self.project.nearest(self.folder, manifest))
            ):
                commands.append(in_folder(posixpath.dirname(path), command))
        if (folder := self.hooks_folder) is not None and self._is_ours("hooks") and lacks_hooks(target, folder):
            is_there = self._lacks_python or self.project.can_run(folder, "pre-commit")
            commands += [in_folder(folder, "pre-commit install-hooks")] * is_there
        return commands

    @cached_property
    def builds(self) -> list[str]:
        """The commands that make the checks run a tree's own source. They run the agent's code, so get no network."""
        return [*(command for _, command in self._python_builds), *self._node_builds()]

    @cached_property
    def variables(self) -> dict[str, str]:
        """Have tox build a wheel, which needs no index once its environments exist. Its default, an sdist, does."""
        settings = self.project.text(self.project.has(self.folder, "tox.ini", "tox.toml", "pyproject.toml"))
        if not re.search(r"\btox\b", self.text) or re.search(_TOX_PACKAGING, settings):
            return {}
        sections = ("testenv", "env_run_base", "tool.tox.env_run_base")
        return {"TOX_OVERRIDE": ";".join(f"{each}.package=wheel" for each in sections)}

    def _is_ours(self, language: str) -> bool:
        """Whether it falls to Keryx, because no `setup` command installs for that language."""
        return not any(re.search(_SETUP_INSTALLS[language], command) for command in self.criteria.setup)

    def _touches(self, *patterns: re.Pattern[str]) -> bool:
        return any(pattern.search(path) for pattern in patterns for path in self.manifests)

    @cached_property
    def _lacks_python(self) -> bool:
        project, manager = self.project, self.project.python_manager(self.folder)
        is_there = project.venv_has(self.folder, "pytest" if "pytest" in self.text else "python")
        return self._is_ours("python") and f"{manager} run" in self.text and not is_there

    @cached_property
    def _tox_environment(self) -> str | None:
        found = re.search(r"\btox(?: -q+| run| r)* -e ?([\w.-]+)(?!\S)", self.text)
        return found[1] if found else None

    @cached_property
    def _lacks_tox(self) -> bool:
        made = self.project.base.source_of(posixpath.join(self.folder, ".tox")) / (self._tox_environment or "")
        return self._is_ours("python") and self._tox_environment is not None and not made.is_dir()

    @cached_property
    def _node_top(self) -> str | None:
        """The folder that packages are installed from: that of the lock file, or else of the nearest manifest."""
        locks = ("pnpm-workspace.yaml", "pnpm-lock.yaml", "yarn.lock", "bun.lock", "package-lock.json")
        path = self.project.nearest(self.folder, *locks) or self.project.nearest(self.folder, "package.json")
        return (
            posixpath.dirname(path)
            if path and re.search(r"\b(p?npm|npx|yarn|bun|node|jest|vitest|mocha)\b", self.text)
            else None
        )

    @cached_property
    def _lacks_node(self) -> bool:
        manifest = self.project.has(self.folder, "package.json")
        needs_packages = any(self.project.table(manifest, key) for key in ("dependencies", "devDependencies"))
        is_there = any(each.endswith(("node_modules", ".pnp.cjs")) for each in self.project.base.environment)
        return self._is_ours("node") and self._node_top is not None and needs_packages and not is_there

    def _python_installs(self, target: Project) -> Iterator[str]:
        has_changed, manager = self._touches(_PYTHON, _REQUIREMENTS), self.project.python_manager(self.folder)
        if self._tox_environment:
            yield in_folder(self.folder, f"tox -e {self._tox_environment} --notest")
            return
        if manager and (self._lacks_python or (has_changed and self.project.venv(self.folder))):
            yield in_folder(self.folder, self._sync(manager, target))
        elif has_changed and self._pip:
            yield from [f"{self._pip} {shlex.join(wanted)}"] if (wanted := self._wanted_by(target)) else []
        if tools := [each for folder, _ in self._python_builds for each in self._build_tools(folder)]:
            yield f"{self._pip} {shlex.join(tools)}"

    def _sync(self, manager: str, target: Project) -> str:
        if manager == "poetry":
            return "export POETRY_VIRTUALENVS_IN_PROJECT=true; poetry check --lock || poetry lock && poetry install"
        if manager == "pdm":
            return "pdm install"
        pyproject = self.project.has(self.folder, "pyproject.toml")
        old, new = (requirement_groups(each, pyproject) for each in (self.project, target))
        with_pytest = [key for key, listed in new.items() if any(re.match(r"pytest(?![\w-])", each) for each in listed)]
        needed = [key for key in new if new[key] != old.get(key)]
        needed += with_pytest[:1] if self._lacks_python and ("group", "dev") not in with_pytest else []
        options = [f"--{kind}={name}" for kind, name in dict.fromkeys(needed) if name]
        # The root of a uv workspace shares one environment with its members.
        members = ["--all-packages"] * bool(self.project.table(pyproject, "tool", "uv", "workspace"))
        return shlex.join(["uv", "sync", "--inexact", *members, *options])

    @cached_property
    def _pip(self) -> str | None:
        """The start of a command that installs into the project's virtual environment."""
        if (venv := self.project.venv(self.folder)) is None:
            return None
        python = shlex.quote(f"./{venv}/bin/python")
        if self.project.venv_has(self.folder, "pip"):
            return f"{python} -m pip install"
        return f"uv pip install --python {python}" if self.project.can_run(self.folder, "uv") else None

    @cached_property
    def _installed(self) -> dict[str, bool]:
        """The project's folders that are installed in its virtual environment, each with whether that is editable."""
        base, venv = self.project.base, self.project.venv(self.folder)
        places = {
            in_workspace(base, each.source): each.editable
            for each in (installed_projects(base.source_of(venv)) if venv else ())
        }
        return {
            "/".join(place.relative_to(base.workspace or "/").parts): each for place, each in places.items() if place
        }

    def _wanted_by(self, target: Project) -> list[str]:
        """Return pip's arguments for the changed manifests."""
        wanted: list[str] = []
        for path in (each for each in self.manifests if each in target.files):
            folder = posixpath.dirname(path)
            beside = re.sub(r"(^|/)(requirements|tests?)$", "", folder)  # any deeper is test data, or another project's
            if _REQUIREMENTS.search(path) and (beside in folders_up(self.folder) or beside in self._installed):
                wanted += ["-r", f"./{path}"]
            elif _PYTHON.search(path) and folder in self._installed and f"./{folder}" not in wanted:
                wanted += [*["-e"] * self._installed[folder], f"./{folder}"]
            if path.endswith("pyproject.toml") and (folder in self._installed or folder in folders_up(self.folder)):
                old = {each for listed in requirement_groups(self.project, path).values() for each in listed}
                new = (each for listed in requirement_groups(target, path).values() for each in listed)
                wanted += (each for each in new if each not in old and not each.startswith("-"))
        return wanted

    @cached_property
    def _python_builds(self) -> list[tuple[str, str]]:
        """Each Python project whose compiled parts or installed copy would be out of date, with its command."""
        if (
            self._pip is None
            or self._tox_environment
            or any("build_ext" in each for each in (self.text, *self.criteria.setup))
        ):
            return []
        builds, lent = [], self.project.base.environment
        for folder in sorted({*self._installed, self.folder}) if self._is_ours("python") else ():
            source = self._source_changed_in(folder)
            is_native = any(map(_NATIVE.search, source))
            is_in_place = any(each.endswith(".so") and _is_under(each, folder) for each in lent)
            if is_native and is_in_place and self.project.has(folder, "setup.py"):
                python = shlex.quote(posixpath.relpath(f"{self.project.venv(self.folder)}/bin/python", folder or "."))
                builds.append((folder, in_folder(folder, f"{python} setup.py -q build_ext --inplace --force")))
            elif folder in self._installed and (is_native or (source and not self._installed[folder])):
                options = (
                    "--no-deps --no-index --no-build-isolation --force-reinstall" + " -e" * self._installed[folder]
                )
                builds += [(folder, f"{self._pip} {options} {shlex.quote(f'./{folder}')}")] * bool(
                    self.project.has(folder, "pyproject.toml", "setup.py")
                )
        return builds

    def _build_tools(self, folder: str) -> list[str]:
        listed = self.project.value(self.project.has(folder, "pyproject.toml"), "build-system", "requires")
        tools = [str(each) for each in listed] if isinstance(listed, list) else ["setuptools"]
        # Build backends ask for these only while they run.
        asked_later = {"setuptools": "wheel", "hatchling": "editables", "scikit": "ninja", "meson": "ninja"}
        return tools + [more for name, more in asked_later.items() if any(each.startswith(name) for each in tools)]

    def _node_builds(self) -> Iterator[str]:
        """Yield the build of each changed package whose ignored output the tests or another package load."""
        project = self.project
        if self._node_top is None or any(
            re.search(r"\b(build|tsc)\b", each) for each in (self.text, *self.criteria.setup)
        ):
            return
        built = [each for each in project.base.environment if posixpath.basename(each) in _BUILD_FOLDERS]
        for folder, output in dict(map(posixpath.split, built)).items():
            manifest = project.has(folder, "package.json")
            if project.value(manifest, "scripts", "build") and self._source_changed_in(folder):
                name = str(project.value(manifest, "name"))
                ways = [
                    f"{quote}{each}"
                    for quote in "'\""
                    for each in (f"../{output}", f"./{output}", name, f"..{quote}", f"../{quote}")
                ]
                users = [each for each in project.store.grep(project.tree, ways) if is_code(each)]
                if any(kind_by_name(each) == "tests" or not _is_under(each, folder) for each in users):
                    yield in_folder(folder, f"{project.node_manager(folder)} run build")

    def _source_changed_in(self, folder: str) -> Sequence[str]:
        own = (each for each in self.changed if _is_under(each, folder) and not _ASIDE.search(each))
        return [each for each in own if (is_code(each) or _NATIVE.search(each)) and not kind_by_name(each)]


def _is_under(path: str, folder: str) -> bool:
    return not folder or path.startswith(f"{folder}/")
