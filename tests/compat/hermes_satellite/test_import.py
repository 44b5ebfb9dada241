"""`keryx import satellite`, into a home whose hub is running."""

import json
import sqlite3
import uuid
from contextlib import closing

import pytest

from keryx.compat.hermes_satellite.history import read_history
from keryx.core.errors import InvalidInput
from tests.support.machine import kinds
from tests.support.satellite import own_project, satellite_client

TASKS = (
    "task_id parent_task_id session_id profile status prompt result error caller callback_url created_at started_at "
    "completed_at pid followups"
)
COSTS = (
    "task_id session_id loop_index provider model prompt_tokens completion_tokens total_tokens estimated_usd "
    "cost_source billing_provider billing_mode pricing_version cost_unreconciled expensive_tools_used captured_at "
    "snapshot_json"
)
LAYOUT = {"tasks": TASKS, "task_costs": COSTS, "task_runs": "task_id command", "mcp_events": "ts task_id event_type"}
THEN = 1_750_000_000.5


def database(file, layout=LAYOUT, **tables):
    with closing(sqlite3.connect(file)) as db, db:
        db.execute("PRAGMA journal_mode=WAL")
        for table, columns in layout.items():
            names = columns.split()
            db.execute(f"CREATE TABLE IF NOT EXISTS {table} ({', '.join(names)})")
            rows = [[row.get(name) for name in names] for row in tables.get(table, ())]
            db.executemany(f"INSERT INTO {table} VALUES ({', '.join('?' * len(names))})", rows)
    return file


def task(status="completed", age=0, **fields):
    row = {"task_id": str(uuid.uuid4())[:12], "status": status, "prompt": "Tidy up.", "created_at": THEN + age}
    ended = {"started_at": THEN + age + 1, "completed_at": THEN + age + 9} if status == "completed" else {}
    return row | ended | fields


def cost(of, usd, tokens, **fields):
    shown = {"taskId": of["task_id"], "model": "m", "estimatedUsd": usd, "totalTokens": tokens, "source": "state.db"}
    row = {"task_id": of["task_id"], "session_id": of.get("session_id"), "estimated_usd": usd, "total_tokens": tokens}
    return row | {"captured_at": THEN + 10, "snapshot_json": json.dumps(shown), **fields}


def test_history_is_kept_but_never_verified_or_run_and_a_repeat_adds_only_what_is_new(hub, tmp_path):
    session = own_project()
    first = task(session_id=session, result="All tests pass.", caller="laptop", callback_url="http://127.0.0.1:9/")
    second = task(age=20, session_id=session, parent_task_id=first["task_id"], result="Again.")
    others = [task("pending"), task("running"), task("failed", error="Task timed out after 600s"), task("cancelled")]
    orphan = task(parent_task_id="0000dead-000")
    costs = [cost(first, 0.25, 100), cost(second, 0.75, 250, loop_index=1), cost(orphan, 0.0, 7), cost(task(), 1, 1)]
    (folder := tmp_path / "a folder #1?").mkdir()
    events = [{"task_id": "0000dead-000"}, {"event_type": "retention_cleanup"}]
    file = database(
        folder / "async_bridge.db", tasks=[second, first, *others, orphan], task_costs=costs, mcp_events=events
    )
    before = file.read_bytes()
    assert hub.json("import satellite", file) == {
        "imported": 7, "unfinished": 2, "already_present": 0, "missing": [], "unreadable": [],
        "orphans": {"follow_ups": 1, "task_costs": 1, "task_runs": 0, "mcp_events": 1},
    }  # fmt: skip
    assert file.read_bytes() == before and list(folder.iterdir()) == [file]

    kept = hub.json("task", first["task_id"])
    assert (kept["status"], kept["verdict"], kinds(kept)) == ("finished", "unproven", ["imported"])
    assert (kept["report"], kept["created_at"]) == ("All tests pass.", "2025-06-15T15:06:40.500000Z")
    tasks = [hub.get({"id": each["task_id"]}) for each in (second, orphan, *others)]
    assert [(each["cost"]["usd"], each["cost"]["tokens"]) for each in (kept, *tasks[:2])] == [
        (0.25, 100), (0.5, 150), (None, 7)
    ]  # fmt: skip
    assert [each["status"] for each in tasks[2:]] == ["failed", "failed", "failed", "cancelled"]
    assert "was `running` in Hermes Satellite" in tasks[3]["error"]
    assert all(hub.post(each, "reply", message="Go on.")[0] == 409 for each in (kept, tasks[2]))

    with satellite_client(hub, hub.token("switched", "agent")) as client:
        result = client("result", task_id=second["task_id"])
        same = ("task_id", "parent_task_id", "session_id", "status", "result", "created_at", "completed_at")
        assert {name: result[name] for name in same} == {name: second[name] for name in same}
        assert (result["verdict"], result["confidence"], result["evidence_tier"]) == ("unproven", "PARTIAL", "T0")
        assert (result["cost"]["estimatedUsd"], result["cost"]["loopIndex"], result["cost"]["model"]) == (0.75, 1, "m")
        assert client("task_cost", task_id=orphan["task_id"])["cost"]["estimatedUsd"] is None
        assert client("sessions", session_id=session)["count"] == 2
        assert "was imported" in client("respond", task_id=first["task_id"], prompt="More.")["error"]

    database(file, tasks=[task()])
    assert "Tasks imported: 1. Already here: 7." in hub.keryx("import", "satellite", file).stdout
    assert hub.get(kept) == kept and [event["kind"] for event in hub.events(tasks[2])] == ["task.submitted"]


