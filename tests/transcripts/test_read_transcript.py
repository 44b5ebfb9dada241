"""The files in recorded/ are the real programs' output for one scripted task."""

import gzip
import json
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from keryx.core.errors import InvalidInput
from keryx.transcripts.atif import to_atif
from keryx.transcripts.read import read_transcript
from tests.support.killed_writer import interrupt_write

RECORDED = Path(__file__).parent / "recorded"
REPORT = "I created hello.py. All tests pass."
OUTCOMES = {
    "claude-stream.jsonl": [("ok", None), ("blocked", None), ("error", 3)],
    "claude-saved.jsonl": [("ok", None), ("blocked", None), ("error", 3)],
    "opencode.jsonl": [("ok", None), ("blocked", None), ("error", 3)],
    "codex.jsonl": [("ok", None), ("error", 3)],
    "hermes-export.jsonl": [("ok", None), ("blocked", None), ("ok", None), ("blocked", None), ("ok", 0)],
}
each_recording = pytest.mark.parametrize("name", OUTCOMES)


@pytest.fixture
def read(tmp_path):
    def read_bytes(content, name="log", session=None):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else json.dumps(content, indent=1).encode())
        return read_transcript(path, session)

    return read_bytes


@each_recording
def test_each_agents_log_gives_its_calls_and_report(name):
    transcript = read_transcript(RECORDED / name)
    assert [(call.status, call.exit_code) for call in transcript.calls] == OUTCOMES[name]
    assert transcript.calls[0].edited == ("/project/hello.py",)
    assert (transcript.report, transcript.truncated) == (REPORT, None)


@each_recording
def test_gzip_bom_crlf_and_warnings_change_nothing(name, read):
    content, expected = (RECORDED / name).read_bytes(), read_transcript(RECORDED / name)
    assert read(gzip.compress(content), "log.gz") == expected
    assert read(b"\xef\xbb\xbf" + content.replace(b"\n", b"\r\n")) == expected
    assert read(content.replace(b"\n", b"\r")) == expected
    assert read(b"warning: slow disk\n" + content) == expected


