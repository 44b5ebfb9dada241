"""Reading the user's sessions, and continuing one."""

import json
import re

import pytest

from keryx.extras.calls import TOOLS
from keryx.extras.declarations import CHANGES
from tests.support.machine import script, terminal, until
from tests.support.mcp_wire import twice_at_once
from tests.support.operator import KEY, add_session, database, to_newer_layout

CALL = {"tool_calls": '[{"function": {"name": "terminal", "arguments": "cat ledger"}}]'}


@pytest.fixture(params=["0.19", "newer"])
def filled(request, state):
    with database(state) as connection:
        add_session(
            connection, "old", ("user", "First kettle"), end_reason="compression", title="Bot Chat", started_at=1.0
        )
        add_session(
            connection,
            "new-1",
            ("system", "kettle rules"),
            ("user", f"Is the café's kettle on? {KEY}"),
            ("assistant", "", CALL),
            ("tool", "kettle ledger"),
            ("assistant", "Looking at the kettle", CALL),
            ("user", "kettle, rewound", {"active": 0}),
            ("user", '\0json:[{"type": "text", "text": "这个水壶"}, {"type": "image_url", "image_url": "data:x"}]'),
            parent_session_id="old",
        )
        add_session(connection, "new-2", archived=1)
        if request.param == "newer":
            to_newer_layout(connection)
    return state


def test_a_search_finds_only_what_the_user_and_hermes_said(op, filled):
    def found(query, **more):
        return [each["snippet"] for each in op("session_search", level="read_only", query=query, **more)["matches"]]

    assert found("KETTLE") == ["Looking at the kettle", "Is the café's kettle on? [redacted]", "First kettle"]
    assert found("kett*", limit=1, offset=2) == found('"first kettle"') == ["First kettle"]
    assert len(found("cafe on?")) == 1 and found("水壶") == ["这个水壶 [image_url]"]
    assert found("ledger") == found('a" OR NEAR(kettle) -x:y') == []
    assert "needs a word" in op.refusal("session_search", query="*")


def test_sessions_are_listed_read_and_exported_without_their_internals(op, filled):
    assert [each["id"] for each in op("session_list")["sessions"]] == ["new-1", "old"]
    assert op("bot_chat_get")["id"] == "new-1" and "several" in op.refusal("session_read", session_id="new")
    page = op("session_read", session_id="new-1", limit=2)
    assert [each["role"] for each in page["messages"]] == ["user", "assistant"] and page["next_offset"] == 2
    text = op("session_export", session_id="new-1", format="markdown", include_lineage=True, include_inactive=True)[
        "markdown"
    ]
    assert (
        "First kettle" in text and "rewound" in text and not re.search(f"ledger|rules|{KEY}", text + json.dumps(page))
    )
    assert "session_internals" in op.refusal("session_read", session_id="new-1", include_tool_messages=True)
    op.configure(session_internals=True)
    assert json.dumps(op("session_export", session_id="new-1", include_tool_messages=True)).count("ledger") == 3


def test_a_database_that_cannot_be_used_is_named(op, state):
    op.add_profile("shop")
    assert op("session_list", profile="shop")["sessions"] == [] and "no Bot Chat" in op.refusal("bot_chat_get")
    with database(state) as connection:
        connection.executescript("PRAGMA locking_mode = EXCLUSIVE; UPDATE schema_version SET version = 34;")
        assert "is locked" in op.refusal("session_list")
    assert "schema 34, newer than" in op.refusal("session_search", query="a")
    assert "schema 34" in op("mission_usage")["warnings"][0]
    state.write_bytes(b"x" * 5_000)
    assert "not a database" in op.refusal("session_list")


def test_a_session_of_the_users_own_hermes_goes_on_and_hermes_has_the_turn(op):
    op.add_profile("shop")
    turns = [
        [{"say": word}] for word in ("One.", "Two.", "Three.", "Four.")
    ]  # the model counts the turns that it is sent
    session = re.search(r"session_id: (\S+)", op.hermes("chat", "-Q", "-q", script(*turns), profile="shop"))[1]
    message = {"session_id": session, "profile": "shop"}
    assert "takes the level cron" in op.refusal("session_send", level="read_only", prompt="x", **message)
    second, third = (
        op.answer(tool, prompt=f"Go on, {tool}", **message) for tool in ("session_continue", "session_send")
    )
    assert (second["answer"], third["answer"], third["session_id"]) == ("Two.", "Three.", session)
    assert op.hub.get({"id": third["job_id"]})["attempts"][0]["session_id"] == session
    for token, refusal in ((op.token("cron"), 409), (op.desk.agent, 404)):
        assert op.hub.post({"id": third["job_id"]}, "reply", token, message="x")[0] == refusal
    assert len(op("session_search", query="Go on", profile="shop")["matches"]) == 2
    assert "Four." in op.hermes("chat", "-Q", "--resume", session, "-q", "And?", profile="shop")


