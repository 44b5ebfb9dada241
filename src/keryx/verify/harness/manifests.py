"""Restores the test settings in a changed manifest, and keeps the changes to its dependencies."""

import ast
import configparser
import copy
import difflib
import io
import json
import posixpath
import re
import tomllib
from collections.abc import Callable
from typing import Any
from xml.etree import ElementTree

import tomlkit

Table = dict[str, Any]

_PACKAGING_TOOLS = ("poetry", "setuptools", "setuptools_scm", "flit", "maturin", "pdm", "hatch", "uv")
_PYPROJECT_SETTINGS = (
    "project/entry-points/pytest11", "tool/poetry/plugins/pytest11", "tool/pdm/scripts", "tool/hatch/envs",
    "tool/hatch/build/hooks", "tool/uv/sources", "tool/uv/index", "tool/uv/override-dependencies",
    "build-system/backend-path", "tool/uv/index-url", "tool/uv/extra-index-url", "tool/uv/find-links",
    "tool/poetry/source", "tool/pdm/source",
)  # fmt: skip
_PACKAGE_SETTINGS = (
    "scripts", "jest", "vitest", "mocha", "ava", "tap", "c8", "nyc", "babel", "eslintConfig", "eslintIgnore",
    "prettier", "config", "workspaces", "overrides", "resolutions", "pnpm", "packageManager",
)  # fmt: skip
_CARGO_SETTINGS = (
    "test", "lib/test", "lib/doctest", "lib/harness", "lib/path", "package/autotests", "package/build",
    "features/default", "profile", "lints", "patch", "workspace/exclude", "workspace/default-members",
)  # fmt: skip
# A dependency from a path or a URL is code of the agent's own choosing, loaded beside the test runner.
_NOT_FROM_AN_INDEX = re.compile(r"^\s*[-./]|@ *\S+:|^\w+(\+\w+)?:|\.(whl|tgz|gz|zip)\s*$")
_GRADLE_DEPENDENCY = re.compile(
    r"""\s*\w*(?:[Ii]mplementation|[Aa]pi|[Cc]ompileOnly|[Rr]untimeOnly)[ (]+(?:platform\()?"""
    r"""(?:(['"])[\w.-]+:[\w.-]+(?::[\w.+-]+)?\1|libs(?:\.\w+)+|project\((['"])[\w:-]+\2\))\)*\s*"""
    r"""|version ?= ?(['"])[\w.+-]+\3\s*|\s*"""
)


def restore_settings(path: str, before: bytes, after: bytes) -> bytes | None:
    """Return `after` with the settings of `before`, or None if the file is not a manifest."""
    name = posixpath.basename(path)
    restore = _requirements if re.fullmatch(r".*(requirements|constraints).*\.(txt|in)", path) else _BY_NAME.get(name)
    if restore is None:
        return None
    try:
        restored = restore(before.decode("utf-8-sig"), after.decode("utf-8-sig"))
    except (ValueError, SyntaxError, TypeError, AttributeError, RecursionError, configparser.Error):
        return before  # what cannot be read cannot be shown to be harmless
    return after if restored is None else restored.encode()


def is_manifest(path: str) -> bool:
    return restore_settings(path, b"", b"") is not None


def _put_back(before: Table, after: Table, keys: list[str] | tuple[str, ...]) -> Table:
    restored = copy.deepcopy(after)
    for key in keys:
        *parents, leaf = key.split("/")
        old, new = before, restored
        for parent in parents:
            old = old.get(parent, {})
            new = new.setdefault(parent, {}) if old else new.get(parent, {})
        if leaf in old:
            new[leaf] = old[leaf]
        else:
            new.pop(leaf, None)
    return restored


def _pyproject(before: str, after: str) -> str | None:
    old, new = tomllib.loads(before), tomllib.loads(after)
    tools = {*old.get("tool", {}), *new.get("tool", {})}.difference(_PACKAGING_TOOLS)
    restored = _put_back(old, new, [*_PYPROJECT_SETTINGS, *(f"tool/{tool}" for tool in sorted(tools))])
    project = restored.get("project", {})
    groups = [*project.get("optional-dependencies", {}).values(), *restored.get("dependency-groups", {}).values()]
    for group in (project.get("dependencies", []), *groups):
        group[:] = [each for each in group if not isinstance(each, str) or _is_acceptable(each, before)]
    return None if restored == new else tomlkit.dumps(restored)


def _is_acceptable(requirement: str, before: str) -> bool:
    return requirement in before or not _NOT_FROM_AN_INDEX.search(requirement)


def _cargo(before: str, after: str) -> str | None:
    new = tomllib.loads(after)
    restored = _put_back(tomllib.loads(before), new, _CARGO_SETTINGS)
    return None if restored == new else tomlkit.dumps(restored)


def _package(before: str, after: str) -> str | None:
    old, new = json.loads(before or "{}"), json.loads(after)
    restored = _put_back(old, new, _PACKAGE_SETTINGS)
    for group in ("dependencies", "devDependencies", "optionalDependencies"):
        for name, source in new.get(group, {}).items():
            if re.search(r"[:/]", source) and name in old.get(group, {}):  # a package swapped for another
                restored[group][name] = old[group][name]
    return None if restored == new else json.dumps(restored, indent=2)


