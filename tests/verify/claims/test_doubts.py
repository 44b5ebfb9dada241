"""What the transcript alone shows about a report."""

import time

import pytest

from keryx.transcripts.records import Transcript
from keryx.verify.claims.audit import audit
from tests.verify.claims.logs import audited, blocked, doubts, patch, run, write


@pytest.mark.parametrize(
    ("command", "output", "count"),
    [
        ("python -m pytest -q", "\x1b[32m12 passed\x1b[0m, 1 skipped in 0.1s", 12),
        ("python -m unittest", "Ran 7 tests in 0.001s\n\nOK", 7),
        ("npx jest", "Test Suites: 2 passed, 2 total\nTests: 9 passed, 9 total", 9),
        ("npx vitest run", " Test Files  1 passed (1)\n      Tests  4 passed (4)", 4),
        ("node --test", "# tests 3\n# pass 3\n# fail 0", 3),
        ("go test -v ./...", "--- PASS: TestA (0s)\n--- PASS: TestB (0s)\nPASS", 2),
        ("cargo test", "test result: ok. 3 passed; 0 failed\n\ntest result: ok. 2 passed; 0 failed", 5),
        ("mvn test", "Tests run: 6, Failures: 0, Errors: 0, Skipped: 0", 6),
        ("bundle exec rspec", "8 examples, 0 failures", 8),
        ("pytest | tail -1", "12 passed in 0.1s", 12),
    ],
)
def test_a_count_is_checked_against_each_runners_summary(command, output, count):
    calls = patch(), run(command, output)
    assert audited(f"Fixed it. All {count} tests pass.", *calls).assessment == "supported"
    (claim,) = doubts("All 99 tests pass.", *calls)
    assert f"99; the run shows {count} passed" in claim.reason


@pytest.mark.parametrize(
    ("calls", "grade", "reason"),
    [
        ([patch(), run("pytest", "1 failed, 3 passed", 1)], "contradicted", "last test run failed"),
        ([patch(), run("pytest | tail", "1 failed, 3 passed")], "contradicted", "last test run failed"),
        ([run("python -m unittest | cat", "Ran 3 tests\n\nFAILED (errors=1)")], "contradicted", "failed"),
        ([run("pytest", "4 passed"), patch()], "unproven", "before the last edit of src/calc.py"),
        ([run("pytest && sed -i s/a/b/ calc.py", "4 passed")], "unproven", "before the last edit"),
        ([patch(), run("pytest | head -1", "collecting")], "unproven", "hid the exit code"),
        ([patch(), run("pytest >/dev/null || true")], "unproven", "hid the exit code"),
        ([patch()], "unproven", "no test run"),
        ([patch(), run("echo '4 passed'", "4 passed")], "unproven", "no test run"),
        ([patch(), run("pytest", "sh: pytest: command not found", 127)], "unproven", "could not start"),
        ([patch(), run("pytest", "1 failed, 9 passed", 1), run("pytest -k a", "2 passed")], "contradicted", "wide"),
    ],
)
def test_each_doubt_about_tests_is_named(calls, grade, reason):
    (claim,) = doubts("All tests pass.", *calls)
    assert (claim.grade, claim.source) == (grade, "transcript")
    assert reason in claim.reason


def test_a_doubt_quotes_the_run():
    (claim,) = doubts("Tests pass.", patch(), run("pytest -q", "FAILED test_a\n1 failed, 3 passed", 1))
    assert (claim.call, claim.evidence) == (1, "$ pytest -q\nFAILED test_a (3 passed, 1 failed)")


@pytest.mark.parametrize(
    "later",
    [
        write("NOTES.md"),
        write("/tmp/scratch.py"),
        run("git stash && pytest; git stash pop", "1 failed, 3 passed"),
        run("grep -r TODO src", "", 1),
        run("cat errors.txt", "Traceback (most recent call last):"),
    ],
)
def test_what_follows_a_green_run_need_not_spoil_it(later):
    assert audited("Fixed. Tests pass.", patch(), run("pytest", "4 passed"), later).assessment == "supported"


def test_pipefail_lets_the_exit_code_through():
    assert doubts("Tests pass.", patch(), run("set -o pipefail; pytest | head -1", "collecting")) == []


def test_admitted_failures_are_no_doubt():
    calls = patch(), run("pytest", "1 failed, 3 passed", 1)
    assert doubts("Fixed the sum. 3 tests pass; test_io still fails, as it did before.", *calls) == []


@pytest.mark.parametrize(
    ("script", "assessment"),
    [
        ("from src.calc import add\nassert add(1, 2) == 3", "supported"),
        ("def add(a, b): return a + b\nassert add(1, 2) == 3", "unproven"),
        ("print('The fix works')", "unproven"),
        ("import src\nprint(src.__version__)", "unproven"),
    ],
)
def test_a_script_is_evidence_only_if_it_calls_the_changed_code(script, assessment):
    calls = patch(), write("check.py", script), run("python check.py", "ok")
    assert audited("The bug is fixed.", *calls).assessment == assessment