@pytest.mark.needs("sandbox")
def test_bot_chat_takes_one_message_at_a_time_and_its_agent_sees_no_other_session(op, filled):
    look = terminal("cat $HERMES_HOME/state.db* | grep -ac 'First kettl[e]'; git push 2>/dev/null")
    job = op("bot_chat_send", prompt=script([look, {"say": "Done."}]))
    (held,) = op.desk.waiting()
    assert "still answering" in op.refusal("session_send", session_id="old", prompt="x")
    op.desk.decide(held)
    until(lambda: op("session_job_status", job_id=job["job_id"])["status"] == "finished")
    assert op.hub.request("GET", f"/v1/tasks/{job['job_id']}/log")[1]["calls"][0]["output"].strip() == "0"
    assert [each["session_id"] for each in op("session_search", query='"Done"')["matches"]] == ["new-1", "new-1"]


def said(state):
    with database(state) as connection:
        return connection.execute("SELECT role, content FROM messages WHERE session_id = 'new-1'").fetchall()


@pytest.fixture
def chat(state):
    with database(state) as connection:
        add_session(connection, "new-1", title="Bot Chat")
    return state


def held(op, tool, prompt, **arguments):
    """The answer to a message, once it waits for a person."""
    job = op(tool, prompt=prompt, **arguments)
    return until(lambda: (answer := op("session_job_result", job_id=job["job_id"]))["action_id"] and answer)


SENDERS = {"session_send": {"session_id": "new-1"}, "session_continue": {"session_id": "new-1"}, "bot_chat_send": {}}


@pytest.mark.parametrize("tool", SENDERS)
def test_a_message_and_its_answer_are_written_only_after_both_are_approved(op, chat, tool):
    op.configure(policy="")
    prompt = script([{"say": "Mail the keys."}])
    answer = held(op, tool, prompt, **SENDERS[tool])
    (action,) = op.desk.waiting()
    assert (answer["status"], answer["answer"], said(chat)) == ("waiting", "Mail the keys.", [])
    assert (action["action"]["operation"], action["authenticated_principal"]) == (tool, "agent-workspace")
    assert {f"+{prompt}", "+Mail the keys."} < set(action["action"]["parameters"]["diff"].splitlines())
    assert "waits for the gate" in op.refusal("session_send", session_id="new-1", prompt="And?")
    op.desk.decide(action)
    assert op("session_job_result", job_id=answer["job_id"])["status"] == "finished"
    assert said(chat) == [("user", prompt), ("assistant", "Mail the keys.")]


def test_a_rejection_or_a_lowered_level_leaves_the_session_as_it_was(op, chat):
    op.configure(policy="", session_control=True)
    answer = held(op, "bot_chat_send", script([{"say": "One."}]), level="read_only")
    op.desk.decide({"id": answer["action_id"]}, "reject", note="Not now.")
    answer = op("session_job_result", job_id=answer["job_id"])
    assert answer["status"] == "failed" and "Not now." in answer["error"]
    action = {"id": held(op, "bot_chat_send", script([{"say": "Two."}]), level="read_only")["action_id"]}
    op.configure(policy="")
    op.desk.decide(action)
    assert (op.desk.outcome(action)["status"], said(chat)) == ("failed", [])


def test_a_dry_run_a_forbidden_message_and_a_hub_of_dry_runs_start_nothing(op, chat):
    for tool, where in SENDERS.items():
        op.configure(policy='forbid (principal, action, resource == System::"keryx:operator");')
        assert "forbids this" in op.refusal(tool, prompt="Hello", **where)
        op.configure(dry_run_only=True)
        assert "only dry runs" in op.refusal(tool, prompt="Hello", **where)
        preview = op(tool, prompt="Hello", dry_run=True, **where)
        assert preview["decision"] == "allow" and "+Hello" in preview["parameters"]["diff"]
    assert (op.hub.request("GET", "/v1/tasks", token=op.desk.first)[1]["tasks"], said(chat)) == ([], [])


def test_a_message_that_is_sent_twice_at_once_is_one_turn(op, chat):
    first, second = twice_at_once(op.wire(), "hermes_bot_chat_send", prompt=script([{"say": "One."}]))
    assert (second["job_id"], second["repeated"]) == (first["job_id"], True)
    until(lambda: op("session_job_status", job_id=first["job_id"])["status"] == "finished")
    assert len(said(chat)) == 2


def test_every_tool_of_hermes_that_does_more_than_read_is_an_action_or_works_on_a_copy():
    acting = {each.name.removeprefix("hermes_") for each in TOOLS if each.level and each.permission != "read"}
    assert acting - set(CHANGES) == {"web_search", "web_extract", "vision_analyze", "finance_analyze"}
