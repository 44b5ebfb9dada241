"""The kinds of runner."""

import subprocess
import sys

import pytest

from keryx.runners.protocol import Runner, runner_class
from keryx.runners.registry import RUNNER_KINDS


def loaded_by(code):
    done = subprocess.run([sys.executable, "-c", f"import sys; {code}; print(*sys.modules)"], capture_output=True)
    assert not done.returncode, done.stderr
    return set(done.stdout.decode().split())


@pytest.mark.parametrize("kind", RUNNER_KINDS)
def test_each_kind_names_a_complete_runner(kind):
    implementation = runner_class(RUNNER_KINDS[kind].model_construct())
    assert issubclass(implementation, Runner) and not implementation.__abstractmethods__


def test_reading_the_settings_loads_no_implementation():
    loaded = loaded_by("from keryx.runners.registry import RunnerPoolSettings; RunnerPoolSettings()")
    assert not loaded & {"asyncio", "httpx2", "a2a", "keryx.sandbox.sandbox", "keryx.runners.protocol"}


def test_the_runners_load_their_slow_or_optional_libraries_only_for_a_turn():
    modules = ", ".join(each.implementation.partition(":")[0] for each in RUNNER_KINDS.values())
    assert not loaded_by(f"import {modules}") & {"httpx2", "a2a"}
