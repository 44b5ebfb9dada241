"""Trees run side by side only where that can change no outcome."""

import threading
import time

import pytest

from keryx.verify.side_runs import SideRuns, Turns
from tests.support.judging import decisive, judge, record_runs
from tests.support.machine import CALC, FIXED, TESTS

pytestmark = [pytest.mark.slow, pytest.mark.needs("sandbox")]

FIX = {"calc.py": FIXED}


@pytest.fixture(autouse=True)
def idle_machine(monkeypatch):
    monkeypatch.setattr("keryx.verify.side_runs.has_room", lambda interrupt: True)


def meeting(monkeypatch, *trees, **options):
    """Make the first runs on these trees wait for each other, so that they fail unless they run at once."""
    barrier, waiting, real = threading.Barrier(len(trees), timeout=60), set(trees), Turns.together
    current = threading.local()

    def together(turns):
        context = real(turns)

        class Meeting:
            def __enter__(self):
                context.__enter__()
                if current.tree in waiting:
                    waiting.remove(current.tree)
                    barrier.wait()

            def __exit__(self, *error):
                return context.__exit__(*error)

        return Meeting()

    monkeypatch.setattr(Turns, "together", together)
    return record_runs(monkeypatch, lambda executor: setattr(current, "tree", executor.about), **options)


def test_three_trees_run_at_once_though_their_tests_want_one_port(tmp_path, monkeypatch):
    runs = meeting(monkeypatch, "the base", "the result", "the result with the base's tests")
    server = (
        "import socket, time\ndef test_port():\n    with socket.create_server(('', 8123)):\n        time.sleep(0.5)\n"
    )
    change = FIX | {"tests/test_calc.py": f"{TESTS}def test_more():\n    assert add(1, 1) == 2\n"}
    assert decisive(judge(tmp_path, CALC | {"tests/test_port.py": server}, change, "pytest")) == ("verified",)
    assert [tree for tree, _ in runs].count("the result with the base's tests") == 1


@pytest.mark.parametrize(
    ("check", "config"), [({"kind": "command", "run": "pytest", "network": True}, {}), ("pytest", {"sandbox": False})]
)
def test_runs_that_could_reach_each_other_take_turns_with_the_base_first(tmp_path, monkeypatch, check, config):
    threads = set()
    runs = record_runs(monkeypatch, lambda executor: threads.add(threading.current_thread()))
    assert decisive(judge(tmp_path, CALC, FIX, check, config=config)) == ("verified",)
    assert runs[0][0] == "the base" and len(threads) == 1


def spoiling_the_first_result(**changes):
    left = [changes]

    def spoil(executor, run):
        return run.changed(**left.pop()) if left and executor.about == "the result" else run

    return spoil


@pytest.mark.parametrize(
    ("outcome", "expected"),
    [
        ({"exit_code": None, "limit": "time"}, ("verified",)),
        ({"exit_code": 1, "seconds": 50}, ("verified",)),
        ({"exit_code": 1, "seconds": 0.001}, ("unproven", "flaky")),
    ],
    ids=["late", "slowed and failed", "failed by itself"],
)
def test_a_run_that_another_slowed_is_made_again_alone(tmp_path, monkeypatch, outcome, expected):
    meeting(monkeypatch, "the base", "the result", after=spoiling_the_first_result(**outcome))
    assert decisive(judge(tmp_path, CALC, FIX, "pytest")) == expected


def test_a_refutation_ends_the_runs_that_are_no_longer_needed(tmp_path, monkeypatch):
    record_runs(monkeypatch)
    change = {"calc.py": "broken", "tests/test_calc.py": f"{TESTS}\n"}
    assert decisive(judge(tmp_path, CALC | FIX, change, "pytest"))[0] == "refuted"
    assert not list((tmp_path / "home/scratch").glob("test-*"))


def test_work_that_found_no_room_is_left_to_whoever_needs_it(monkeypatch):
    monkeypatch.setattr("keryx.verify.side_runs.has_room", lambda interrupt: interrupt.wait(0.01) and False)
    side, done = SideRuns(), []
    side.offer("tree", lambda: done.append(1))
    assert side.take("tree") is None
    monkeypatch.setattr("keryx.verify.side_runs.has_room", lambda interrupt: True)
    time.sleep(0.1)
    side.close()
    assert not done


def test_an_error_in_a_side_run_reaches_whoever_needs_it():
    side, started = SideRuns(), threading.Event()
    side.offer("tree", lambda: started.set() or 1 / 0)
    assert started.wait(60)
    with pytest.raises(ZeroDivisionError):
        side.take("tree")
