"""A renewal takes no turn among the writers, so it may meet any of them. The test plays the other hub's transaction."""

import contextlib
from concurrent.futures import ThreadPoolExecutor

import pytest
import sqlalchemy as sa

from keryx.access.queries import remove_satellite
from keryx.db.schema import leases, satellites
from keryx.satellites.queries import claim_lapsed_leases, get_lease, mark_seen, remove_lease, renew_leases, save_lease
from tests.support.fleet import Fleet, Player, expiry_of
from tests.support.gate import Desk
from tests.support.machine import Machine, statuses, until

LONG = {"lease_seconds": 3_600}
"""No hub ends a lease by itself meanwhile."""


@pytest.fixture(scope="module")
def pair(postgres, tmp_path_factory):
    url = postgres.new_database()
    hubs = [Machine(tmp_path_factory.mktemp("hub"), url) for _ in range(2)]
    for each in hubs:
        each.configure(**LONG)
    yield [each.start() for each in hubs]
    for each in hubs:
        each.stop()


@pytest.fixture
def desk(pair, tmp_path):
    desk = Desk(pair[0], tmp_path)
    for each in pair:
        desk.at(each).declare(settings=LONG)
    return desk


@pytest.fixture
def box(fleet, desk):
    """It holds `fence`, for `task`."""
    box = fleet.play("box")
    box.task, (box.fence, box.order) = desk.submit("x", satellite="box"), box.take()
    return box


@pytest.fixture
def pool():
    with ThreadPoolExecutor(4) as pool:
        yield pool


def lapse(box):
    with box.hub.store.write() as transaction:
        transaction.connection.execute(leases.update().filter_by(fence=box.fence), {"expires_at": 1})


def until_one_waits(hub):
    with hub.store.read() as reader:
        until(lambda: reader.connection.scalar(sa.text("SELECT count(*) FROM pg_locks WHERE NOT granted")))


@contextlib.contextmanager
def uncommitted(hub):
    """Holds a poll's statement open, as a slow disk would."""
    with hub.store.beside_the_journal() as writer:
        writer.connection.exec_driver_sql("BEGIN")
        yield writer
        writer.connection.exec_driver_sql("COMMIT")


def test_polls_are_answered_at_either_hub_while_a_writer_holds_the_lock(pair, box, pool):
    with pair[0].store.write():
        for box.hub in pair:
            before = expiry_of(pair[0], box.fence)
            assert pool.submit(box.poll).result(60)["gone"] == [] and expiry_of(pair[0], box.fence) > before


def test_a_writer_that_holds_one_satellites_lease_holds_up_no_other(fleet, box, pool):
    other, before = fleet.play("other"), fleet.listing()["satellites"]
    with box.hub.store.write() as transaction:
        save_lease(transaction, get_lease(transaction, box.fence))
        held_up = pool.submit(box.poll)
        until_one_waits(box.hub)
        assert pool.submit(other.poll).result(60)["name"] == "other" and not held_up.done()
        until(
            lambda: all(a["seen_at"] > b["seen_at"] for a, b in zip(fleet.listing()["satellites"], before, strict=True))
        )
        expiry = expiry_of(box.hub, box.fence)
    assert held_up.result()["gone"] == [] and expiry_of(box.hub, box.fence) > expiry


def test_a_poll_that_meets_an_expiry_is_told_that_the_lease_is_gone(box, pool):
    lapse(box)
    with box.hub.store.write() as transaction:
        (lease,) = claim_lapsed_leases(transaction)
        poll = pool.submit(box.poll)
        until_one_waits(box.hub)
        remove_lease(transaction, lease)
    assert poll.result()["gone"] == [box.fence] and expiry_of(box.hub, box.fence) == [None]


def test_a_poll_that_meets_an_expiry_whose_hub_dies_keeps_the_lease(box, pool):
    lapse(box)
    with pytest.raises(ZeroDivisionError), box.hub.store.write() as transaction:
        remove_lease(transaction, *claim_lapsed_leases(transaction))
        poll = pool.submit(box.poll)
        until_one_waits(box.hub)
        raise ZeroDivisionError
    assert poll.result()["gone"] == [] and expiry_of(box.hub, box.fence) > [1]


def test_an_expiry_that_meets_a_renewal_takes_nothing(box, pool):
    def expire():
        with box.hub.store.write() as transaction:
            return claim_lapsed_leases(transaction)

    lapse(box)
    with uncommitted(box.hub) as writer:
        assert renew_leases(writer, [box.fence], 3_600) == {box.fence}
        expiry = pool.submit(expire)
        until_one_waits(box.hub)
    assert expiry.result() == []


def test_a_renewal_that_was_read_before_a_revocation_revives_nothing(desk, box):
    with box.hub.store.write() as transaction:
        session = transaction.connection.scalar(sa.select(satellites.c.session).filter_by(project=desk.project))
        remove_satellite(transaction, desk.project, "box")
    with box.hub.store.beside_the_journal() as writer:
        assert mark_seen(writer, [session]) == renew_leases(writer, [box.fence], 3_600) == set()
    assert box.poll()["gone"] == [box.fence]


def test_a_twin_cannot_take_the_name_of_a_satellite_whose_poll_is_arriving(pair, desk, box, pool):
    with box.hub.store.write() as transaction:
        silence = satellites.update().filter_by(project=desk.project).values(seen_at=1)
        session = transaction.connection.scalar(silence.returning(satellites.c.session))
    with uncommitted(box.hub) as writer:
        assert mark_seen(writer, [session]) == {session}
        twin = pool.submit(Player(pair[1], "box", box.token).poll)
        until_one_waits(box.hub)
    assert twin.result()["error"]["code"] == "conflict" and box.poll()["gone"] == []


def test_polls_at_both_hubs_do_not_undo_a_cancel_or_an_end(pair, box, pool):
    def poll_until_gone(hub):
        same, heard = Player(hub, "box", box.token), []
        same.instance, same.running = box.instance, box.running
        while not (news := same.poll())["gone"]:
            heard.append(bool(news["halted"]))
        return heard == sorted(heard) and same.poll()["gone"] == [box.fence]

    polling = [pool.submit(poll_until_gone, hub) for hub in pair]
    try:
        assert pair[1].post(box.task, "cancel")[0] == 200 and box.poll()["halted"] == [box.fence]
    finally:
        assert box.end(box.fence, box.order["tree"], outcome="stopped")[0] == 200
    assert [each.result() for each in polling] == [True, True] and expiry_of(box.hub, box.fence) == [None]
    assert statuses(pair[0].get(box.task)) == ["cancelled"]


def test_a_satellite_whose_hub_dies_keeps_its_lease_at_the_other_and_a_silent_one_loses_it(new_hub, tmp_path):
    doomed, survivor = new_hub(), new_hub()
    fleet = Fleet(desk := Desk(doomed, tmp_path), tmp_path)
    for each in (doomed, survivor):
        desk.at(each).declare(settings={"lease_seconds": 8})
    doomed.start()
    box, silent = fleet.play("box"), fleet.play("silent")
    kept, lost = desk.submit("x", satellite="box"), desk.submit("x", satellite="silent")
    (fence, order), _ = box.take(), silent.take()
    doomed.crash()
    box.hub = survivor.start()
    until(lambda: box.poll(wait=True)["gone"] or statuses(survivor.get(lost)) == ["interrupted"])
    assert box.end(fence, order["tree"])[0] == 200 and statuses(survivor.settled(kept)) == ["completed"]
