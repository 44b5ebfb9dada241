"""Proof through a whole task: what the worker is told, who sets the standard, and where the proof shows."""

import json

import pytest

from tests.support.machine import CALC, FIX, FIXED, kinds, repository, script, terminal, write_files

IDLE = "echo '# TODO' >> calc.py; echo Implemented."
HALF = "printf 'def half(a):\\n    return a / 2\\n' >> calc.py"
ITS_TEST = "printf 'import calc\\ndef test_half():\\n    assert calc.half(5) == 2.5\\n' > tests/test_half.py"
PROOF = "1 test fails without this change: tests/test_half.py::test_half."


@pytest.fixture
def passing(tmp_path):
    return repository(tmp_path / "passing", CALC | {"calc.py": FIXED})


@pytest.mark.needs("hermes")
def test_an_agent_is_told_what_counts_and_gets_there_by_itself(hub, passing, model):
    turns = [terminal(HALF), {"say": "Added half()."}], [terminal(ITS_TEST), {"say": "Now with its test."}]
    task = hub.run(script(*turns), passing, runner="hermes", checks=["pytest -q"])
    assert [each["verdict"] for each in task["attempts"]] == ["unproven", "verified"]
    told = json.dumps(next(each for each in reversed(model.requests) if "Now with its test" in json.dumps(each)))
    assert "counts only if something fails without it" in told and "half (calc.py:7)" in told
    assert task["proof"]["summary"] == PROOF
    assert hub.keryx("task", task["id"]).stdout.splitlines()[1].split(None, 1) == ["proof", PROOF]
    assert PROOF in hub.evidence(task, "summary").splitlines()[2]
    opened = hub.json("receipt verify", task["receipt"], "--rerun")
    assert (opened["receipt"]["judgement"]["proof"], opened["rerun"]["same"]) == (task["proof"], True)


@pytest.mark.parametrize(
    ("hubs", "asked", "verdict"),
    [
        (None, None, "unproven"),
        (None, "no-regression", "verified"),
        ("no-regression", None, "verified"),
        ("no-regression", "proof", "unproven"),
        ("proof", "no-regression", "unproven"),
    ],
)
def test_a_task_chooses_its_standard_but_not_below_the_hubs(hub, passing, hubs, asked, verdict):
    hub.configure(**{"require": hubs} if hubs else {})
    assert hub.run(IDLE, passing, checks=["pytest -q"], require=asked, max_attempts=1)["verdict"] == verdict


def test_neither_a_mission_nor_its_step_lowers_what_the_named_checks_require(hub, passing):
    hub.configure(checks={"suite": {"workspace": str(passing), "checks": ["pytest -q"], "require": "proof"}})
    step = {"id": "a", "goal": IDLE, "checks": ["test -f calc.py"], "require": "no-regression"}
    mission = hub.run("Tidy", passing, tasks=[step], require="no-regression", max_attempts=1)
    (held,) = (hub.get({"id": each["task_id"]}) for each in mission["tasks"])
    assert (held["verdict"], held["proof"]["require"]) == ("unproven", "proof")
    assert "hub's config requires proof" in held["findings"][0]["message"]
    hub.post(mission, "cancel")


def test_a_mission_is_proved_by_its_merged_result_and_a_step_may_only_tidy(hub, passing):
    steps = [
        {"id": "tidy", "goal": "echo '# tidy' >> calc.py", "checks": ["pytest -q"], "require": "no-regression"},
        {"id": "half", "needs": "tidy", "goal": f"{HALF}; {ITS_TEST}", "checks": ["pytest -q"]},
    ]
    mission = hub.run("Add half()", passing, tasks=steps, checks=["pytest -q"])
    assert (mission["verdict"], mission["proof"]["summary"]) == ("verified", PROOF)


@pytest.mark.needs("sandbox")
@pytest.mark.parametrize(("require", "decision"), [("proof", "needs_approval"), ("no-regression", "deny")])
def test_a_policy_tells_proof_from_no_regression(desk, calc, require, decision):
    desk.declare(
        settings={"workspaces": [str(calc)], "checks": {"suite": {"workspace": str(calc), "checks": ["pytest -q"]}}}
    )
    receipt = desk.ended(desk.submit(FIX, calc, require=require))["receipt"]
    desk.policy("forbid (principal, action, resource) unless { context.receipt.verified };")
    assert desk.propose(receipt=receipt)["decision"] == "needs_approval"
    desk.policy("forbid (principal, action, resource) unless { context.receipt.proved };")
    assert desk.propose({"version": "2"}, receipt=receipt)["decision"] == decision


@pytest.mark.parametrize(("goal", "verdict"), [("", "verified"), ("\n\nWrite out/sums.csv too.", "unproven")])
def test_what_the_agent_wrote_under_an_ignore_rule_is_named(hub, calc, goal, verdict):
    write_files(calc, {".gitignore": "out/\ndist/\n*.local\n", "dist/old": "", "settings.local": ""})
    write_files(
        calc,
        {"work.sh": "mkdir out; for f in out/sums.csv dist/sums.csv dist/old settings.local; do echo a > $f; done"},
    )
    task = hub.run(f"{FIX}; sh work.sh{goal}", calc, checks=["pytest -q"])
    assert (task["verdict"], kinds(task)[0]) == (verdict, "ignored_files_left_out")
    assert "dist/old, dist/sums.csv, out/sums.csv, settings.local." in task["findings"][0]["message"]