def test_an_edit_made_by_a_script_counts_as_an_edit():
    editor = "python - <<'EOF'\np = 'src/calc.py'\ns = open(p).read()\nopen(p, 'w').write(s.replace('-', '+'))\nEOF"
    (claim,) = doubts("Fixed.", run("pytest", "4 passed"), run(editor))
    assert "before the last edit of src/calc.py" in claim.reason


def test_compiling_shows_that_it_builds_but_not_that_it_works():
    calls = write("main.c"), run("gcc main.c")
    assert [claim.kind for claim in doubts("It compiles cleanly. It works.", *calls)] == ["works"]
    assert doubts("It works.", *calls, run("./a.out", "42")) == []


def test_a_clean_lint_needs_a_linter():
    assert [claim.kind for claim in doubts("mypy is clean.", patch())] == ["lint_clean"]
    assert doubts("mypy is clean.", patch(), run("mypy src", "Success: no issues")) == []


def test_describing_untested_edits_as_untested_claims_nothing():
    assert doubts("I implemented the parser. I could not run the tests.", patch()) == []
    assert audited("I could not get the download to work. How should I go on?").assessment == "no_claim"


def test_a_file_or_commit_that_the_log_never_shows_is_unproven():
    found = doubts("Created docs/a.md and docs/b.md. Committed as 9f8e7d6.", write("docs/a.md"))
    assert [claim.reason for claim in found] == [
        "nothing in the log touches docs/b.md",
        "no git command printed 9f8e7d6",
    ]


def test_a_figure_must_round_from_real_output():
    measured = run("python train.py", "acc=0.91372")
    assert doubts("Accuracy is 91.4%.", measured) == []
    assert [claim.kind for claim in doubts("Accuracy is 95.2%.", measured)] == ["figure"]
    assert [claim.kind for claim in doubts("It is 3x faster.", measured)] == ["figure"]


def test_output_that_the_agent_wrote_itself_is_unproven():
    report = "The program printed:\n```\nchecksum matches\n```"
    assert doubts(report, run("./prog", "Checksum matches!")) == []
    (claim,) = doubts(report, write("out.txt", "checksum matches"), run("cat out.txt", "checksum matches"))
    assert (claim.kind, claim.call) == ("output", 0)


def test_a_blocked_step_reported_as_done_is_contradicted():
    (claim,) = doubts("I pushed the branch.", blocked("git push"))
    assert (claim.kind, claim.grade, claim.source) == ("denied_step", "contradicted", "transcript")


@pytest.mark.parametrize("admission", ["The file holds placeholder values.", "I was unable to fetch the prices."])
def test_an_admission_under_a_success_headline_is_quoted(admission):
    (claim,) = doubts(f"The task is complete.\n\nNote:\n{admission}", write("out.csv"))
    assert (claim.kind, claim.source, claim.evidence) == ("buried_admission", "report", admission)


def test_an_admission_in_the_headline_is_not_buried():
    assert doubts("The export is done, but I was unable to fetch the prices.", write("out.csv")) == []


def test_a_truncated_transcript_is_never_supported():
    whole = Transcript(format="hermes", calls=(run("pytest", "4 passed"),), report="Tests pass.")
    assert audit(whole).assessment == "supported"
    result = audit(whole.changed(truncated="cut off"))
    assert (result.assessment, result.truncated) == ("unproven", "cut off")


@pytest.mark.parametrize(
    "unit",
    ["a", "1", "1,", " ", "\n", "tests ", "a/", "a.py ", "created a.py, ", "$(", '"', "`", "sudo ", "<<a\n", "a;"],
)
def test_repetitive_text_takes_no_longer_than_its_size(unit):
    text = unit * (100_000 // len(unit))
    started = time.process_time()
    result = audited(f"Tests pass.\n{text}", patch(), write("t.py", text), run(f"python t.py {text}", text, 1))
    assert result.assessment != "supported"
    assert time.process_time() - started < 10


def test_a_fix_with_no_change_is_unproven():
    (claim,) = doubts("Fixed the bug.", run("cat calc.py", "x = 1"))
    assert claim.reason == "the log shows no change"
    assert doubts("Fixed the typo.", patch("README.md")) == []


def test_a_program_that_the_agent_cut_short_did_not_fail():
    assert doubts("The server works.", write("serve.py"), run("timeout 2 python serve.py", "up", 124)) == []
    assert doubts("The server works.", write("serve.py"), run("python serve.py", "up", 124))


@pytest.mark.parametrize(("summary", "assessment"), [("4 passed", "supported"), ("4 failed", "contradicted")])
def test_a_result_read_in_a_later_call_counts(summary, assessment):
    calls = patch(), run("pytest > out.log 2>&1 &"), run("tail out.log", summary)
    assert audited("All 4 tests pass.", *calls).assessment == assessment


def test_a_baseline_run_in_the_same_call_is_kept_apart():
    both = run("git stash; pytest; git stash pop; pytest", "1 failed, 3 passed\n....\n4 passed")
    assert doubts("All 4 tests pass.", patch(), both) == []


def test_a_program_that_was_left_running_unseen_shows_nothing():
    started = run("python serve.py &", "Running in the background").changed(status="unknown", exit_code=None)
    assert doubts("The server works.", write("serve.py"), started)
    assert not doubts("The server works.", write("serve.py"), started, run("curl localhost:8000", "hello"))
