"""What a poll must still notice, although most take no turn among the writers."""

import time

import pytest

from keryx.access.tokens import id_of_token
from keryx.db.schema import places, tokens
from tests.support.fleet import Player, expiry_of, sha256
from tests.support.machine import statuses, until


def test_a_poll_renews_only_the_leases_that_it_names_and_holds(fleet, desk):
    box, other = fleet.play("box", capacity=2), fleet.play("other")
    for _ in range(2):
        desk.submit("x", satellite="box")
    (named, _), (forgotten, _) = box.take(), box.take()
    before, box.running, other.running = expiry_of(fleet.hub, named, forgotten), [named], [named, forgotten]
    assert sorted(other.poll()["gone"]) == [named, forgotten] and expiry_of(fleet.hub, named, forgotten) == before
    assert box.poll()["gone"] == []
    after = expiry_of(fleet.hub, named, forgotten)
    assert after[0] > before[0] and after[1] == before[1]


@pytest.mark.parametrize("end", ["revoked", "expired", "distrusted"])
def test_a_token_that_has_ended_since_its_last_poll_renews_nothing(fleet, desk, end):
    box, _spare = fleet.play("box"), fleet.token("box")
    desk.submit("x", satellite="box")
    fence, _ = box.take()
    assert box.poll()["gone"] == []
    before = expiry_of(fleet.hub, fence)
    if end == "revoked":
        assert fleet.hub.keryx("token", "revoke", "--id", id_of_token(box.token)).returncode == 0
    else:
        with fleet.hub.store.write() as transaction:
            change = {"expires_at": time.time()} if end == "expired" else {"distrusted": True}
            transaction.connection.execute(tokens.update().filter_by(sha256=sha256(box.token)), change)
    assert [box.poll()["error"]["code"] for _ in range(2)] == ["unauthenticated"] * 2
    assert expiry_of(fleet.hub, fence) == before


def test_a_revoked_satellites_leases_do_not_pass_to_a_new_one_of_its_name(fleet, desk):
    box = fleet.play("box", capacity=2)
    task, (begun, _) = desk.submit("x", satellite="box"), box.take()
    desk.submit("x", satellite="box")
    (offered,) = until(lambda: box.poll()["offered"])
    assert fleet.hub.keryx("token", "revoke", "box", "--project", desk.project).returncode == 0
    box.token = fleet.token("box")
    assert box.send(f"/{offered}/start", instance=box.instance, token_sha256="0" * 64)[0] == 404
    news = box.poll()
    assert news["gone"] == [begun] and offered not in news["offered"]
    assert statuses(fleet.hub.get(task))[0] == "interrupted"


def test_a_late_poll_of_a_run_that_was_succeeded_is_refused(fleet, desk):
    old = fleet.play("box")
    desk.submit("x", satellite="box")
    lost, _ = old.take()
    new = Player(fleet.hub, "box", old.token)
    new.instance = old.instance | {"life": 2}
    fence, _ = new.take()
    before, old.running = expiry_of(fleet.hub, lost, fence), [lost, fence]
    assert old.poll()["error"]["code"] == "conflict" and expiry_of(fleet.hub, lost, fence) == before
    assert before[0] is None


@pytest.mark.parametrize("whose", ["task", "project"])
def test_a_poll_halts_an_attempt_whose_time_is_used_up(fleet, desk, whose):
    box = fleet.play("box")
    task, (fence, _) = desk.submit("x", satellite="box"), box.take()
    assert box.poll()["halted"] == []
    if whose == "task":
        assert fleet.hub.keryx("budget", task["id"], "--minutes", "0.0001").returncode == 0
    else:
        desk.declare(settings={"projects": {desk.project: {"budget": {"minutes": 0.0001}}}})
    assert until(lambda: box.poll()["halted"], 10) == [fence]


def test_a_changed_offer_counts_from_that_poll(fleet, desk):
    box = fleet.play("box")
    box.offer["labels"] = ["gpu"]
    box.poll()
    assert desk.submit("x", labels=["gpu"])["id"] == box.take()[1]["task_id"]


def test_a_satellite_that_was_silent_leaves_the_index_and_its_next_poll_puts_it_back(fleet, desk):
    def loads():
        with fleet.hub.store.read() as reader:
            return [row.load for row in reader.connection.execute(places.select().filter_by(project=desk.project))]

    box = fleet.play("box", capacity=2)
    desk.declare(settings={"lease_seconds": 3})
    box.poll()
    until(lambda: not loads())
    desk.declare()
    box.poll()
    assert loads() == [0]
    desk.submit("x", satellite="box")
    fence, order = box.take()
    assert loads() == [0.5, 0.5]  # and for its workspace
    box.end(fence, order["tree"])
    assert loads() == [0, 0]
