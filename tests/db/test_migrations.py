import contextlib
import fcntl
import importlib
import os
import sqlite3
from pathlib import Path

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from keryx.app.config import open_store
from keryx.core.errors import Unavailable
from keryx.core.home import Home
from keryx.core.principals import AgentLimits, Reach
from keryx.db.journal import events_of
from keryx.db.schema import metadata
from keryx.snapshots.capture import capture_base
from keryx.snapshots.store import SnapshotStore
from keryx.tasks.queries import list_tasks
from keryx.transcripts.records import ToolCall
from tests.support.machine import write_files
from tests.support.missions import step


def test_the_migrations_add_up_to_the_schema(home):
    with open_store(home).read() as reader:
        but_full_text = {"include_name": lambda name, *_: not (name or "").startswith("notes_text")}
        assert compare_metadata(MigrationContext.configure(reader.connection, opts=but_full_text), metadata) == []


def test_every_row_belongs_to_a_project():
    of_the_hub = ("journal_head", "oauth_clients", "oauth_asks", "hubs", "shared_files", "subscriptions")
    of_the_hub += ("untrusted_restore",)
    assert not any(table.c.project.nullable for table in metadata.tables.values() if table.name not in of_the_hub)


def test_a_home_from_a_newer_release_is_refused(home):
    with open_store(home).write() as transaction:
        transaction.connection.exec_driver_sql("UPDATE alembic_version SET version_num = '9999'")
    with pytest.raises(Unavailable, match="newer Keryx"):
        open_store(home)


def test_a_failed_transaction_leaves_and_announces_no_event(home):
    store, heard = open_store(home), []
    store.on_event = heard.append
    with pytest.raises(ZeroDivisionError), store.write() as transaction:
        transaction.record("task.submitted", "default", "someone", {}, "task")
        raise ZeroDivisionError
    with store.read() as reader:
        assert events_of(reader, "task", 0, 10) == heard == []


@pytest.fixture
def released(machine):
    """As commit 45cec20 left it after kill -9: tasks finished, waiting for a review, running and queued."""
    machine.database_url = None
    machine.configure()
    with contextlib.closing(sqlite3.connect(machine.home / "keryx.db")) as database:
        database.executescript((Path(__file__).with_name("released") / "0001.sql").read_text())
    capture_base(SnapshotStore(Home(machine.home).folder("snapshots")), None)
    return machine


def test_a_released_home_opens_whole_and_its_unfinished_work_goes_on(released):
    listed = released.start().json("tasks")
    assert [released.settled(each)["verdict"] for each in listed] == ["verified", "verified", None, "verified"]
    assert [each["id"] for each in released.json("inbox")] == [listed[2]["id"]]
    assert [(each["name"], each["role"], len(each["tokens"])) for each in released.json("token list")] == [
        ("ci", "agent", 1)
    ]
    assert released.json("journal verify")["valid"]


def test_a_home_is_not_migrated_under_a_running_older_hub(released):
    with (released.home / "hub.lock").open("w", buffering=1) as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        print(os.getpid(), end="", file=lock, flush=True)
        assert "older Keryx is running" in released.keryx("token", "list").stderr
    assert released.keryx("token", "list").returncode == 0


def test_a_released_homes_tasks_can_be_searched_and_its_tool_logs_and_attempts_are_kept(released):
    with contextlib.closing(sqlite3.connect(released.home / "keryx.db")) as database:
        (task_id,) = database.execute("SELECT id FROM tasks ORDER BY seq").fetchone()
    line = ToolCall(name="terminal", command="make", status="ok").model_dump_json() + "\n"
    write_files(released.home / "tasks" / task_id, {"attempt-1.jsonl": 2 * line + line[:20]})
    tasks = [released.settled(each) for each in released.start().json("tasks")]
    assert [each["id"] for each in released.json("tasks", "--search", task_id, "--verdict", "verified")] == [task_id]
    assert released.keryx("logs", task_id).stdout.count("$ make") == 2
    metrics = released.request("GET", "/metrics")[1].decode()
    assert (
        f'keryx_attempts_total{{model="",runner="shell"}} {sum(len(each["attempts"]) for each in tasks)}.0' in metrics
    )


def test_a_released_homes_tasks_are_within_an_agents_reach_by_their_folder(released):
    with contextlib.closing(sqlite3.connect(released.home / "keryx.db")) as database, database:
        database.execute("UPDATE tasks SET task = json_set(task, '$.workspace', '/srv/' || seq)")
    reach = Reach(project="default", limits=AgentLimits(folders=["/srv/2"]))
    with released.store.read() as reader:
        assert [each.workspace for each in list_tasks(reader, reach)] == ["/srv/2"]


def test_the_columns_of_the_inbox_and_the_lists_are_filled_as_the_hub_fills_them(desk):
    migration = importlib.import_module("keryx.db.migrations.versions.0017_inbox_and_lists")
    desk.ended(desk.submit("Two", runner="hermes", tasks=[step("a", runner="shell"), step("b", runner="host")]))
    held = desk.hub.settled(desk.submit("true", budget={"minutes": 0}))
    desk.hub.post(held, "pause"), desk.propose()
    own = f"WHERE project = '{desk.project}'"
    queries = [
        f"SELECT runner, paused, step_attempts FROM listing {own} ORDER BY seq",
        f"SELECT expires_at FROM actions {own}",
    ]
    with desk.hub.store.write() as transaction:
        run = transaction.connection.exec_driver_sql
        expected = [run(each).all() for each in queries]
        run(f"UPDATE listing SET paused = FALSE, step_attempts = 0 {own}")
        run(f"UPDATE listing SET runner = 'hermes' {own} AND runner = 'host, shell'")
        run(f"UPDATE actions SET expires_at = NULL {own}")
        for fill in (migration._fill_expiries, migration._fill_pauses, migration._fill_missions):
            fill(transaction.connection)
        assert [run(each).all() for each in queries] == expected and expected[0][0] == ("host, shell", False, 2)
