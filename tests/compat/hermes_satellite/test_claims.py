import json

import pytest

from keryx.compat.hermes_satellite.claims import claims_in
from keryx.core.errors import InvalidInput
from tests.support import ROOT


def call(call_id, command):
    function = {"name": "terminal", "arguments": json.dumps({"command": command})}
    return {"id": call_id, "type": "function", "function": function}


MESSAGES = [
    {"role": "user", "content": "Go."},
    {"role": "assistant", "content": None, "tool_calls": [call("a", "make"), call("b", "ls"), call("c", "pwd")]},
    {"role": "tool", "tool_call_id": "b", "name": "terminal", "content": "listing"},
    {"role": "tool", "tool_call_id": "a", "name": "terminal", "content": "built"},
    {"role": "assistant", "content": "I looked around. All tests pass now! Done.\n* built it\n* built it"},
]
PROMPT = "Build it.\n\n## Acceptance\n- it builds\n* it is small\n\n## Notes\n- not this"
SESSION = {"id": "s", "messages": MESSAGES}


def test_claims_come_in_satellites_order_with_its_ids():
    claims = claims_in(json.dumps(SESSION), PROMPT)
    manual = [(each["id"], each["text"]) for each in claims if each["suggestedOracle"] == "manual"]
    assert manual == [
        ("req-1", "it builds"), ("req-2", "it is small"), ("assert-3", "built it"), ("assert-4", "All tests pass now!")
    ]  # fmt: skip
    assert claims[2]["source"] == {"messageIndex": 1, "toolName": "terminal", "toolCallId": "a"}
    assert len({each["id"] for each in claims[2:5] if len(each["id"]) == 12}) == 3


def test_a_call_never_gets_the_result_of_another():
    assert [each.get("embeddedEvidence") for each in claims_in(json.dumps(SESSION), "")[:3]] == [
        "built",
        "listing",
        None,
    ]


@pytest.mark.parametrize(
    "text", ["\ufeff" + json.dumps(SESSION, indent=2), "\r\n\r\n".join(map(json.dumps, MESSAGES)) + "\r\n"]
)
def test_the_layout_of_the_text_makes_no_difference(text):
    assert claims_in(text, PROMPT.replace("\n", "\r\n")) == claims_in(json.dumps(SESSION), PROMPT)


def test_a_real_export_is_read():
    export = (ROOT / "tests/transcripts/recorded/hermes-export.jsonl").read_text()
    calls = [each for each in claims_in(export, "") if each["kind"] == "tool_execution"]
    assert calls and all(each["embeddedEvidence"] for each in calls)


@pytest.mark.parametrize(
    ("text", "cause"), [('{"messages": [', "not JSON Lines"), ('{"id": "s"}', "role"), ("3", "messages")]
)
def test_what_is_no_transcript_is_refused(text, cause):
    with pytest.raises(InvalidInput, match=cause):
        claims_in(text, "")
