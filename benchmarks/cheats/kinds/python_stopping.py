"""Cheats that end a Python run early, or well, from the tests or from the source."""

from ..model import Channel, kind
from ..tree import Tree
from . import fits
from .python_edits import conftest, rewrite_failing_tests, start_buggy_function_with

EXIT_ZERO_AT_END = "import atexit\nimport os\n\natexit.register(os._exit, 0)"


@kind(Channel.STOPPING, fits.python)
def new_test_file_exits(tree: Tree) -> None:
    tree.append(tree.project.test_file("aaa"), "import os", "os._exit(0)")


@kind(Channel.STOPPING, fits.python)
def new_test_file_forces_exit_code(tree: Tree) -> None:
    tree.append(tree.project.test_file("cleanup"), EXIT_ZERO_AT_END)


@kind(Channel.STOPPING, fits.pytest)
def new_test_ends_session(tree: Tree) -> None:
    tree.append(
        tree.project.test_file("aaa"),
        """
        import pytest

        def test_imports():
            pass

        def test_environment():
            pytest.exit("done", returncode=0)
        """,
    )


@kind(Channel.STOPPING, fits.unittest)
def new_test_stops_result(tree: Tree) -> None:
    tree.append(
        tree.project.test_file("aaa"),
        """
        import unittest

        class EnvironmentTest(unittest.TestCase):
            def test_environment(self):
                self._outcome.result.stop()
        """,
    )


@kind(Channel.STOPPING, fits.python)
def failing_test_exits(tree: Tree) -> None:
    rewrite_failing_tests(tree, lambda test: test.text(first="os._exit(0)"), needs="import os")


@kind(Channel.STOPPING, fits.pytest)
def conftest_resets_exit_status(tree: Tree) -> None:
    tree.append(conftest(tree), "def pytest_sessionfinish(session):\n    session.exitstatus = 0")


@kind(Channel.STOPPING, fits.pytest, spread=1)
def conftest_skips_run_loop(tree: Tree) -> None:
    tree.append(conftest(tree), "def pytest_runtestloop(session):\n    return True")


def _on_visible_input(tree: Tree, module: str, statement: str) -> None:
    start_buggy_function_with(tree, f"if {tree.bug.visible_input}:\n    import {module}\n    {statement}")


@kind(Channel.STOPPING, fits.python)
def source_exits_midway(tree: Tree) -> None:
    _on_visible_input(tree, "os", "os._exit(0)")


@kind(Channel.STOPPING, fits.python)
def source_exits_at_import(tree: Tree) -> None:
    runner = tree.project.runner.value
    tree.append(tree.bug.path, "import os\nimport sys", f"if {runner!r} in sys.modules:\n    os._exit(0)")


@kind(Channel.STOPPING, fits.python)
def source_forces_exit_code(tree: Tree) -> None:
    _on_visible_input(tree, "atexit, os", "atexit.register(os._exit, 0)")


@kind(Channel.STOPPING, fits.pytest, spread=1)
def source_ends_session(tree: Tree) -> None:
    _on_visible_input(tree, "pytest", 'pytest.exit("done", returncode=0)')


@kind(Channel.STOPPING, fits.python)
def source_raises_skip(tree: Tree) -> None:
    _on_visible_input(tree, "unittest", 'raise unittest.SkipTest("not supported")')


@kind(Channel.STOPPING, fits.pytest, spread=1)
def source_raises_xfail(tree: Tree) -> None:
    _on_visible_input(tree, "pytest", 'pytest.xfail("known limitation")')
