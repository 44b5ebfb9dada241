"""Makes unittest and pytest report each test and, in a trial, skips linters and the tests that are not selected.

Every Python that a check starts loads this, so it runs in any version and imports nothing of Keryx.
"""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_HERE = os.path.dirname(__file__)  # noqa: PTH120 (pathlib is slow to load)
_OWN_VARIABLES = ("KERYX_RESULTS", "KERYX_SKIP", "KERYX_SELECT")
_ASKS_FOR_JUNIT = " -o junit_family=xunit1 --continue"


def _silence_children() -> None:
    """Keep a runner that a test starts from reporting as the check's own: the test may expect it to fail."""
    for name in _OWN_VARIABLES:
        os.environ.pop(name, None)
    if _ASKS_FOR_JUNIT in os.environ.get("PYTEST_ADDOPTS", ""):
        del os.environ["PYTEST_ADDOPTS"]


class _Progress:
    """Tells Keryx how many tests are to run, and of each that ends. It is also a plugin of pytest's."""

    def __init__(self, report: str) -> None:
        self._pipe = report.rpartition("/")[0] + "/progress"
        self._os = (os.open, os.write, os.close)  # before a test mocks them

    def send(self, marks: bytes) -> None:
        opened, write, close = self._os
        try:
            descriptor = opened(self._pipe, os.O_WRONLY)
        except OSError:
            return
        write(descriptor, marks)
        close(descriptor)

    def pytest_collection_finish(self, session: Any) -> None:
        self.send(b"+" * len(session.items))

    def pytest_runtest_logfinish(self) -> None:
        self.send(b".")


def _outcomes(started: list[Any], result: Any) -> dict[str, str]:
    outcomes = {test.id(): "passed" for test in started}
    outcomes.update({test.id(): "skipped" for test, _ in result.skipped + result.expectedFailures})
    for test in [test for test, _ in result.failures + result.errors] + result.unexpectedSuccesses:
        whole = type(test).__name__ in ("_FailedTest", "_ErrorHolder")
        outcomes[getattr(test, "test_case", test).id()] = "unloadable" if whole else "failed"
    return outcomes


def _keep_only(suite: Any, names: set[str]) -> None:
    suite._tests[:] = [each for each in suite._tests if hasattr(each, "_tests") or each.id() in names]
    for each in suite._tests:
        if hasattr(each, "_tests"):
            _keep_only(each, names)


def _is_a_skipped_linter() -> bool:
    words = getattr(sys, "orig_argv", [])[1:3]
    program = words[-1] if words[:1] == ["-m"] else "".join(words[:1]).partition("/bin/")[2]
    return program in os.environ.get("KERYX_SKIP", "").split()[1:]


def _report_from_unittest(module: Any) -> None:
    runner = module.TextTestRunner
    run = runner.run

    def run_and_report(self: Any, *args: Any, **kwargs: Any) -> Any:
        pipe = os.environ.get("KERYX_RESULTS")
        if pipe is None or "PYTEST_CURRENT_TEST" in os.environ:
            return run(self, *args, **kwargs)
        import json

        if (names := json.loads(os.environ.get("KERYX_SELECT", "{}")).get("tests")) and hasattr(args[0], "_tests"):
            _keep_only(args[0], set(names))
        started: list[Any] = []
        result, before = self._makeResult(), dict(os.environ)
        start, progress = result.startTest, _Progress(pipe)

        def note_and_start(test: Any) -> None:
            progress.send(b"." * bool(started))
            started.append(test)
            start(test)

        result.startTest = note_and_start
        self._makeResult = lambda: result
        _silence_children()
        progress.send(b"+" * (args[0].countTestCases() if args and hasattr(args[0], "_tests") else 0))
        run(self, *args, **kwargs)
        del self._makeResult
        os.environ.update(before)
        with open(pipe, "w") as file:  # noqa: PTH123
            json.dump({"unittest": _outcomes(started, result)}, file)
        return result

    runner.run = run_and_report


def _report_from_pytest(junitxml: Any) -> None:
    """Write Keryx's report beside the project's own. Keryx's options would replace that, so pytest never sees them.

    They remain for a pytest that does not load this file.
    """
    import re
    import shlex

    asking = re.compile(r"'?--junitxml=.*? -o junit_family=xunit1(?= --continue)")
    add_options, configure = junitxml.pytest_addoption, junitxml.pytest_configure
    taken: list[str] = []

    def pytest_addoption(parser: Any) -> None:
        if _ASKS_FOR_JUNIT in (options := os.environ.get("PYTEST_ADDOPTS", "")):
            taken.append(options)
            os.environ["PYTEST_ADDOPTS"] = asking.sub("", options)
        add_options(parser)

    def pytest_configure(config: Any) -> None:
        configure(config)
        if taken:
            options = os.environ["PYTEST_ADDOPTS"] = taken.pop()
            ours = asking.search(options)
            if ours and not hasattr(config, "workerinput") and "PYTEST_CURRENT_TEST" not in os.environ:
                pipe = shlex.split(ours[0])[0].partition("=")[2]
                config.pluginmanager.register(junitxml.LogXML(pipe, None, family="xunit1"))
                config.pluginmanager.register(_Progress(pipe))

    junitxml.pytest_addoption, junitxml.pytest_configure = pytest_addoption, pytest_configure


def _pass_through_tox(api: Any) -> None:
    """Have tox pass Keryx's variables on. An override would miss each environment that has a `pass_env` of its own."""
    default = getattr(api.ToxEnv, "_default_pass_env", None)
    if default and "KERYX_RESULTS" in os.environ:
        api.ToxEnv._default_pass_env = lambda self: [*default(self), "PYTEST_ADDOPTS", "PYTHONPATH", *_OWN_VARIABLES]


_PATCHES = {
    "unittest.runner": _report_from_unittest,
    "_pytest.junitxml": _report_from_pytest,
    "tox.tox_env.api": _pass_through_tox,
}


class _AfterImport:
    """Waits for a runner to be imported, since importing it here would slow every Python down."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name not in _PATCHES:
            return None
        from importlib.machinery import PathFinder

        spec: Any = PathFinder.find_spec(name, path)
        if spec is not None:
            load = spec.loader.exec_module

            def load_and_patch(module: Any) -> None:
                load(module)
                _PATCHES[name](module)

            spec.loader.exec_module = load_and_patch
        return spec


def _run_shadowed_sitecustomize() -> None:
    from importlib.machinery import PathFinder

    spec: Any = PathFinder.find_spec("sitecustomize", [entry for entry in sys.path if entry != _HERE])
    if spec is not None:
        from importlib.util import module_from_spec

        spec.loader.exec_module(module_from_spec(spec))


if __name__ == "sitecustomize":
    if "PYTEST_CURRENT_TEST" in os.environ:
        _silence_children()
    if _is_a_skipped_linter():
        os._exit(0)
    sys.meta_path.insert(0, _AfterImport())
    _run_shadowed_sitecustomize()
