"""A task's status changes only by a named move, and only from the statuses that the move states."""

from typing import get_args

import pytest

from keryx.actions.records import ActionStatus, event_of_status
from keryx.core.errors import Conflict
from keryx.core.events import EventKind
from keryx.core.records import now
from keryx.tasks import transitions
from keryx.tasks.queries import get_task, save_task
from keryx.tasks.records import Attempt, Failure, Status
from keryx.tasks.transitions import cancel, give_up
from tests.support import ROOT
from tests.support.rows import Rows

ATTEMPT, FAILURE = Attempt(number=1, reason="goal", started_at=now()), Failure.of("environment", "broken")
UNDER_WAY = {"queued", "running", "verifying", "waiting"}
MOVES = {
    "release_step": ((), {"draft"}, "queued"),
    "begin_attempt": ((ATTEMPT,), {"queued", "verifying"}, "running"),
    "end_attempt": ((), {"running", "waiting"}, "verifying"),
    "finish": (({},), {"verifying"}, "finished"),
    "await_review": ((), {"verifying"}, "waiting"),
    "take_review": (("pass", "a"), {"waiting"}, "queued"),
    "take_reply": ((1, "a"), {"finished", "failed", "waiting"}, "queued"),
    "take_retry": (("a",), {"finished", "failed"}, "queued"),
    "requeue": (("task.requeued",), UNDER_WAY, "queued"),
}


@pytest.fixture(scope="module")
def rows(tmp_path_factory):
    return Rows(tmp_path_factory.mktemp("home"))


def outcomes(rows, name, move):
    """The status that each status leads to, for those from which the move is allowed."""
    found = {}
    for status in get_args(Status):
        try:
            with rows.store.write() as transaction:
                move(transaction, *rows.add_task(transaction, f"{name}-{status}", status=status))
                found[status] = get_task(transaction, f"{name}-{status}").status
        except Conflict as refusal:
            assert f"is {status}" in str(refusal)
    return found


@pytest.mark.parametrize("name", MOVES)
def test_a_move_starts_only_from_its_own_statuses(rows, name):
    more, sources, to = MOVES[name]
    assert outcomes(rows, name, lambda *task: getattr(transitions, name)(*task, *more)) == dict.fromkeys(sources, to)


def test_what_has_ended_can_neither_fail_nor_be_cancelled(rows):
    failed = outcomes(rows, "fail", lambda transaction, task, _: give_up(transaction, task, FAILURE))
    cancelled = outcomes(rows, "cancel", lambda transaction, task, _: cancel(transaction, task, "a"))
    assert (set(failed), set(cancelled)) == (UNDER_WAY, {"draft", *UNDER_WAY})


def test_saving_a_task_never_changes_its_status(rows):
    def save(transaction, task, _):
        save_task(transaction, task.changed(status="finished"), "task.paused", {})

    assert outcomes(rows, "save", save) == {each: each for each in get_args(Status)}


def test_no_other_module_makes_a_move():
    users = {file.name for file in (ROOT / "src").rglob("*.py") if "StatusMove(" in file.read_text()}
    assert users == {"transitions.py", "queries.py"}


def test_each_status_of_an_action_has_an_event():
    assert set(map(event_of_status, get_args(ActionStatus))) <= set(get_args(EventKind))
