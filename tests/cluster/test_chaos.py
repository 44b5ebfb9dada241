"""Two hubs, three satellites and a database, each in its own network namespace, and each failing in turn."""

import collections
import contextlib
import http.client
import json
import random
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.fleet import Satellite
from tests.support.gate import ASK, Desk
from tests.support.machine import ENDED, KERYX, Machine, processes_with, until
from tests.support.network import Network
from tests.support.postgres import Postgres

TASKS, LEASE = 200, 8
POLICY = """
    permit (principal, action == Action::"shop.deploy", resource);
    @outcome("ask") forbid (principal, action == Action::"shop.deploy", resource)
    when { context.parameters.version like "*0" };
"""


class Hub(Machine):
    def __init__(self, root, database_url, host):
        root.mkdir()
        super().__init__(root, database_url)
        self.url, self._host, self.process = f"http://{host[0]}:8765", host, None

    def start(self):
        address, there = self._host
        with (self.root / "serve.log").open("a") as log:
            argv = [*there, KERYX, "serve", "--host", address, "--port", "8765"]
            self.process = subprocess.Popen(argv, env=self.env, stdout=log, stderr=log)
        until(lambda: (self.home / "hub.json").exists() and self.address["pid"] == self.process.pid)
        return self

    def crash(self):
        if self.process:
            self.process.kill()
            self.process.wait()


class Site:
    def __init__(self, root, closing):
        self.network = network = closing.enter_context(Network())
        self.database = Postgres(*network.add_host("db"))
        closing.callback(self.database.remove)
        url = self.database.new_database()
        self.hubs = [Hub(root / name, url, network.add_host(name)) for name in ("hub1", "hub2")]
        self.hubs[0].configure()
        self.desk = Desk(self.hubs[0], root)
        self.admin = self.hubs[0].token("boss", "admin", self.desk.project)
        self.owner = self.hubs[0].token("owner", "admin", "default")  # where a hub's own events are
        for hub in self.hubs:
            closing.callback(hub.crash)
            self.desk.at(hub).declare("cat >> $LOG; sleep 0.3", {"lease_seconds": LEASE, "max_running": 2})
            self.desk.at(hub).policy(POLICY)
            hub.start()
        self.satellites = []
        for number, name in enumerate(("sat1", "sat2", "sat3")):
            token = self.hubs[0].token(name, "satellite", self.desk.project)
            self.call("POST", f"/v1/satellites/{name}/authority", {"authority": "member"})
            self.satellites.append(satellite := Satellite(root / name, name, token, network.add_host(name)[1]))
            closing.callback(satellite.crash)
            first, second = self.hubs[number % 2].url, self.hubs[1 - number % 2].url
            satellite.launch("--hub", first, "--hub", second, "--private-network", "--capacity", 2).connected()
        self.hubs[0].store.close()

    def call(self, method, path, body=None, token=None):
        """As a careful client would: again, at either hub, until one answers."""

        def attempt():
            connection = http.client.HTTPConnection(random.choice(self.hubs).url.removeprefix("http://"), timeout=5)
            headers = {"Authorization": f"Bearer {token or self.admin}", "Content-Type": "application/json"}
            with contextlib.closing(connection), contextlib.suppress(OSError, http.client.HTTPException):
                connection.request(method, path, body and json.dumps(body), headers)
                response = connection.getresponse()
                answer = json.loads(response.read())
                assert response.status in (200, 409, 429, 503), answer
                return response.status in (200, 409) and answer

        return until(attempt, 120, 0.3)

    def events(self, token=None):
        found = []
        while True:
            path = f"/v1/events?after={found[-1]['seq'] if found else 0}&limit=200"
            if not (page := self.call("GET", path, token=token)["events"]):
                return found
            found += page


@pytest.fixture
def site(tmp_path, postgres):
    with contextlib.ExitStack() as closing:
        yield Site(tmp_path, closing)