def test_an_imported_session_is_read_from_its_profile_within_a_limit(hub, tmp_path):
    profile, long, short = own_project(), own_project(), own_project()
    (hub.hermes_home / "profiles" / profile).mkdir(parents=True)

    def messages(session, calls):
        yield {"session_id": session, "role": "user", "content": "Look around."}
        for number in range(calls):
            asked = [{"id": f"c{number}", "function": {"name": "terminal", "arguments": '{"command": "ls"}'}}]
            yield {"session_id": session, "role": "assistant", "tool_calls": json.dumps(asked)}
            yield {"session_id": session, "role": "tool", "tool_call_id": f"c{number}", "content": '"é\n' * 10_000}
        yield {"session_id": session, "role": "assistant", "content": "Seen."}

    layout = {"sessions": "id source", "messages": "id session_id role content tool_calls tool_call_id"}
    rows = [{"id": number, **row} for number, row in enumerate([*messages(long, 80), *messages(short, 1)])]
    state = hub.hermes_home / "profiles" / profile / "state.db"
    database(state, layout, sessions=[{"id": each, "source": "tool"} for each in (long, short)], messages=rows)
    tasks = [task(session_id=each, profile=profile) for each in (long, short, f"{short}-lost")]
    hub.json("import satellite", database(tmp_path / "bridge.db", tasks=tasks))
    with satellite_client(hub, hub.token("switched", "agent")) as client:
        cut, whole, lost = (client("transcript", session_id=each["session_id"]) for each in tasks)
    assert (whole["evidence_tier"], len(json.loads(whole["jsonl"])["messages"])) == ("T2", 4)
    assert (cut["evidence_tier"], cut["truncated"]) == ("T1", True)
    assert [json.loads(cut["jsonl"])["messages"][end]["content"] for end in (0, -1)] == ["Look around.", "Seen."]
    assert "has no session" in lost["error"]


def test_an_old_layout_is_read_and_its_follow_ups_are_found(tmp_path):
    child = task(age=5)
    parent = task(followups=json.dumps([{"task_id": child["task_id"], "prompt": "More."}]))
    layout = {"tasks": "task_id session_id status prompt result error created_at completed_at followups"}
    history = read_history(database(tmp_path / "old.db", layout, tasks=[child, parent]))
    assert [each.request.parent_task_id for each in history.tasks] == [None, parent["task_id"]]
    assert {"tasks.parent_task_id", "tasks.profile", "task_costs", "mcp_events"} <= set(history.missing)
    assert [each.task.cost.basis for each in history.tasks] == ["unknown", "unknown"]


def test_a_damaged_row_is_named_and_costs_no_other(tmp_path):
    odd = task("paused", prompt="café\0", followups="{", profile="")
    rows = [task(task_id="../../outside"), task(created_at="yesterday"), odd]
    costs = [cost(odd, 0, 5, snapshot_json="{", billing_mode="subscription_included"), cost(odd, -1, 5)]
    history = read_history(database(tmp_path / "bridge.db", tasks=rows, task_costs=costs))
    ((kept, *_),) = history.tasks
    assert (kept.status, kept.cost.basis, kept.cost.usd, kept.cost.tokens) == ("failed", "subscription", None, 5)
    causes = zip(("`task_id`", "`created_at`", "`estimated_usd`"), history.unreadable, strict=True)
    assert all(cause in said for cause, said in causes)


def test_rows_that_are_still_in_the_write_ahead_log_are_read(tmp_path):
    file = database(tmp_path / "bridge.db")
    with closing(sqlite3.connect(file, isolation_level=None)) as satellite:
        satellite.execute("INSERT INTO tasks (task_id, status, prompt) VALUES ('3f2a9c1e-77b', 'completed', 'x')")
        assert [each.task.id for each in read_history(file).tasks] == ["3f2a9c1e-77b"]


def test_another_kind_of_file_is_refused(tmp_path):
    (tmp_path / "notes.txt").write_text("Not a database at all. " * 50)
    database(tmp_path / "other.db", {"tasks": "id title"})
    for name, cause in [("absent.db", "not a file"), ("notes.txt", "not a database"), ("other.db", "no table `tasks`")]:
        with pytest.raises(InvalidInput, match=cause):
            read_history(tmp_path / name)
    assert not (tmp_path / "absent.db").exists()
