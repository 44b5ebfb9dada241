"""An agent that asks, a person who replies while it works, and a usage limit."""

import json
from datetime import UTC, datetime, timedelta

import pytest

from keryx.runners.failures import reset_time
from keryx.tasks.questions import question_in
from tests.support.gate import Receiver
from tests.support.machine import FIX, processes_with, until

HAS_FIX = "grep -q 'a + b' calc.py"
NOON = datetime(2027, 1, 10, 12, tzinfo=UTC)


@pytest.mark.parametrize(
    "report",
    [
        "Which database should I use?",
        "I see two ways.\n\n**Which do you prefer?**\n\n1. SQLite\n2. PostgreSQL\n\nI will go on once you answer.",
        "Which DB do you want?\n\nI have not changed the schema yet.\n\nBoth would work.",
        "Do you want me to keep the old flag or drop it?",
        "The goal names two files. Please confirm that you mean calc.py.",
        "どのデータベースを使いますか\uff1f",
    ],
)
def test_a_closing_question_is_found(report):
    assert report.endswith(question_in(report, may_be_done=True))


@pytest.mark.parametrize(
    "report",
    [
        "Fixed it.",
        "Why did it fail? The sign was wrong.\n\n" + "I changed it, and ran the tests again, which now pass. " * 4,
        "Added the pattern:\n\n```\ncolou? \n```",
        "See https://example.org/?page=2",
        "Changed the default to `value ?? 0`, and the query to WHERE id = ? AND x.",
        "Added the prompt \"Are you sure?\" before deleting. The error now says 'Please provide a name'.",
        "Fixed. Let me know what you think.",
        "Fixed. Would you like me to commit this or open a PR?",
        "Fixed the parser.\n\nWould you like me to update the docs too?",
    ],
)
def test_a_report_or_an_offer_to_do_more_is_no_question(report):
    assert question_in(report, may_be_done=True) is None


def test_a_question_waits_in_the_inbox_unblamed_and_the_answer_goes_on(desk, calc):
    receiver = Receiver()
    notify = {"urls": [receiver.url.replace("http", "json")], "projects": [desk.project]}
    desk.declare(settings={"workspaces": [str(calc)], "notify": notify})
    goal = f"case \"$FOLLOW_UP\" in *[p]lus*) {FIX};; *) echo 'Should add() add, or subtract?';; esac"
    task = desk.hub.settled(desk.submit(goal, calc, checks=[HAS_FIX]))
    assert (task["status"], task["findings"], [each["verdict"] for each in task["attempts"]]) == ("waiting", [], [None])
    assert [each["hold"]["message"] for each in desk.inbox()["tasks"]] == [
        "The agent asks: Should add() add, or subtract?"
    ]
    assert "has a question for you" in receiver.received()[0].json["title"]
    assert f"keryx reply {task['id']}" in desk.hub.keryx("task", task["id"]).stdout
    desk.hub.post(task, "reply", desk.agent, message="Use plus.", wait_seconds=0)
    assert (desk.ended(task)["verdict"], desk.inbox()["tasks"]) == ("verified", [])


def test_a_question_waits_where_the_checks_pass_already_and_an_answer_that_offers_more_does_not(hub, unchecked):
    task = hub.run("echo 'Which format do you want?'", unchecked, checks=["true"])
    assert task["hold"]["reason"] == "question"
    hub.post(task, "cancel")
    assert hub.run("echo 'It subtracts. Would you like me to explain more?'", unchecked)["status"] == "finished"


def test_resume_has_the_agent_decide_for_itself(hub, calc):
    task = hub.run(f'case "$FOLLOW_UP" in *[s]ensible*) {FIX};; *) echo "Which one?";; esac', calc, checks=[HAS_FIX])
    assert hub.post(task, "resume")[1]["hold"] is None and hub.settled(task)["verdict"] == "verified"


def test_replies_reach_the_agent_in_their_order(hub):
    task = hub.submit('echo "$FOLLOW_UP" | tail -n 3')
    hub.settled(task)
    hub.configure(max_running=1)
    busy = hub.submit("sleep 60")
    until(lambda: hub.get(busy)["status"] == "running")
    for message in ("Use tabs.", "No, spaces."):
        hub.post(task, "reply", message=message, wait_seconds=0)
    hub.post(busy, "cancel")
    assert hub.settled(task)["report"] == "Use tabs.\n\nNo, spaces."