def task_body(number, mark):
    """Every other one may run only on a satellite. Each asks for a deploy, and every tenth needs a yes for it."""
    action = {"target_system": "shop", "operation": "deploy", "parameters": {"version": str(number)}}
    proposal = json.dumps({"proposal_id": "deploy", "wait_seconds": 20, "action": action})
    goal = f"{ASK} $KERYX_URL/v1/actions -d '{proposal}'; sleep {mark}; echo {number} $KERYX_ATTEMPT > out"
    body = {"goal": goal, "runner": "shell", "checks": [f"grep '^{number} ' out"], "idempotency_key": f"task-{number}"}
    return body | {"wait_seconds": 0} | ({"satellite": f"sat{number % 3 + 1}"} if number % 2 else {})


def see_through(site, number, mark):
    task = site.call("POST", "/v1/tasks", task_body(number, mark), site.desk.agent)
    while task["status"] not in ENDED:
        for action in task["waiting_for"] * 2:
            site.call("POST", f"/v1/actions/{action}/decision", {"decision": "accept"}, site.desk.first)
        time.sleep(0.5 * (task["status"] == "waiting"))
        task = site.call("GET", f"/v1/tasks/{task['id']}?wait_seconds=3")
    return task


def faults(site):
    network, (hub1, hub2), sat3 = site.network, site.hubs, site.satellites[2]
    return [
        (lambda: network.cut("sat1"), LEASE / 4, lambda: network.mend("sat1")),
        (hub1.crash, 2 * LEASE, hub1.start),
        (lambda: network.cut("sat2"), 2 * LEASE, lambda: network.mend("sat2")),
        (sat3.crash, 1, sat3.launch),
        (site.database.crash, 2, site.database.start),
        (lambda: network.cut("hub2"), 2 * LEASE, lambda: network.mend("hub2")),
        (hub2.crash, 0, hub2.start),
        (lambda: network.cut("db"), 1.5 * LEASE, lambda: network.mend("db")),
    ]


@pytest.mark.timeout(1_200)
@pytest.mark.needs("root", "sandbox", "ip", "nsenter", "curl")
def test_no_task_is_lost_none_has_two_results_and_no_action_runs_twice(site):
    mark, room = f"0.5{random.randrange(10**9)}", threading.Semaphore(0)

    def when_let(number):
        room.acquire()
        return see_through(site, number, mark)

    with ThreadPoolExecutor(25) as pool:
        pending, batch = [pool.submit(when_let, number) for number in range(TASKS)], TASKS // len(faults(site))
        try:
            for number, (fail, seconds, repair) in enumerate(faults(site)):
                room.release(batch)
                until(lambda number=number: sum(each.done() for each in pending) >= number * batch + 3, 240)
                fail()
                time.sleep(seconds)
                repair()
        finally:
            room.release(TASKS)
        tasks = [each.result() for each in pending]
    events = site.events()
    count = collections.Counter((each["kind"], each["task_id"]) for each in events)
    assert sum(kind == "task.submitted" for kind, _ in count) == TASKS
    for number, task in enumerate(tasks):
        doubts = {each["kind"] for each in task["findings"] if each["effect"] != "notes"}
        is_in_doubt = doubts == {"step_not_done"} and count["action.unknown", task["id"]]
        assert task["verdict"] == ("unproven" if is_in_doubt else "verified"), task
        assert [count[kind, task["id"]] for kind in ("attempt.completed", "task.finished")] == [1, 1], task
        diff = site.call("GET", f"/v1/tasks/{task['id']}/evidence?part=diff")["text"]
        assert f"+{number} {len(task['attempts'])}\n" in diff
    runs = collections.Counter(each["version"] for each in site.desk.runs)
    ids = {each["action_id"] for each in events if each["action_id"]}
    for action in (site.call("GET", f"/v1/actions/{each}") for each in ids):
        version = action["action"]["parameters"]["version"]
        assert runs.pop(version, 0) in {"succeeded": [1], "unknown": [0, 1]}.get(action["status"], [0]), action
        assert action["answers"] or action["status"] != "succeeded" or not version.endswith("0")
    assert not runs and not processes_with(mark) and site.hubs[0].json("journal verify")["valid"]
    seen = collections.Counter(each["kind"] for each in events)
    assert seen["lease.revoked"] and seen["attempt.interrupted"]
    assert any(each["kind"] == "hub.lost" for each in site.events(site.owner))
    assert seen["action.succeeded"] > TASKS * 0.75
