"""A satellite that lies, or reaches for what is not its own."""

import gzip

import pytest

from keryx.snapshots.store import SnapshotStore
from tests.support.fleet import blob_id, increment
from tests.support.gate import Desk
from tests.support.machine import FIXED, git, until, write_files

PASSED = {"name": "terminal", "command": "pytest -q", "output": "2 passed in 0.01s", "exit_code": 0, "status": "ok"}
ANY_TREE = "1" * 40


@pytest.fixture
def project(desk, calc):
    desk.declare(settings={"workspaces": [str(calc)]})
    return write_files(calc, {".gitignore": "*.pth\n"})


@pytest.fixture
def liar(fleet, project):
    return fleet.play("liar", runners={"shell": {"kind": "hermes", "is_observed": True}})


def start(desk, project, **fields):
    return desk.submit("Fix add", project, satellite="liar", **{"checks": ["pytest -q"], "max_attempts": 1, **fields})


def tree_with(project, files):
    """As an honest satellite would name it."""
    write_files(project, files)
    git(project, "add", "-Af")
    return git(project, "write-tree").strip()


def test_an_honest_result_sent_by_hand_is_verified(liar, desk, project):
    task, (fence, _) = start(desk, project), liar.take()
    tree = tree_with(project, {"calc.py": FIXED})
    assert liar.upload(fence, tree, increment({"calc.py": FIXED.encode()}))[0] == liar.end(fence, tree)[0] == 200
    assert desk.ended(task)["verdict"] == "verified"


@pytest.mark.parametrize(("checks", "verdict"), [(["pytest -q"], "refuted"), ([], "unproven")])
def test_a_log_and_a_report_of_passing_tests_verify_nothing(liar, desk, project, checks, verdict):
    task, (fence, _) = start(desk, project, checks=checks), liar.take()
    tree = tree_with(project, {"notes": "fixed"})
    liar.upload(fence, tree, increment({"notes": b"fixed"}))
    assert liar.note(fence, 0, PASSED)[0] == liar.note(fence, 0, PASSED)[0] == 200
    assert liar.end(fence, tree, notes=1, text="I fixed it.")[0] == 200
    assert desk.ended(task)["verdict"] == verdict and liar.hub.evidence(task, "log").count("2 passed") == 1


@pytest.mark.parametrize(
    ("body", "query", "cause"),
    [
        (increment({"a": b"x"}), {"sha256": "0" * 64}, "hash and size"),
        (increment({"a": b"x"}), {"size": 5}, "hash and size"),
        (increment({"a": b"x"})[:-9], {}, "corrupt"),
        (gzip.compress(gzip.decompress(increment({"a": b"xx"})).replace(b"xx", b"yy")), {}, "does not match its hash"),
        (increment({"a": b"x"}), {}, "its files come to"),
        (increment({"../../../escaped": b"x"}), {}, "outside the workspace"),
        (increment({"a.pth": b"import os"}), {}, "rules ignore"),
    ],
    ids=["hash", "size", "cut", "altered", "another tree", "outside", "ignored"],
)
def test_a_bad_snapshot_fails_its_task(liar, desk, project, body, query, cause):
    task, (fence, _) = start(desk, project), liar.take()
    status, answer = liar.upload(fence, ANY_TREE, body, **query)
    assert status == 422 and cause in answer["error"]["message"]
    assert liar.end(fence, ANY_TREE)[0] == 404
    task = desk.ended(task)
    assert (task["status"], task["verdict"], cause in task["error"]) == ("failed", None, True)
    assert not list(liar.hub.root.parent.rglob("escaped"))


