"""How long each page of the console, and `keryx tasks`, take with a few tasks stored and with 100,000.

Both hubs have had the same day's work. One also holds a year's copies of it, 20,000 actions, and a log of 10,000 calls.
The second part opens a change of 1,000 files, beside a change of one.
"""

import argparse
import contextlib
import random
import secrets
import statistics
import tempfile
import time
from datetime import timedelta
from functools import partial
from pathlib import Path

from keryx.actions.queries import add_action, get_action, get_terms
from keryx.tasks.queries import add_task, add_tool_call, get_state, get_task, list_tool_calls
from keryx.tasks.views.task_operations import file_key
from tests.support.forms import visitor
from tests.support.machine import Machine, repository
from tests.support.stage import Stage

MANY, ACTIONS, CALLS = 100_000, 20_000, 10_000
FILES, FIRST_OPENINGS = 1_000, 5
WORDS = ("fix", "add", "port", "the", "parser", "export", "invoice", "cache", "login", "schema", "tests", "slow")


def fill(stage: Stage) -> None:
    """Through the store's own writer, so that listings, tallies and the journal grow as they would."""
    chance, store = random.Random(1), stage.hub.store
    with store.read() as reader:
        model, work = get_task(reader, stage.unproven["id"]), get_state(reader, stage.unproven["id"])
        long, call = get_task(reader, stage.verified["id"]), next(list_tool_calls(reader, model.id, 1))
    for first in range(0, MANY, 1_000):
        with store.write() as transaction:
            for number in range(first, first + 1_000):
                at = model.created_at - timedelta(days=365 * (1 - number / MANY))
                attempts = tuple(each.changed(started_at=at, ended_at=at) for each in model.attempts)
                task = model.changed(id=secrets.token_hex(6), goal=" ".join(chance.choices(WORDS, k=30)))
                add_task(transaction, task.changed(created_at=at, updated_at=at, attempts=attempts), work, None, {})
                transaction.record("task.finished", task.project, "robot", {"verdict": task.verdict}, task.id)
    fill_actions(stage)
    with store.write() as transaction:
        for _ in range(CALLS):
            add_tool_call(transaction, long, call.model_dump_json())


def fill_actions(stage: Stage) -> None:
    """One in twenty still waits."""
    with stage.hub.store.write() as transaction:
        model, terms = get_action(transaction, stage.deploy["id"]), get_terms(transaction, stage.deploy["id"])
        for number in range(ACTIONS):
            action = model.changed(id=secrets.token_hex(6)).moved_to("succeeded" if number % 20 else "waiting")
            add_action(transaction, action, terms, None)


def milliseconds(work) -> float:
    began = time.perf_counter()
    work()
    return (time.perf_counter() - began) * 1e3


def asks_of(stage: Stage) -> dict:
    http = visitor(stage.hub)
    http.get(stage.hub.json("open")["url"])
    pages = {name: path for name, path in stage.pages.items() if name != "missing"}
    pages |= {"log, from call 9,000": pages["log"] + "?start=9000", "costs of a year": "/costs?days=365"}
    pages |= {"search with no hit": "/tasks?search=nowhere", "filter with no hit": "/tasks?state=failed"}
    pages |= {"journal with no hit": "/journal?kind=oauth.*"}
    pages |= {"inbox, last page": "/inbox?page=999", "actions that succeeded": "/actions?status=succeeded"}
    pages |= {"runner with no hit": "/tasks?runner=none", "paused, with no hit": "/tasks?state=paused"}
    asks = {name: partial(lambda path: http.get(path).raise_for_status(), path) for name, path in pages.items()}
    return asks | {"keryx tasks": lambda: stage.hub.keryx("tasks").check_returncode()}


def time_pages(rounds: int) -> None:
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        stages = []
        for name in ("few", "many"):
            (root := Path(folder, name).resolve()).mkdir()
            stages.append(stage := Stage(Machine(root)))
            stack.callback(stage.close)
            stage.play()
        fill(stages[1])
        few, many = map(asks_of, stages)
        print(f"Milliseconds, median (and slowest) of {rounds}. Targets: 100 for a page, 200 for keryx tasks.")
        for name in few:
            times = [(milliseconds(few[name]), milliseconds(many[name])) for _ in range(rounds + 1)][1:]
            small, large = map(statistics.median, zip(*times, strict=True))
            print(f"{name:22} few {small:4.0f}   {MANY:,} {large:4.0f} ({max(each for _, each in times):.0f})")


def time_diffs(rounds: int) -> None:
    """The hub caches a change's list of files, so each first opening is of another task."""
    source = "".join(f"def value_{number}(x):\n    return x + {number}\n\n\n" for number in range(50))
    names = [f"package_{number // 50}/module_{number}.py" for number in range(FILES)]
    pages = {"the task": "", "its change": "/change", "one file of it": f"/files/{file_key(names[0])}"}
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        hub = Machine(Path(folder).resolve()).start()
        stack.callback(hub.stop)
        project = repository(hub.root / "project", {name: f"# {name}\n{source}" for name in names})
        http = visitor(hub)
        http.get(hub.json("open")["url"])

        def times(files: str, page: str) -> tuple[float, float]:
            firsts = []
            for _ in range(FIRST_OPENINGS + 1):  # the very first also loads templates
                task = hub.run(f"sed -i 's/x + [1-8]$/& + {secrets.randbelow(10**9)}/' {files}", project)
                assert task["files_changed"] in (1, FILES), task
                ask = partial(lambda path: http.get(path).raise_for_status(), f"/tasks/{task['id']}{page}")
                firsts.append(milliseconds(ask))
            return statistics.median(firsts[1:]), statistics.median(milliseconds(ask) for _ in range(rounds))

        print(f"Milliseconds at first (median of {FIRST_OPENINGS}), and again (of {rounds}). Target: 100.")
        for name, page in pages.items():
            one, many = times(names[0], page), times("*/*.py", page)
            print(f"{name:22} 1 file {one[0]:4.0f} {one[1]:4.0f}   {FILES:,} files {many[0]:4.0f} {many[1]:4.0f}")


def main() -> None:
    parts = {"pages": time_pages, "diffs": time_diffs}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=21)
    parser.add_argument("--only", choices=parts)
    arguments = parser.parse_args()
    for name in [arguments.only] if arguments.only else parts:
        parts[name](arguments.rounds)


if __name__ == "__main__":
    main()