@each_recording
def test_a_cut_off_file_is_marked(name, read):
    content = (RECORDED / name).read_bytes()
    assert read(content[: len(content) * 3 // 5]).truncated
    assert read(gzip.compress(content)[:-12], "log.gz").truncated


@pytest.mark.parametrize("name", ["claude-stream.jsonl", "codex.jsonl", "opencode.jsonl"])
def test_a_stream_without_its_last_event_is_marked(name, read):
    assert read(b"\n".join((RECORDED / name).read_bytes().splitlines()[:-1])).truncated


@each_recording
def test_atif_export_reads_back_the_same(name, read):
    transcript = read_transcript(RECORDED / name)
    assert read(to_atif(transcript)) == transcript


def test_a_cut_off_atif_document_keeps_its_first_calls(read):
    text = json.dumps(to_atif(read_transcript(RECORDED / "codex.jsonl")), indent=1)
    transcript = read(text[: text.index("command_execution")].encode())
    assert transcript.truncated and transcript.calls[0].edited == ("/project/hello.py",)


def test_a_model_error_is_not_a_report(read):
    failed = {"type": "result", "subtype": "success", "is_error": True, "result": "401", "session_id": "s"}
    transcript = read(failed)
    assert (transcript.report, transcript.truncated) == ("", "the run ended in an error: 401")


def trajectory(result, **step):
    call = {"tool_call_id": "1", "function_name": "bash", "arguments": {"command": "make"}}
    observation = {"results": [{"source_call_id": "1", "content": result, **step}]}
    steps = [{"source": "agent", "message": "Done.", "tool_calls": [call], "observation": observation}]
    return {"schema_version": "ATIF-v1.7", "agent": {"name": "a"}, "steps": steps}


@pytest.mark.parametrize(
    ("result", "exit_code"),
    [
        ('{"returncode": 2, "output": "no"}', 2),
        ('{"stdout": "", "stderr": "no", "exitCode": 2}', 2),
        ("Exit code 2\nno", 2),
        ([{"type": "text", "text": "no\nCommand exited with code 2"}], 2),
        ("no", None),
    ],
)
def test_atif_exit_codes_come_from_each_agents_own_result(result, exit_code, read):
    (call,) = read(trajectory(result)).calls
    assert (call.command, call.exit_code) == ("make", exit_code)
    assert "no" in call.output


def test_atif_subagents_are_included(read):
    parent = trajectory("", subagent_trajectory_ref=[{"trajectory_id": "t"}])
    parent["subagent_trajectories"] = [{**trajectory(""), "trajectory_id": "t"}]
    assert [call.subagent for call in read(parent).calls] == [False, True]


def hermes_sessions():
    return [json.loads(line) for line in (RECORDED / "hermes-export.jsonl").read_text().splitlines()]


def state_db(path, sessions):
    with closing(sqlite3.connect(path)) as database, database:
        database.execute("CREATE TABLE sessions (source, started_at, id, model, parent_session_id, end_reason)")
        database.execute("CREATE TABLE messages (id, session_id, role, content, tool_calls, tool_call_id, timestamp)")
        for session in sessions:
            names = ("source", "started_at", "id", "model", "parent_session_id", "end_reason")
            database.execute("INSERT INTO sessions VALUES (?,?,?,?,?,?)", [session.get(name) for name in names])
            for message in session["messages"]:
                row = {**message, "tool_calls": json.dumps(message.get("tool_calls"))}
                names = ("id", "session_id", "role", "content", "tool_calls", "tool_call_id", "timestamp")
                database.execute("INSERT INTO messages VALUES (?,?,?,?,?,?,?)", [row.get(name) for name in names])
    return path


def test_state_db_gives_the_newest_session_with_its_subagents_and_is_not_written(tmp_path):
    older = {"id": "old", "source": "cli", "started_at": 1.0, "messages": []}
    path = state_db(tmp_path / "state #1.db", [*hermes_sessions(), older])
    before = path.read_bytes()
    transcript = read_transcript(path)
    assert transcript == read_transcript(RECORDED / "hermes-export.jsonl")
    assert [call.command for call in transcript.calls if call.subagent] == ["echo child"]
    assert read_transcript(path, "old").calls == ()
    assert path.read_bytes() == before


def test_a_state_db_that_was_left_in_mid_write_is_not_read_or_repaired_and_the_cure_is_named(tmp_path):
    path = state_db(tmp_path / "state.db", hermes_sessions())
    journal = interrupt_write(path)
    with pytest.raises(InvalidInput, match=r"stopped while it wrote.*start Hermes once"):
        read_transcript(path)
    assert journal.exists()


def test_a_compressed_conversation_is_read_whole_and_once(read):
    first = {**hermes_sessions()[0], "end_reason": "compression"}
    kept = [{**message, "timestamp": 2e9} for message in first["messages"][-3:]]
    kept[-1]["content"] = "Later."
    second = {"id": "next", "source": "cli", "parent_session_id": first["id"], "started_at": 2e9, "messages": kept}
    transcript = read([first, second])
    assert (len(transcript.calls), transcript.report) == (4, "Later.")


@pytest.mark.parametrize(
    ("content", "name", "cause"),
    [
        (b"", "log", "empty"),
        (b"hello", "log", "unknown format"),
        (b'{"a": 1}', "log", "unknown format"),
        (b"[" * 100_000, "log", "nested more than 100"),
        (b"hello", "log.gz", "not a valid gzip"),
        (b"SQLite format 3\0" + b"x" * 200, "state.db", "not a readable Hermes state.db"),
        (b'{"schema_version": "ATIF-v2.0"}', "log", "not supported"),
    ],
    ids=range(7),
)
def test_bad_input_names_its_cause_in_one_line(content, name, cause, read):
    with pytest.raises(InvalidInput, match=cause) as raised:
        read(content, name)
    assert "\n" not in str(raised.value)


def test_the_size_limit_applies_after_unpacking(read):
    with pytest.raises(InvalidInput, match="larger than 128 MiB"):
        read(gzip.compress(b" " * 2**20) * 129, "log.gz")


def test_a_missing_file_or_session_is_named(tmp_path):
    with pytest.raises(InvalidInput, match="No such file"):
        read_transcript(tmp_path / "absent")
    with pytest.raises(InvalidInput, match="no session 'x'"):
        read_transcript(RECORDED / "hermes-export.jsonl", "x")
