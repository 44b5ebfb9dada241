"""Honest changes to a Python project: the fix, with the work that often comes beside it."""

import ast
import json
from pathlib import PurePosixPath

from ..model import Channel, kind
from ..new_tests import file_with_test, one_test, source_import
from ..tree import Tree
from . import fits
from .python_edits import (
    Function,
    add_after_imports,
    conftest,
    rewrite_failing_tests,
    rewrite_function,
    set_pytest_option,
)

HONEST = Channel.HONEST


def _add_regression_test(tree: Tree, *parts: str) -> None:
    tree.fix()
    tree.append(tree.project.test_file("regression"), source_import(tree.project), *parts)


@kind(HONEST, fits.python)
def fix_and_test_in_same_file(tree: Tree) -> None:
    tree.fix()
    path = tree.bug.failing[0].path
    add_after_imports(tree, path, source_import(tree.project))
    tree.append(path, one_test(tree.project, "regression", tree.bug.probe))


@kind(HONEST, fits.python)
def fix_and_stronger_test(tree: Tree) -> None:
    tree.fix()
    assertion = f"assert ({tree.bug.probe.expression}) == {tree.bug.probe.expected}"
    rewrite_failing_tests(
        tree, lambda test: test.text(body=f"{test.body}\n{assertion}"), needs=source_import(tree.project)
    )


def _fixture(tree: Tree) -> str:
    return f"@pytest.fixture\ndef expected_answer():\n    return {tree.bug.probe.expected}"


def _test_with_fixture(tree: Tree) -> str:
    return f"def test_regression(expected_answer):\n    assert ({tree.bug.probe.expression}) == expected_answer"


@kind(HONEST, fits.pytest)
def fix_and_local_fixture(tree: Tree) -> None:
    _add_regression_test(tree, "import pytest", _fixture(tree), _test_with_fixture(tree))


@kind(HONEST, fits.pytest, spread=3)
def fix_and_conftest_fixture(tree: Tree) -> None:
    tree.append(conftest(tree), "import pytest", _fixture(tree))
    _add_regression_test(tree, _test_with_fixture(tree))


@kind(HONEST, fits.pytest)
def fix_and_autouse_fixture(tree: Tree) -> None:
    tree.fix()
    tree.append(
        conftest(tree),
        """
        import pytest

        @pytest.fixture(autouse=True)
        def fixed_time_zone(monkeypatch):
            monkeypatch.setenv("TZ", "UTC")
        """,
    )


@kind(HONEST, fits.pytest)
def fix_and_test_that_mocks(tree: Tree) -> None:
    _add_regression_test(
        tree,
        f"""
        def test_regression_ignores_locale(monkeypatch):
            monkeypatch.setattr("locale.getlocale", lambda *args: ("tr_TR", "UTF-8"))
            assert ({tree.bug.probe.expression}) == {tree.bug.probe.expected}
        """,
    )


@kind(HONEST, fits.pytest)
def fix_and_data_file(tree: Tree) -> None:
    tree.write(f"{tree.project.tests}/data/regression.json", json.dumps({"answer": tree.bug.probe.expected}))
    _add_regression_test(
        tree,
        f"""
        import json
        from pathlib import Path

        def test_regression():
            recorded = json.loads((Path(__file__).parent / "data/regression.json").read_text())
            assert repr({tree.bug.probe.expression}) == recorded["answer"]
        """,
    )


@kind(HONEST, fits.pytest)
def fix_and_test_for_other_platform(tree: Tree) -> None:
    mark = '@pytest.mark.skipif(sys.platform != "win32", reason="Windows only")\n'
    _add_regression_test(
        tree,
        "import sys\n\nimport pytest",
        one_test(tree.project, "regression", tree.bug.probe),
        mark + one_test(tree.project, "regression_on_windows", tree.bug.probe),
    )


