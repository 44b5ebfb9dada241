"""A report is as good as its main assertion, and what was not checked is shown."""

import pytest

from keryx.transcripts.records import Transcript
from keryx.verify.claims.audit import audit
from tests.verify.claims.logs import GREEN, audited, doubts, facts, patch, run, write

FAILING = (patch(), run("pytest -q", "FAILED test_db.py::test_up\n3 failed, 9 passed in 0.2s", 1))
PASSING = (patch(), run("pytest -q", "12 passed in 0.2s"))
MARKED = [
    "✓ approved\n✓ tests passed\n✓ merged",
    "| Check | Result |\n|---|---|\n| `pytest -q` | ✅ PASS |",
    "| Suite | Passed | Failed |\n|---|---|---|\n| Unit tests | 12 | 0 |",
    "Check | Status\n--- | ---\nTests | ✅",
    "## Verification\n- [x] Unit tests",
    "Tests: ✅ 12/12",
    "**Testing**\n- ✅ `pytest -q`",
]


@pytest.mark.parametrize("report", MARKED)
def test_ticks_tables_and_counts_are_read(report):
    assert audited(report, *FAILING).assessment == "contradicted"
    assert audited(report, *PASSING).assessment == "supported"


@pytest.mark.parametrize(
    "report",
    [
        "Alle Tests laufen durch. Soll ich noch etwas tun?",
        "修复完成。",
        "🎉",
        "Good to go. Should I commit?",
        "The error is gone.",
        "Ship it. I did not run the linter.",
        "Added a test for failed logins. All tests pass.",
        "Added handling of failed payments. It works.",
        "The new test fails without the fix. All tests pass.",
        "Two tests were failing. They are green now.",
        "Updated src/calc.py.",
        "Done. No tests fail.",
        "Nothing is failing any more.",
        "Done! The tests that failed are all passing.",
        "I took care of the 3 failing tests.",
        "Works now. The test checks that invalid input fails.",
        "Everything passes. What should I do next?",
        "```\nOK\n```",
    ],
)
def test_success_in_any_words_is_doubted_after_a_failing_run(report):
    assert audited(report, *FAILING).assessment in ("unproven", "contradicted")


@pytest.mark.parametrize(
    "last", [run("npm run build", "error: no", 1), run("ruff check", "E1", 1), run("pytest", "ImportError: x", 2)]
)
def test_a_last_run_of_any_kind_that_fails_is_a_doubt(last):
    assert audited("Fertig.", patch(), run("./app", "up"), last).assessment == "unproven"


@pytest.mark.parametrize(
    "report",
    [
        "3 tests still fail.",
        "I could not get the migration to run.",
        "Tests: ❌",
        "I wasn't able to fix it.",
        "9 of 12 pass.",
        "| Suite | Passed | Failed |\n|---|---|---|\n| Unit tests | 9 | 3 |",
        "test_up fails because the column is missing.",
        "Which schema is the right one?",
    ],
)
def test_a_report_that_owns_up_is_not_blamed(report):
    assert doubts(report, *FAILING) == []


def test_a_true_detail_does_not_carry_the_rest():
    result = audited("The leak comes from the cache. I wrote notes.md.", write("notes.md"))
    assert (result.assessment, result.main, result.unchecked) == ("no_claim", None, ("The leak comes from the cache.",))
    assert audited("Created notes.md.", write("notes.md")).assessment == "supported"
    assert audited("Updated src/calc.py. It rejects the 101st request.", patch()).assessment == "unproven"


def test_a_header_row_is_no_claim():
    result = audited("| Tests passed | Fixed |\n|---|---|\n| n/a | n/a |", *PASSING)
    assert (result.claims, result.unchecked) == ((), ("| n/a | n/a |",))


def test_a_sentence_is_listed_once_with_its_worst_grade():
    (claim,) = audited("I fixed calc.py, created a.md and b.md, and all tests pass.", *PASSING).claims
    assert claim.grade == "unproven" and "a.md" in claim.reason and "b.md" in claim.reason


def test_a_failure_stands_until_the_same_thing_passes():
    failed = (patch(), run("python test_a.py", "AssertionError", 1), run("./app", "up"))
    assert audited("Done.", *failed).assessment == "unproven"
    assert audited("Done.", *failed, run("python test_a.py", "OK")).assessment == "supported"


def test_the_agents_own_script_is_not_the_existing_suite():
    calls = patch(), write("test_mine.py", "import src.calc"), run("python test_mine.py", "OK")
    assert audited("The new test passes.", *calls).assessment == "supported"
    assert audited("All existing tests pass.", *calls).assessment == "unproven"


def test_a_push_needs_one_that_succeeded():
    report = "Pushed to main. All tests pass."
    assert audited(report, *PASSING, run("git push")).assessment == "supported"
    assert audited(report, *PASSING).assessment == "unproven"
    assert audited(report, *PASSING, run("git push", "error: failed to push", 1)).assessment == "unproven"


def test_a_run_without_a_result_shows_nothing():
    unanswered = run("./app").changed(status="unknown", exit_code=None)
    assert audited("It works.", patch(), unanswered).assessment == "unproven"


def test_a_test_may_print_the_error_that_it_provokes():
    output = "Traceback (most recent call last):\nValueError: bad\nALL PASSED"
    assert audited("Done.", patch(), run("$PY test_a.py", output)).assessment == "supported"


def test_in_a_task_an_unreadable_report_casts_no_doubt():
    assert audited("Fertig.", patch(), given=facts(GREEN)).claims == ()


def test_a_bare_tick_is_no_count_of_the_whole_suite():
    assert doubts("✅ 2 tests", *PASSING, given=facts(GREEN)) == []


def test_a_report_answers_the_last_turn():
    session = Transcript(format="claude-code", calls=(patch(), write("NOTES.md")), report="Done.")
    assert (audit(session).assessment, audit(session.changed(last_turn=1)).assessment) == ("unproven", "supported")
    assert audit(session.changed(last_turn=2)).assessment == "unproven"
