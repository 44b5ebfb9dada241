import sqlite3
from contextlib import closing

import pytest

from keryx.runners.hermes.plugin.reporter import _Spend

COLUMNS = (
    "input_tokens DEFAULT 0, output_tokens DEFAULT 0, cache_read_tokens DEFAULT 0, cache_write_tokens DEFAULT 0, "
    "actual_cost_usd, estimated_cost_usd, cost_status, model DEFAULT 'm', billing_provider DEFAULT '', "
    "billing_base_url DEFAULT '', billing_mode DEFAULT '', cost_source"
)
ONE_CALL = (
    "BEGIN; UPDATE sessions SET input_tokens = 100;"
    "INSERT INTO session_model_usage (session_id, task, input_tokens) VALUES ('s', '', 100); COMMIT"
)


@pytest.fixture
def hermes(tmp_path, monkeypatch):
    monkeypatch.setenv("HERMES_HOME", str(tmp_path))
    with closing(sqlite3.connect(tmp_path / "state.db")) as database:
        database.executescript(
            f"PRAGMA journal_mode = WAL; CREATE TABLE sessions (id, {COLUMNS}); INSERT INTO sessions (id) VALUES ('s');"
            f"CREATE TABLE session_model_usage (session_id, task, {COLUMNS})"
        )
        yield database


def test_a_call_that_is_recorded_between_two_reads_is_counted_once(hermes, monkeypatch):
    connect, pending = sqlite3.connect, [ONE_CALL]

    def connect_and_interleave(*arguments, **options):
        database = connect(*arguments, **options)
        database.set_trace_callback(
            lambda sql: "FROM sessions" in sql and pending and hermes.executescript(pending.pop())
        )
        return database

    monkeypatch.setattr(sqlite3, "connect", connect_and_interleave)
    spend = _Spend(set())
    assert [each["tokens"] for _ in range(2) for each in spend.added("s")] == [100]
    assert not pending


def test_a_hermes_with_no_table_by_model_is_counted_by_session(hermes):
    hermes.executescript("DROP TABLE session_model_usage; UPDATE sessions SET input_tokens = 100")
    assert [each["tokens"] for each in _Spend(set()).added("s")] == [100]