def test_a_question_does_not_hide_a_false_claim(hub, calc):
    task = hub.run("echo 'All tests pass. Is that fine?'", calc, checks=["pytest -q"], max_attempts=1)
    assert task["verdict"] == "refuted"


@pytest.mark.parametrize("during", ["the turn", "the checks"])
def test_there_is_no_verdict_before_a_reply_has_been_read(hub, calc, mark, during):
    in_turn, in_check = (f"sleep {mark}" if during == each else ":" for each in ("the turn", "the checks"))
    goal = f'case "$FOLLOW_UP" in *[t]abs*) touch ta""bs;; *) {FIX}; {in_turn};; esac; :'
    checks = [f"{HAS_FIX} && {{ test -e tabs || {in_check}; :; }}"]
    task = hub.submit(goal, calc, checks=checks, max_attempts=1)
    until(lambda: processes_with(mark))
    assert hub.post(task, "reply", message="Use tabs.", wait_seconds=0)[1]["unread_replies"] == ["Use tabs."]
    while (task := hub.get(task, wait=0.2))["status"] != "finished":
        for sleeper in processes_with(mark):
            sleeper.kill()
    assert [(each["reason"], each["verdict"]) for each in task["attempts"]] == [("goal", None), ("reply", "verified")]
    assert "b/tabs" in hub.evidence(task, "diff")


@pytest.mark.parametrize(
    ("error", "hours"),
    [
        ("HTTP 429: {'error': {'type': 'usage_limit_reached', 'resets_in_seconds': 14400}}", 4),
        (f"Claude AI usage limit reached|{int(NOON.timestamp()) + 7_200}", 2),
        ("You've hit your limit · resets 3pm (Europe/Berlin)", 2),
        ("You've hit your limit · resets 9:30am (UTC)", 21.5),
        ("Weekly limit reached · resets Jan 12, 12pm (UTC)", 48),
        ("You've hit your usage limit. Try again in 1 day 2 hours 30 minutes.", 26.5),
        ("Rate limit reached for requests. Please try again in 1h30m0s.", 1.5),
        ("You have reached your API usage limits. You will regain access on 2027-01-11 at 00:00 UTC.", 12),
        ("limit reached; it resets at 2027-01-10T15:00:00+02:00", 1),
        ("HTTP 429: slow down", None),
        ("The build resets at 3pm", None),
        ("limit: resets 3pm (Nowhere/Land)", None),
    ],
)
def test_the_time_at_which_a_limit_resets_is_read(error, hours):
    reset = reset_time(error, NOON)
    assert reset is None if hours is None else 0 <= (reset - NOON - timedelta(hours=hours)).total_seconds() <= 60


def test_a_steps_question_holds_its_mission_until_it_is_answered(hub, calc):
    asks = {
        "id": "fix",
        "goal": f'case "$FOLLOW_UP" in *[p]lus*) {FIX};; *) echo "Which sign?";; esac',
        "checks": [HAS_FIX],
    }
    after = {"id": "note", "goal": "touch note", "needs": ["fix"], "checks": ["test -f note"]}
    mission = hub.run("Fix it", calc, tasks=[asks, after], checks=[HAS_FIX], final_approval=False)
    assert mission["status"] == "waiting" and "Which sign?" in hub.keryx("why", mission["id"]).stdout
    hub.post({"id": f"{mission['id']}:fix"}, "reply", message="Use plus.")
    assert until(lambda: hub.get(mission)["verdict"]) == "verified"


def test_a_list_of_claims_is_graded_and_kept_out_of_the_report(hub, calc):
    task = hub.run(f"{FIX}; printf 'Erledigt.\\n```keryx-claims\\nchanged: calc.py\\n```\\n'", calc, checks=[HAS_FIX])
    assert (task["verdict"], task["report"], task["unchecked_sentences"]) == ("verified", "Erledigt.", 1)
    assert [(each["text"], each["grade"]) for each in json.loads(hub.evidence(task, "claims"))] == [
        ("changed: calc.py", "supported")
    ]


def test_a_question_before_a_long_list_in_another_form_is_still_asked(hub, calc):
    listing = json.dumps({"changed": [f"src/module_{number}.py" for number in range(20)]})
    task = hub.run(f"printf 'Which database?\\n\\n```keryx-claims\\n{listing}\\n```\\n'", calc, checks=[HAS_FIX])
    assert task["hold"]["message"] == "The agent asks: Which database?"