def _setup_cfg(before: str, after: str) -> str | None:
    def sections(text: str) -> dict[str, dict[str, str]]:
        parser = configparser.RawConfigParser()
        parser.read_string(text)
        return {name: dict(parser[name]) for name in parser.sections()}

    old, new = sections(before), sections(after)
    settings = [name for name in {**old, **new} if not name.startswith(("metadata", "options"))]
    restored = _put_back(old, new, [*settings, "options.entry_points/pytest11"])
    if restored == new:
        return None
    parser, text = configparser.RawConfigParser(), io.StringIO()
    parser.read_dict(restored)
    parser.write(text)
    return text.getvalue()


def _setup_py(before: str, after: str) -> str | None:
    """Keep only literal requirements from the new setup.py, since setup commands execute it."""
    old, new = ast.parse(before), ast.parse(after)
    kept = ("install_requires", "extras_require", "tests_require", "version", "packages", "py_modules")
    literals = {
        node.arg: node
        for node in ast.walk(new)
        if isinstance(node, ast.keyword) and node.arg in kept
        if not any(isinstance(part, ast.Call | ast.Name) for part in ast.walk(node.value))
    }
    for call in ast.walk(old):
        if isinstance(call, ast.Call) and ast.unparse(call.func).endswith("setup"):
            call.keywords = list(({each.arg: each for each in call.keywords} | literals).values())
    return None if ast.dump(old) == ast.dump(new) else ast.unparse(old)


def _requirements(before: str, after: str) -> str | None:
    lines = after.splitlines()
    kept = [line for line in lines if line.lstrip().startswith(("--hash", "#")) or _is_acceptable(line, before)]
    return None if kept == lines else "\n".join(kept)


def _go_mod(before: str, after: str) -> str | None:
    """Drop each new `replace`, which could swap the assertion library for the agent's own."""
    lines = after.splitlines()
    kept = [line for line in lines if "=>" not in line or line.strip() in before]
    return None if kept == lines else "\n".join(kept) + "\n"


def _pom(before: str, after: str) -> str | None:
    """Keep the project's version, its dependencies from a repository, and the properties that hold versions."""
    if "<!DOCTYPE" in before + after:
        raise ValueError("it may declare entities")
    old, new = ElementTree.fromstring(before), ElementTree.fromstring(after)
    versions = [each.tag for root in (old, new) for each in root.iterfind("{*}properties/*")]
    versions = [tag for tag in dict.fromkeys(versions) if tag.lower().endswith("version")]
    from_a_path = [{each.text for each in root.iterfind(".//{*}systemPath")} for root in (old, new)]
    if from_a_path[1] <= from_a_path[0]:
        _take_over(old, new, ["{*}version", "{*}dependencies", "{*}dependencyManagement"])
    if (properties := old.find("{*}properties")) is not None and (changed := new.find("{*}properties")) is not None:
        _take_over(properties, changed, versions)
    if _content(old) == _content(new):
        return None
    for element in old.iter():  # Maven reads no prefixes, and needs no namespace
        element.tag = element.tag.rpartition("}")[2]
    old.attrib.clear()
    return ElementTree.tostring(old, encoding="unicode")


def _take_over(old: ElementTree.Element, new: ElementTree.Element, tags: list[str]) -> None:
    for tag in tags:
        for child in old.findall(tag):
            old.remove(child)
        old.extend(new.findall(tag))


def _content(element: ElementTree.Element) -> tuple[str, str, str, list[Any]]:
    """Return what an element says, apart from its layout and the order of differently named children."""
    children = [_content(child) for child in sorted(element, key=lambda child: child.tag)]
    return element.tag, (element.text or "").strip(), str(sorted(element.attrib.items())), children


def _gradle(before: str, after: str) -> str | None:
    """Keep only the lines that name a dependency or the version, since a build script is a program."""
    old, new = before.splitlines(), after.splitlines()
    lines: list[str] = []
    for tag, start, end, new_start, new_end in difflib.SequenceMatcher(None, old, new, autojunk=False).get_opcodes():
        were, are = old[start:end], new[new_start:new_end]
        if tag == "equal" or all(map(_GRADLE_DEPENDENCY.fullmatch, were + are)):
            lines += are
        else:
            lines += were
    return None if lines == new else "\n".join(lines)


def _version_catalog(before: str, after: str) -> str | None:
    new = tomllib.loads(after)
    restored = _put_back(tomllib.loads(before), new, ["plugins"])
    return None if restored == new else tomlkit.dumps(restored)


_BY_NAME: dict[str, Callable[[str, str], str | None]] = {
    "pyproject.toml": _pyproject,
    "Cargo.toml": _cargo,
    "go.mod": _go_mod,
    "package.json": _package,
    "setup.cfg": _setup_cfg,
    "setup.py": _setup_py,
    "pom.xml": _pom,
    "build.gradle": _gradle,
    "build.gradle.kts": _gradle,
    "libs.versions.toml": _version_catalog,
}
