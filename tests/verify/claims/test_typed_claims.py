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


def test_lines_out_of_form_and_an_echoed_request_blame_nobody():
    result = audited(
        listed("created: none", "changed: a.py, b.py", "tests: all good", "created: <path>"), given=facts(GREEN)
    )
    assert (result.claims, len(result.unchecked)) == ((), 5)
    assert not doubts(REQUEST, given=facts(GREEN))


def test_people_see_the_report_without_the_list():
    assert without_list(listed("changed: a.py")) == without_list(listed("ran: x").replace("\n", "\r\n")) == "Erledigt."
    assert without_list(listed("changed: a.py", "I dropped the table.")) == "Erledigt.\nI dropped the table."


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