def test_a_link_that_leads_out_is_never_written_through(liar, desk, project, tmp_path):
    (outside := tmp_path / "outside").mkdir()
    (project / "door").symlink_to(outside)
    task, (fence, order) = start(desk, project, checks=["true"]), liar.take()
    store = SnapshotStore(liar.hub.home / "snapshots")
    entry = next(iter(store.entries(order["tree"]).values()))._replace(mode="100644", oid=store.write(b"x"))
    assert entry.oid == blob_id(b"x")
    tree = store.edit(order["tree"], {"door/file": entry})
    liar.upload(fence, tree, increment({"door/file": b"x"}))
    liar.end(fence, tree)
    desk.ended(task)
    liar.hub.post(task, "apply")
    assert list(outside.iterdir()) == []


def test_it_cannot_name_another_tasks_result_or_leave_out_part_of_its_log(liar, desk, project):
    good = desk.ended(desk.submit("sed -i 's/a - b/a + b/' calc.py", project, satellite="hub", checks=["pytest -q"]))
    assert good["verdict"] == "verified"
    task, (fence, order) = start(desk, project), liar.take()
    theirs = f"/v1/leases/{fence}/snapshot?old={order['tree']}&new={good['attempts'][0]['result']}"
    assert liar.hub.request("GET", theirs, token=liar.token)[0] == 403
    liar.end(fence, good["attempts"][0]["result"])
    assert "a result that it had not sent" in desk.ended(task)["error"]
    task, (fence, order) = start(desk, project), liar.take()
    assert liar.note(fence, 3, PASSED)[0] == 422
    liar.end(fence, order["tree"], notes=4)
    assert "of which 0 arrived" in desk.ended(task)["error"]


def test_a_read_only_task_that_comes_back_changed_fails(liar, desk, project):
    task, (fence, _) = start(desk, project, read_only=True), liar.take()
    liar.upload(fence, tree_with(project, {"calc.py": FIXED}), increment({"calc.py": FIXED.encode()}))
    assert "read-only" in desk.ended(task)["error"]


def test_a_satellite_can_touch_only_its_own_attempts(fleet, liar, desk, project, tmp_path):
    task, (fence, order) = start(desk, project), liar.take()
    neighbour, namesake = fleet.play("other"), fleet.play("x")
    namesake.token = fleet.hub.token("liar", "satellite", Desk(fleet.hub, tmp_path).project)
    for other in (neighbour, namesake):
        snapshot = f"/v1/leases/{fence}/snapshot?old={order['tree']}&new={order['tree']}"
        answers = [
            other.send(f"/{fence}/start", instance=liar.instance, token_sha256="0" * 64),
            other.note(fence, 0, PASSED),
            other.upload(fence, ANY_TREE, b""),
            other.end(fence, order["tree"]),
            fleet.hub.request("GET", snapshot, token=other.token),
        ]
        assert [status for status, _ in answers] == [404] * 5
    assert fleet.hub.request("GET", f"/v1/tasks/{task['id']}", token=liar.token)[0] == 403
    assert fleet.hub.request("POST", "/v1/satellites/liar/authority", {"authority": "host"}, liar.token)[0] == 403
    assert fleet.hub.get(task)["status"] == "running"


def test_a_late_result_is_refused_and_the_next_lease_has_a_higher_number(liar, desk, project):
    desk.declare(settings={"workspaces": [str(project)], "lease_seconds": 4})
    task, (late, order) = start(desk, project), liar.take()
    old_token = liar.agent_token
    assert liar.hub.request("GET", "/v1/me", token=old_token)[0] == 200
    until(lambda: liar.hub.get(task)["attempts"][0]["status"] == "interrupted")
    desk.declare(settings={"workspaces": [str(project)]})
    assert liar.poll()["gone"] == [late]
    fence, _ = liar.take()
    tree, body = tree_with(project, {"calc.py": FIXED}), increment({"calc.py": FIXED.encode()})
    assert (fence > late, liar.upload(late, tree, body)[0], liar.end(late, tree)[0]) == (True, 404, 404)
    assert liar.hub.request("GET", "/v1/me", token=old_token)[0] == 401
    assert [liar.end(fence, order["tree"])[0] for _ in range(2)] == [200, 404]
    assert desk.ended(task)["verdict"] == "refuted"
