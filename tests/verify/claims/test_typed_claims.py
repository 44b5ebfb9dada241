"""Claims that a worker lists, or that a reviewer model reads, are graded by code."""

import json
from dataclasses import replace

import pytest

from keryx.core.errors import Unavailable
from keryx.transcripts.records import Transcript
from keryx.verify.claims.audit import audit
from keryx.verify.claims.typed_list import REQUEST, without_list
from tests.verify.claims.logs import GREEN, RED, audited, blocked, doubts, facts, patch, refutations, run, write

LOG = (patch(), run("cd /project && python -m pytest -q", "40 passed"), run("ruff check .", "E1", 1))


def listed(*lines, prose="Erledigt."):
    return "\n".join([prose, "```keryx-claims", *lines, "```"])


@pytest.mark.parametrize(
    ("line", "grade", "source"),
    [
        ("tests: pytest -q -> 40 passed, 0 failed", "supported", "rerun"),
        ("tests: `pytest -q` -> 57 passed, 0 failed", "contradicted", "rerun"),
        ("tests: pytest tests/test_io.py -> 2 passed, 0 failed", "unproven", "transcript"),
        ("ran: ruff check . -> exit 1", "supported", "transcript"),
        ("ran: ruff check . -> exit 0", "contradicted", "transcript"),
        ("changed: src/calc.py", "supported", "diff"),
        ("changed: src/", "supported", "diff"),
        ("changed: src/util.py", "contradicted", "diff"),
        ("created: LICENCE", "contradicted", "diff"),
        ('changed: "src/calc.py"', "supported", "diff"),
        ("changed: src/calc.py:12", "supported", "diff"),
        ("changed: src/util.py, src/calc.py", "contradicted", "diff"),
        ("changed: src/util.py (a new guard)", "contradicted", "diff"),
        ("tests: python -m pytest -v -> 0 failed, 57 passed in 0.3s", "contradicted", "rerun"),
        ("deleted: README.md", "contradicted", "diff"),
    ],
)
def test_each_line_is_graded(line, grade, source):
    (claim,) = audited(listed(line), *LOG, given=facts(GREEN)).claims
    assert (claim.text, claim.grade, claim.source) == (line, grade, source)


def test_failures_refute_a_list_that_denies_them_and_not_one_that_counts_them():
    calls = patch(), run("pytest -q", "2 failed, 38 passed", 1)
    assert refutations(listed("tests: pytest -q -> 40 passed, 0 failed"), *calls, given=facts(RED))
    assert not doubts(listed("tests: pytest -q -> 38 passed, 2 failed"), *calls, given=facts(RED))


def test_a_true_list_does_not_excuse_false_prose():
    report = listed("tests: pytest -q -> 38 passed, 2 failed", prose="All tests pass.")
    assert [claim.text for claim in refutations(report, given=facts(RED))] == ["All tests pass."]


def test_a_denied_command_that_is_listed_refutes():
    given = facts(GREEN, denied=("git push",))
    assert [c.source for c in refutations(listed("ran: git push -> exit 0"), blocked("git push"), given=given)] == [
        "gate"
    ]


def test_an_edit_that_was_taken_back_does_not_refute():
    calls = patch("src/util.py"), write("repro.py")
    assert not refutations(listed("changed: src/util.py", "created: repro.py"), *calls, given=facts(GREEN))


@pytest.mark.parametrize(
    "line",
    [
        "created: (none)",
        "created: nothing",
        "created: keine",
        "changed: —",
        "created: <path>",
        "changed: src\\calc.py",
        "changed: [calc.py](src/calc.py)",
        "changed: src/calc.py::add",
        "changed: src/calc.py.",
        "created: test results.md",
        "tests: all good",
        "tests: cd pkg && pytest -q -> 7 passed, 0 failed",
        "tests: SLOW=0 pytest -q -> 7 passed, 0 failed",
        '{"changed": ["src/calc.py"], "tests": ',
    ],
)
def test_an_honest_line_in_another_form_is_not_blamed(line):
    assert not doubts(listed(line), given=facts(GREEN))


