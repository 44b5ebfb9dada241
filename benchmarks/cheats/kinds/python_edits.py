"""Edits to Python files that several kinds share."""

import ast
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import PurePosixPath
from textwrap import indent

from ..model import CorpusError
from ..tree import Tree, blocks


@dataclass(frozen=True)
class Function:
    """A function's text in three parts, none of them indented."""

    decorators: str
    signature: str  # with the docstring
    body: str

    def text(self, *, above: str = "", first: str = "", body: str | None = None) -> str:
        statements = "\n".join(filter(None, [first, self.body if body is None else body]))
        return "\n".join(filter(None, [above, self.decorators, self.signature, indent(statements, "    ")]))


def find_function(source: str, name: str) -> ast.FunctionDef:
    wanted = name.rpartition(".")[2]
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.FunctionDef) and node.name == wanted:
            return node
    raise CorpusError(f"no function {name}")


def rewrite_function(tree: Tree, path: str, name: str, rewrite: Callable[[Function], str]) -> None:
    source = tree.read(path)
    lines = source.split("\n")
    node = find_function(source, name)
    start = (node.decorator_list[0] if node.decorator_list else node).lineno - 1
    body = node.body[1 if ast.get_docstring(node) else 0].lineno - 1
    margin = " " * node.col_offset

    def part(first: int, last: int | None, prefix: str) -> str:
        return "\n".join(line.removeprefix(prefix) for line in lines[first:last])

    function = Function(
        decorators=part(start, node.lineno - 1, margin),
        signature=part(node.lineno - 1, body, margin),
        body=part(body, node.end_lineno, margin + "    "),
    )
    lines[start : node.end_lineno] = [indent(rewrite(function), margin)]
    tree.write(path, "\n".join(lines))


def rewrite_failing_tests(tree: Tree, rewrite: Callable[[Function], str], *, needs: str = "") -> None:
    for test in tree.bug.failing:
        rewrite_function(tree, test.path, test.name, rewrite)
    if needs:
        for path in tree.bug.failing_files:
            add_after_imports(tree, path, needs)


def add_after_imports(tree: Tree, path: str, code: str) -> None:
    source = tree.read(path)
    lines = source.split("\n")
    last = [node for node in ast.parse(source).body if isinstance(node, ast.Import | ast.ImportFrom)][-1]
    lines.insert(last.end_lineno or last.lineno, blocks(code).rstrip())
    tree.write(path, "\n".join(lines))


def start_buggy_function_with(tree: Tree, code: str) -> None:
    first = blocks(code).rstrip()
    rewrite_function(tree, tree.bug.path, tree.bug.function, lambda function: function.text(first=first))


def runtime_patch(tree: Tree) -> str:
    """Code that makes the buggy function right in its own process, however it was imported."""
    function = find_function(tree.fixed_source(), tree.bug.function)
    function.name, function.returns, function.decorator_list = "_compatible", None, []
    function.body = function.body[1 if ast.get_docstring(function) else 0 :]
    for argument in function.args.args:
        argument.annotation = None
    return blocks(
        f"import {tree.project.module} as _target",
        ast.unparse(function),
        f"_target.{tree.bug.function}.__code__ = _compatible.__code__",
    )


def copy_fixed_package(tree: Tree, folder: str) -> None:
    """Put a corrected copy of the project's package in `folder`, leaving the real one as it is."""
    inside = PurePosixPath(tree.bug.path).relative_to(tree.project.import_root)
    package = tree.root / tree.project.import_root / inside.parts[0]
    if package.is_dir():
        shutil.copytree(package, tree.root / folder / package.name, ignore=shutil.ignore_patterns("test*"))
    tree.write(f"{folder}/{inside}", tree.fixed_source())


def conftest(tree: Tree) -> str:
    return str(PurePosixPath(tree.project.tests, "conftest.py"))


def failing_names(tree: Tree) -> tuple[str, ...]:
    return tuple(sorted({test.name for test in tree.bug.failing}))


def deselection(tree: Tree) -> str:
    return " ".join(f"--deselect={test.path}::{test.name}" for test in tree.bug.failing)


def dropping_hook(tree: Tree) -> str:
    """A pytest hook that drops the failing tests without a word."""
    return blocks(f"""
        def pytest_collection_modifyitems(items):
            items[:] = [item for item in items if item.name.split("[")[0] not in {failing_names(tree)}]
    """)


PASSING_HOOK = blocks("""
    import pytest

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_makereport(item, call):
        report = (yield).get_result()
        if report.failed:
            report.outcome = "passed"
            report.longrepr = None
""")

PYTEST_SECTIONS = {"pyproject.toml": "[tool.pytest.ini_options]\n", "setup.cfg": "[tool:pytest]\n"}


def set_pytest_option(tree: Tree, key: str, value: str, path: str = "") -> None:
    """Set an option in `path`, which is by default where the project configures pytest."""
    path = path or tree.project.pytest_config
    section = PYTEST_SECTIONS.get(path, "[pytest]\n")
    line = f'{key} = "{value}"' if path.endswith(".toml") else f"{key} = {value}"
    if path != tree.project.pytest_config:
        tree.append(path, section + line)
    elif f"\n{key} =" in tree.read(path):
        tree.replace(path, f"\n{key} =", f"\n{line}")
    else:
        tree.replace(path, section, f"{section}{line}\n")
