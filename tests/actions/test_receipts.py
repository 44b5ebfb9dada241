"""Only verified work ships."""

import io
import json
import re
import tarfile
import tomllib

import pytest

from tests.support import ROOT
from tests.support.gate import VERSION, Receiver
from tests.support.machine import FIX, FIXED, git, write_files

pytestmark = pytest.mark.needs("sandbox")
CHECK = "grep -q 'a + b' calc.py"
POLICY = 'forbid (principal, action, resource == System::"shop") unless { context.receipt.verified };'


@pytest.fixture
def shop(desk, calc):
    desk.settings = {"workspaces": [str(calc.parent)], "checks": {"sums": {"workspace": str(calc), "checks": [CHECK]}}}
    desk.declare("cat $KERYX_SNAPSHOT/calc.py; ls -A . $KERYX_SNAPSHOT | wc -l >&2", desk.settings)
    desk.policy(POLICY)
    return desk


def receipt_of(shop, goal, workspace, **fields):
    return shop.ended(shop.submit(goal, workspace, max_attempts=1, **fields))["receipt"]


def test_the_actuator_is_handed_the_verified_snapshot_whatever_came_after(shop, calc):
    task = shop.ended(shop.submit(FIX, calc, checks=[CHECK, {"kind": "paths", "only": "calc.py"}]))
    action = shop.propose(receipt=task["receipt"])
    assert (action["decision"], action["snapshot"]) == ("needs_approval", task["result"])
    (calc / "calc.py").write_text("changed since")
    shop.decide(action)
    assert shop.outcome(action)["result"]["output"].startswith(FIXED)
    receiver = Receiver()
    shop.configure({"http": {"url": receiver.url, "body": "snapshot"}, "parameters": VERSION}, **shop.settings)
    shop.approved(receipt=task["receipt"])
    (request,) = receiver.requests
    with tarfile.open(fileobj=io.BytesIO(request.body)) as archive:
        assert archive.extractfile("calc.py").read().decode() == FIXED
    assert (request.path, request.headers["Keryx-Tree"]) == ("/?version=1", task["result"])


@pytest.mark.parametrize(
    ("goal", "fields", "cause"),
    [
        ("touch x", {"checks": ["true"]}, "verdict is `refuted`"),
        ("touch x", {"setup": [FIX], "require": "no-regression"}, "settings of its own"),
        (FIX, {"may_change": ["**"]}, "settings of its own"),
        (FIX, {"env": {"BASH_ENV": "calc.py"}}, "does not count"),
        (FIX, {"checks": ["true"]}, "commands or settings of its own"),
        (f"{FIX}\n\n## Acceptance\n- check: true", {}, "commands or settings of its own"),
        (FIX, {"runner": "host"}, "without a sandbox"),
    ],
)
def test_a_receipt_that_its_submitter_could_have_rigged_does_not_count(shop, calc, goal, fields, cause):
    action = shop.propose(receipt=receipt_of(shop, goal, calc, **fields))
    assert action["decision"] == "deny" and cause in action["reasons"][-1]


def test_an_agents_own_checks_elsewhere_another_projects_receipt_or_none_will_not_do(shop, calc, tmp_path):
    (tmp_path / "other").mkdir()
    own = shop.ended(shop.submit("touch x", tmp_path / "other", checks=["test -f x"]))
    foreign = shop.hub.run(FIX, calc)
    assert (own["verdict"], foreign["verdict"]) == ("verified", "verified")
    for receipt in (own["receipt"], foreign["receipt"], own["checks"][0]["output"], "0" * 64, None):
        assert shop.propose(receipt=receipt)["decision"] == "deny"


def test_a_receipt_stops_counting_when_a_person_rejects_the_result_or_the_checks_change(shop, calc):
    task = shop.ended(shop.submit(FIX, calc))
    held = shop.propose(receipt=task["receipt"])
    shop.hub.post(task, "acceptance", decision="rejected")
    assert shop.decide(held)[1]["status"] == "denied"
    assert shop.propose(receipt=receipt_of(shop, FIX, calc))["decision"] == "deny"  # the same files again
    shop.hub.post(task, "acceptance", decision="accepted")
    assert shop.propose(receipt=task["receipt"])["decision"] == "needs_approval"
    shop.settings["checks"]["sums"]["checks"].append("test -f NEWS")
    shop.declare(settings=shop.settings)
    shop.policy(POLICY)
    assert "have changed since" in shop.propose(receipt=task["receipt"])["reasons"][-1]


def test_a_local_agents_own_path_does_not_reach_the_named_checks(shop, calc, tmp_path):
    write_files(tmp_path, {"bin/grep": "#!/bin/sh\n"}).joinpath("bin/grep").chmod(0o755)
    path = {"Keryx-Toolchain": json.dumps({"path": f"{tmp_path}/bin:/usr/bin:/bin"})}
    body = {"goal": "touch x", "runner": "shell", "workspace": str(calc), "max_attempts": 1}
    assert (
        shop.hub.request("POST", "/v1/tasks", body, shop.hub.address["tokens"]["agent"], path)[1]["verdict"]
        == "refuted"
    )


def test_an_agent_cannot_rewrite_the_base_of_named_checks_in_place(shop, calc):
    for folder in (calc, calc / "tests", calc.parent / "calc/../calc"):
        body = {"goal": "true", "runner": "shell", "workspace": str(folder), "in_place": True}
        assert shop.hub.request("POST", "/v1/tasks", body, shop.agent)[0] == 403


def test_the_manuals_example_pushes_the_verified_tree_as_a_branch(desk, calc, tmp_path):
    manual = ROOT.joinpath("docs/guides/gate.md").read_text().partition("## Ship only verified work")[2]
    manual = manual.replace("/srv/code/shop", str(calc)).replace("/srv/push-branch", str(tmp_path / "push-branch"))
    settings, policy, program = re.findall(r"```(?:toml|cedar|sh)\n(.*?)```", manual, re.DOTALL)[:3]
    (tmp_path / "push-branch").write_text(program)
    (tmp_path / "push-branch").chmod(0o755)
    git(tmp_path, "clone", "-q", "--bare", "calc", "origin.git")
    git(calc, "remote", "add", "origin", str(tmp_path / "origin.git"))
    desk.hub.configure(**tomllib.loads(settings) | {"workspaces": [str(calc)]})
    desk.policy(policy)
    task = desk.ended(desk.submit(FIX, calc))
    done = desk.approved({"branch": "keryx/fix"}, name="shop.push", receipt=task["receipt"])
    assert done["status"] == "succeeded", done
    assert git(tmp_path / "origin.git", "rev-parse", "keryx/fix^{tree}").strip() == task["result"]
    assert git(calc, "status", "--porcelain") == ""
    git(write_files(calc, {"conftest.py": "# later"}), "commit", "-qam", "Later")
    assert desk.approved({"branch": "keryx/late"}, name="shop.push", receipt=task["receipt"])["status"] == "failed"
