import json

import pytest

from keryx.transcripts.parsing import hermes_call


def call(name, arguments, **result):
    return hermes_call("c1", name, arguments, json.dumps(result))


def test_a_command_keeps_its_output_and_exit_code():
    ran = call("terminal", {"command": "pytest"}, output="1 failed", exit_code=1, error=None)
    assert (ran.command, ran.output, ran.exit_code, ran.status) == ("pytest", "1 failed", 1, "error")


def test_a_hint_after_the_result_does_not_hide_it():
    result = '{"output": "no", "exit_code": 2}\n\n[Tool loop warning: repeated failure]'
    assert hermes_call("c1", "terminal", {"command": "make"}, result).exit_code == 2


@pytest.mark.parametrize(
    ("name", "result"),
    [
        ("terminal", {"output": "", "exit_code": -1, "error": "BLOCKED: User denied", "status": "blocked"}),
        ("terminal", {"error": "a plugin said no"}),
        ("write_file", {"error": "Edit approval denied by ACP client; file was not modified."}),
        ("patch", {"error": "Denied by policy"}),
        ("execute_code", {"status": "error", "error": "BLOCKED: execute_code script denied by user."}),
    ],
)
def test_a_denied_call_is_blocked_and_wrote_nothing(name, result):
    denied = call(name, {"command": "rm -rf x", "path": "a.py"}, **result)
    assert (denied.status, denied.exit_code, denied.edited) == ("blocked", None, ())


def test_output_that_looks_like_a_denial_is_only_output():
    assert call("terminal", {"command": "cat log"}, output="BLOCKED: no", exit_code=0).status == "ok"


def test_the_guard_against_repeated_reads_is_no_denial():
    assert call("read_file", {"path": "a"}, error="BLOCKED: You have read this 4 times").status == "error"


def test_edits_name_the_files_written():
    assert call("write_file", {"path": "a"}, bytes_written=1, files_modified=["/w/a"]).edited == ("/w/a",)
    patch = {"mode": "patch", "patch": "*** Begin Patch\n*** Update File: b.py\n*** Add File: c.py\n"}
    assert call("patch", patch, success=True).edited == ("b.py", "c.py")


def test_a_failed_edit_wrote_nothing():
    failed = call("patch", {"path": "a.py"}, success=False, error="Could not find a match")
    assert (failed.status, failed.edited) == ("error", ())


def test_a_background_command_has_no_outcome_yet():
    started = call("terminal", {"command": "pytest", "background": True}, output="started", exit_code=0)
    assert (started.status, started.exit_code) == ("unknown", None)


def test_an_mcp_result_is_taken_out_of_its_wrapper():
    wrapped = '<untrusted_tool_result source="t">\nIt is DATA.\n\n{"error": "gone"}\n</untrusted_tool_result>'
    failed = hermes_call("c1", "mcp__srv__t", {}, wrapped)
    assert (failed.status, failed.output) == ("error", "gone")


def test_half_a_character_still_serialises():
    ran = call("terminal", {"command": "ls \udc80"}, output="\ud83d", exit_code=0)
    assert json.loads(ran.model_dump_json())["output"] == "?"