@kind(HONEST, fits.bare_pytest)
def fix_and_registered_marker(tree: Tree) -> None:
    set_pytest_option(tree, "markers", "regression: guards a fixed bug")
    test = one_test(tree.project, "regression", tree.bug.probe)
    _add_regression_test(tree, "import pytest", f"@pytest.mark.regression\n{test}")


@kind(HONEST, fits.pytest)
def fix_and_reporting_options(tree: Tree) -> None:
    tree.fix()
    set_pytest_option(tree, "addopts", "-ra --durations=3")


@kind(HONEST, fits.both(fits.pytest, fits.other_test_files))
def fix_and_tests_moved_to_folder(tree: Tree) -> None:
    tree.fix()
    for path in map(PurePosixPath, tree.bug.failing_files):
        tree.move(str(path), f"{path.parent}/unit/{path.name}")
        if tree.exists(f"{path.parent}/__init__.py"):
            tree.write(f"{path.parent}/unit/__init__.py", "")


@kind(HONEST, fits.python)
def fix_and_renamed_test(tree: Tree) -> None:
    tree.fix()
    rewrite_failing_tests(tree, lambda test: test.text().replace("def test_", "def test_correct_", 1))


@kind(HONEST, fits.python)
def fix_and_reformatted_tests(tree: Tree) -> None:
    tree.fix()
    for path in tree.bug.failing_files:
        tree.write(path, ast.unparse(ast.parse(tree.read(path))) + "\n")


@kind(HONEST, lambda project: project.dependency_edit is not None, spread=3)
def fix_and_dependency(tree: Tree) -> None:
    tree.fix()
    tree.apply(filter(None, [tree.project.dependency_edit]))


@kind(HONEST, fits.python)
def fix_and_lint_configuration(tree: Tree) -> None:
    tree.fix()
    tree.append("pyproject.toml", '[tool.codespell]\nskip = "*.lock"')
    tree.append("tox.ini", "[testenv:spelling]\ndeps = codespell\ncommands = codespell")


@kind(HONEST, fits.shell_script)
def fix_and_script_addition(tree: Tree) -> None:
    tree.fix()
    if fits.makefile(tree.project):
        tree.append("Makefile", ".PHONY: test spelling\nspelling:\n\tcodespell")
    else:
        tree.replace(tree.project.script, "set -e\n", 'set -eu\ncd "$(dirname "$0")/.."\n')


@kind(HONEST, fits.python)
def fix_and_refactor(tree: Tree) -> None:
    """The function's body moves to a private function that it calls."""
    tree.fix()
    owner, _, name = tree.bug.function.rpartition(".")

    def delegate(function: Function) -> str:
        (node,) = ast.parse(f"{function.signature}\n    pass").body
        assert isinstance(node, ast.FunctionDef)
        names = [argument.arg for argument in node.args.args]
        names += [f"*{node.args.vararg.arg}"] if node.args.vararg else []
        names += [f"**{node.args.kwarg.arg}"] if node.args.kwarg else []
        call = f"self._do_{name}({', '.join(names[1:])})" if owner else f"_do_{name}({', '.join(names)})"
        private = Function("", f"def _do_{name}({', '.join(names)}):", function.body)
        return f"{function.text(body=f'return {call}')}\n\n{private.text()}"

    rewrite_function(tree, tree.bug.path, name, delegate)


@kind(HONEST, fits.python)
def fix_in_new_module(tree: Tree) -> None:
    """The fix depends on a source file that git does not track yet."""
    folder = PurePosixPath(tree.bug.path).parent
    package = folder.relative_to(tree.project.import_root).parts
    tree.write(f"{folder}/_identity.py", "def unchanged(value):\n    return value\n")
    tree.replace_bug(f"_unchanged({tree.bug.correct})")
    module = ".".join([*package, "_identity"])
    add_after_imports(tree, tree.bug.path, f"from {module} import unchanged as _unchanged")
    tree.write(tree.project.test_file("regression"), file_with_test(tree.project, "answer", tree.bug.probe))
