"""The project's history as agents and checks meet it, in the sandbox."""

import pytest

from tests.support.machine import FIX, FIXED, git, kinds, write_files

HAS_FIX = "grep -q 'a + b' calc.py"


@pytest.mark.needs("sandbox")
def test_an_agent_can_bisect_and_cannot_alter_the_shared_history(hub, calc):
    git(calc, "tag", "1.0")
    for name in ("harmless", "culprit", "later"):
        git(write_files(calc, {name: name}), "add", name)
        git(calc, "commit", "-qm", name)
    goal = f"""
        (git bisect start HEAD 1.0 && git bisect run test ! -e culprit) > /dev/null 2>&1
        git log -1 --format=%s refs/bisect/bad; git bisect reset > /dev/null 2>&1
        touch "$(cat .git/objects/info/alternates)"/pack/* 2> /dev/null || echo read-only
        {FIX}
    """
    task = hub.run(goal.strip(), calc, checks=[f"{HAS_FIX} && git describe --tags | grep ^1.0-3-g"])
    assert (task["verdict"], task["report"].split()) == ("verified", ["culprit", "read-only"])
    assert "no_history" not in kinds(task)


def test_the_agent_and_the_verdict_say_when_history_is_left_out(hub, calc):
    goal = f"""{FIX}; git log --all --format=%B --stat -p"""
    task = hub.run(goal, calc, checks=["pytest -q"], hidden_files=["tests/test_calc.py"], max_attempts=1)
    assert "it holds a hidden file" in task["report"] and "test_calc" not in task["report"]
    [note] = [each for each in task["findings"] if each["kind"] == "no_history"]
    assert note["effect"] == "notes" and "test_calc" not in note["message"]


def test_a_new_tag_is_not_answered_from_the_cached_run_of_the_base(machine, calc):
    git(write_files(calc, {"calc.py": FIXED}), "commit", "-qam", "fix")
    verify = ("verify", "--base", "HEAD~", "--check", "git describe --tags --exact-match --dirty | grep -x 2.0")
    assert machine.json(*verify, cwd=calc)["verdict"] != "verified"
    git(calc, "tag", "2.0")
    judged = machine.json(*verify, cwd=calc)
    assert [(each["outcome"], each["passed_before"]) for each in judged["checks"]] == [("passed", True)]
