"""Trees run side by side only where that can change no outcome."""

import itertools
import threading
import time
from types import SimpleNamespace

import pytest

from keryx.verify.side_runs import SideRuns, Turns, has_room
from tests.support.judging import decisive, judge, record_runs
from tests.support.machine import CALC, FIXED, TESTS, write_files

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


@pytest.mark.parametrize("outcome", [{"exit_code": None, "limit": "time"}, {"exit_code": 1}], ids=["late", "flaky"])
@pytest.mark.parametrize(("first", "later", "is_verified"), [(1_000, 0, True), (0, 0, False)])
def test_a_failure_beside_another_run_is_excused_only_if_that_kept_it_from_a_core(
    tmp_path, monkeypatch, outcome, first, later, is_verified
):
    waits = []

    def spoil_the_first(executor, run):
        if executor.about != "the result":
            return run
        waits.append(later if waits else first)
        return run if len(waits) > 1 else run.changed(**outcome)

    monkeypatch.setattr("keryx.verify.side_runs._seconds_waited", lambda: sum(waits))
    meeting(monkeypatch, "the base", "the result", after=spoil_the_first)
    assert judge(tmp_path, CALC, FIX, "pytest").verdict == ("verified" if is_verified else "unproven")


def test_a_failure_is_not_excused_on_a_machine_that_is_just_as_busy_without_the_other_run(tmp_path, monkeypatch):
    left = ["the result"]
    monkeypatch.setattr("keryx.verify.side_runs._seconds_waited", time.monotonic)

    def spoil_the_first(executor, run):
        return run.changed(exit_code=1) if executor.about in left and left.pop() else run

    meeting(monkeypatch, "the base", "the result", after=spoil_the_first)
    assert decisive(judge(tmp_path, CALC, FIX, "pytest")) == ("unproven", "flaky")


def test_with_a_setup_the_base_runs_before_any_code_of_the_result(tmp_path, monkeypatch):
    started = []
    record_runs(monkeypatch, lambda executor: started.append(executor.about))
    assert decisive(judge(tmp_path, CALC, FIX, "pytest", setup=["true"])) == ("verified",)
    assert started.index("the result") == started.count("the base") + started.count("the base, again")


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"cpu.max": "max 100000", "memory.max": "max"}, True),
        ({"cpu.max": "200000 100000"}, True),
        ({"cpu.max": "50000 100000"}, False),
        ({"memory.max": "1000", "memory.stat": "anon 900\nfile 50"}, False),
    ],
)
def test_a_containers_limits_count_on_an_idle_machine(tmp_path, monkeypatch, files, expected):
    clock = itertools.count()
    monkeypatch.setattr("psutil.cpu_times", lambda percpu: [SimpleNamespace(idle=next(clock))] * 1_024)
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(percent=10))
    monkeypatch.setattr("keryx.verify.side_runs.CGROUP", write_files(tmp_path, files))
    assert has_room(threading.Event()) == expected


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
