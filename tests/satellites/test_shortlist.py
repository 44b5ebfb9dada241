"""In a large fleet, placement reads a few satellites, and chooses as if it had read them all."""

import itertools
import random

from keryx.satellites.placement import FleetStatus
from keryx.satellites.queries import add_lease, begin_session, list_satellites, remove_lease, save_satellite
from keryx.satellites.records import Demand, Lease, Satellite
from keryx.tasks.holds import health_key
from keryx.tasks.spec import TaskSpec
from tests.support.fleet import Player


def fill(transaction, dice, size):
    fences = itertools.count(1)
    for name in (f"s{number}" for number in dice.sample(range(1_000), size)):
        offer = Player(None, name, None, dice.choice([[], ["gpu"]]), dice.choice([2, 3, 7, 16]), {"far": {}}).offer
        workspaces = dict.fromkeys(dice.sample(["/a", "/b", "/c", ""], dice.randrange(2)), "tree")
        authority = dice.choice(["guest", "member"])
        satellite = Satellite(name=name, project="p", authority=authority, offer=offer, workspaces=workspaces)
        save_satellite(transaction, satellite)
        if dice.random() < 0.8:
            begin_session(transaction, satellite, name)
        for fence in itertools.islice(fences, dice.randint(1, 4)):
            lease = Lease(fence=fence, task_id=str(fence), project="p", satellite=name, round=1)
            add_lease(transaction, lease, 60)
            if dice.random() < 0.1:
                remove_lease(transaction, lease)


def test_the_best_two_of_the_whole_fleet_are_among_the_few_that_are_read(machine):
    def ranked(fleet):
        able = [each for each in fleet if status.objection(demand, each) is None]
        able.sort(
            key=lambda each: (each.running / each.satellite.offer.capacity, workspace not in each.satellite.workspaces)
        )
        return [each.satellite.name for each in able]

    with machine.store.write() as transaction:
        fill(transaction, random.Random(0), 200)
        fleet = list_satellites(transaction, "p")
        for labels, workspace, named in itertools.product([[], ["gpu"]], ["/a", "/b", "", "/new"], [None, "last"]):
            spec = TaskSpec(goal="x", runner="far", labels=labels, satellite=named and fleet[-1].satellite.name)
            demand, resting = Demand.stated(spec, may_leave_sandbox=True), frozenset()
            for _ in range(4):  # the best rests, then the next too
                status = FleetStatus(600, transaction.clock(), resting)
                few = status.shortlist(transaction, "p", demand, None, workspace)
                assert ranked(few)[:2] == ranked(fleet)[:2] and len(few) < 50
                assert fleet[-1] in few if named else len(ranked(fleet)) > 20
                resting |= {health_key("far", name) for name in ranked(fleet)[:1]}
