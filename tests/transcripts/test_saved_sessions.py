"""The files in saved/ are what the real programs saved of a scripted task, less their prompts and settings."""

import json
import os
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from keryx.core.errors import NotFound
from keryx.transcripts.read import read_transcript
from keryx.transcripts.saved import latest_session

SAVED = Path(__file__).parent / "saved"
ROLLOUT, CLAUDE = min(SAVED.glob("codex/*.jsonl")), next(SAVED.glob("claude/*.jsonl"))
REPORT = "I created hello.py. All tests pass."


def write(path, *records):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


def outcomes(transcript):
    return [(call.status, call.exit_code) for call in transcript.calls]


def test_a_rollout_gives_edits_refusals_late_exits_and_subagents():
    transcript = read_transcript(ROLLOUT)
    assert outcomes(transcript)[:4] == [("ok", None), ("blocked", None), ("error", 3), ("error", 4)]
    assert (transcript.calls[0].edited, transcript.calls[3].output) == (("/project/hello.py",), "a\nb\n")
    assert [call.command for call in transcript.calls if call.subagent] == ["echo child"]
    assert (transcript.goal[:15], transcript.report, transcript.truncated) == ("Write hello.py.", REPORT, None)


def test_an_older_rollout_gives_a_polled_command_its_end(tmp_path):
    def call(name, arguments, output):
        request = {"type": "function_call", "name": name, "call_id": name, "arguments": json.dumps(arguments)}
        result = {"type": "function_call_output", "call_id": name, "output": output}
        return [{"type": "response_item", "payload": each} for each in (request, result)]

    records = call("shell", {"command": ["ls"]}, json.dumps({"output": "x", "metadata": {"exit_code": 2}}))
    records += call("exec_command", {"cmd": "pytest"}, "Process running with session ID 7\nOutput:\n..")
    records += call("write_stdin", {"session_id": 7, "chars": ""}, "Process exited with code 1\nOutput:\nF")
    transcript = read_transcript(write(tmp_path / "log", *records))
    assert [(each.command, each.output, each.exit_code) for each in transcript.calls] == [
        ("ls", "x", 2),
        ("pytest", "..F", 1),
    ]
    assert transcript.truncated


def test_claude_codes_subagent_files_are_read_in_order_and_their_damage_is_marked(tmp_path):
    transcript = read_transcript(CLAUDE)
    assert [(call.command, call.subagent) for call in transcript.calls[1:]] == [
        ("echo child", True),
        ("echo parent", False),
    ]
    assert (transcript.report, transcript.truncated) == (REPORT, None)
    child = next(shutil.copytree(CLAUDE.parent, tmp_path / "copy").rglob("agent-*.jsonl"))
    assert read_transcript(child).report == "ok"
    child.write_bytes(child.read_bytes()[:-30])
    assert child.name in read_transcript(tmp_path / "copy" / CLAUDE.name).truncated


def test_a_missing_subagent_is_marked_if_nothing_ran_after_it(tmp_path):
    events = [json.loads(line) for line in CLAUDE.read_text().splitlines()]
    assert read_transcript(write(tmp_path / "a.jsonl", *events)).truncated is None
    assert "is missing" in read_transcript(write(tmp_path / "a.jsonl", *events[:3], events[-1])).truncated


def gemini_call(output, status="success"):
    result = [{"functionResponse": {"response": {"output": output}}}]
    call = {"id": output, "name": "run_shell_command", "args": {"command": "make"}, "status": status, "result": result}
    return {"id": "2", "type": "gemini", "content": "", "toolCalls": [call]}


GEMINI = {"sessionId": "s", "projectHash": "h"}
ASKED, ANSWERED = (
    {"id": "1", "type": "user", "content": [{"text": "Go"}]},
    {"id": "3", "type": "gemini", "content": "Ok"},
)


@pytest.mark.parametrize(
    ("output", "status", "outcome"),
    [
        ("Command: make\nOutput: no\nError: (none)\nExit Code: 2\nSignal: (none)", "success", ("error", 2)),
        (
            "<untrusted_context>\nOutput: no\nExit Code: 2\nProcess Group PGID: 9\n</untrusted_context>",
            "error",
            ("error", 2),
        ),
        ("Output: Exit Code: 2\nfine\nProcess Group PGID: 9", "success", ("ok", 0)),
        ("Output: (empty)\nSignal: 9", "success", ("error", None)),
        ("Command moved to background (PID: 9).", "success", ("unknown", None)),
        ("[Operation Cancelled] Reason: User denied execution.", "cancelled", ("blocked", None)),
    ],
)
def test_both_forms_of_a_gemini_session_give_a_commands_outcome(tmp_path, output, status, outcome):
    call = gemini_call(output, status)
    whole = read_transcript(write(tmp_path / "a.json", GEMINI | {"messages": [ASKED, call, ANSWERED]}))
    changes = write(tmp_path / "a.jsonl", GEMINI, ASKED, call | {"toolCalls": []}, call, {"$set": {}}, ANSWERED)
    assert (outcomes(whole), whole.goal, whole.report) == ([outcome], "Go", "Ok")
    assert read_transcript(changes) == whole


def test_a_rewound_gemini_session_keeps_its_calls_and_its_subagents_but_not_its_report(tmp_path):
    write(tmp_path / "s" / "child.jsonl", GEMINI | {"sessionId": "child"}, gemini_call("Output: child"))
    records = (GEMINI, ASKED, gemini_call("Output: parent"), ANSWERED, {"$rewindTo": "1"})
    transcript = read_transcript(write(tmp_path / "a.jsonl", *records))
    assert ([call.subagent for call in transcript.calls], transcript.report) == ([False, True], "")


def test_the_latest_session_in_a_folder_is_found_among_all_agents(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    for name in ("CODEX_HOME", "CLAUDE_CONFIG_DIR", "GEMINI_CLI_HOME", "HERMES_HOME"):
        monkeypatch.delenv(name, raising=False)
    shutil.copytree(ROLLOUT.parent, tmp_path / ".codex/sessions/2027/01/02")
    shutil.copytree(CLAUDE.parent, tmp_path / ".claude/projects/-project")
    write(tmp_path / ".gemini/tmp/project/chats/session-1.jsonl", GEMINI, ASKED, ANSWERED)
    (tmp_path / ".gemini/tmp/project/.project_root").write_text("/project")
    (tmp_path / ".hermes").mkdir()
    with closing(sqlite3.connect(tmp_path / ".hermes/state.db")) as database, database:
        database.execute("CREATE TABLE sessions AS SELECT 'h' id, 'cli' source, '/project' cwd")
        database.execute(
            "CREATE TABLE messages AS SELECT 1 id, 'h' session_id, 'assistant' role, 'Ok' content, 1 timestamp"
        )

    for expected, name in [("codex", ROLLOUT.name), ("claude-code", CLAUDE.name), ("gemini-cli", "session-1.jsonl")]:
        for path in tmp_path.rglob("*.jsonl"):
            os.utime(path, (9, 9) if path.name == name else (5, 5))
        assert latest_session(Path("/project"))[1].format == expected
    assert latest_session(Path("/project"), "h")[1].format == "hermes"
    with pytest.raises(NotFound, match="no session in /other"):
        latest_session(Path("/other"))