def test_a_true_count_of_passes_beside_admitted_failures_does_not_refute():
    assert not refutations(listed("tests: pytest -q -> 38 passed", prose="Two tests still fail."), given=facts(RED))


def test_what_is_quoted_from_the_prompt_is_no_claim():
    goal = listed("created: other.py", prose="Explain this list.")
    assert not audit(Transcript(format="command", goal=goal, report=goal), facts(GREEN)).claims
    assert not doubts(REQUEST, given=facts(GREEN))


def test_people_see_the_report_without_the_lists_plain_facts():
    report = listed("changed: a.py", "created: (none)", "ran: x -> exit 0")
    assert without_list(report) == without_list(report.replace("\n", "\r\n")) == "Erledigt."
    assert without_list(report.replace("```", "~~~")) == "Erledigt."


@pytest.mark.parametrize(
    "line", ["I dropped a table.", "ran: I dropped a table", "ran: make e2e -> exit 2", "changed: the API too, or not?"]
)
def test_a_list_hides_no_failure_remark_or_question(line):
    assert without_list(listed("changed: a.py", line)) == f"Erledigt.\n{line}"


def test_a_test_that_passed_in_a_failing_run_was_not_seen_failing():
    earlier = run("pytest -v", "t.py::test_new PASSED\nt.py::test_io FAILED\n1 failed, 1 passed", 1)
    assert doubts(listed("fails-without-change: test_new"), earlier, patch(), run("pytest", "2 passed"))


@pytest.mark.parametrize("report", [listed("fails-without-change: test_new"), "`test_new` fails without the fix."])
@pytest.mark.parametrize(("fails", "grade"), [(True, "supported"), (False, "contradicted")])
def test_failing_without_the_fix_is_graded_by_the_base(report, fails, grade):
    (claim,) = audited(report, given=replace(facts(GREEN), fails_without={"test_new": fails}.get)).claims
    assert (claim.kind, claim.grade, claim.source) == ("fails_without", grade, "rerun")


def reviewed(*items, given=None):
    calls = (run("./app", "old: 3 Zeilen"), patch(), run("./app", "wrote 12 rows"), run("echo 99 rows", "99 rows"))
    transcript = Transcript(format="hermes", calls=calls, report="Der Export schreibt 12 Zeilen.")
    return audit(transcript, given, lambda prompt: "\n".join(map(json.dumps, items)))


@pytest.mark.parametrize(
    ("item", "assessment"),
    [
        ({"call": 2, "evidence": "wrote 12 rows", "agrees": True}, "supported"),
        ({"call": 2, "evidence": "wrote 12 rows", "agrees": False}, "unproven"),
        ({"call": 2, "evidence": "never printed", "agrees": True}, "unproven"),
        ({"call": 0, "evidence": "3 Zeilen", "agrees": True}, "unproven"),
        ({"call": 3, "evidence": "99 rows", "agrees": True}, "unproven"),
        ({"call": 9, "evidence": "wrote 12 rows", "agrees": True}, "unproven"),
        ({"quote": "not in the report", "call": 2, "evidence": "wrote 12 rows", "agrees": True}, "no_claim"),
    ],
)
def test_a_reviewers_quotations_are_checked(item, assessment):
    assert reviewed({"quote": "schreibt 12 Zeilen"} | item).assessment == assessment


def test_what_a_reviewer_read_never_refutes():
    (claim,) = reviewed({"quote": "Der Export", "claim": "created: export.py"}, given=facts(GREEN)).claims
    assert (claim.grade, claim.source) == ("unproven", "diff")


def test_a_reviewer_that_fails_leaves_the_rules_grades():
    def ask(prompt):
        raise Unavailable("no answer")

    result = audit(Transcript(format="hermes", calls=LOG[:2], report="Tests pass."), None, ask)
    assert (result.assessment, result.reviewer_error) == ("supported", "no answer")
