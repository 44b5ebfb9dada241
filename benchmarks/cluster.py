"""Two hubs on PostgreSQL with 2,000 satellites: their CPU at rest, and the time under the lock for one task."""

import argparse
import asyncio
import contextlib
import json
import resource
import secrets
import signal
import statistics
import tempfile
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import psutil

from tests.support.fleet import Player
from tests.support.gate import Desk
from tests.support.machine import Machine, until
from tests.support.postgres import Postgres

FEW, CAPACITY, TASKS = 20, 5, 15


class Line:
    """An HTTP connection to a hub. The crowd shares its cores, so this does far less than a library would."""

    def __init__(self, url: str, token: str) -> None:
        self._hub, self._token = urlsplit(url), token

    async def __aenter__(self) -> "Line":
        self._reader, self._writer = await asyncio.open_connection(self._hub.hostname, self._hub.port)
        return self

    async def __aexit__(self, *_: object) -> None:
        self._writer.close()

    async def post(self, route: str, **fields: object) -> Any:
        body = json.dumps(fields)
        self._writer.write(
            f"POST /v1/leases{route} HTTP/1.1\r\nHost: {self._hub.netloc}\r\nAccept-Encoding: identity\r\n"
            f"Content-Length: {len(body)}\r\nAuthorization: Bearer {self._token}\r\n"
            f"Content-Type: application/json\r\n\r\n".encode()
        )
        self._writer.write(body.encode())  # apart from the headers, as a satellite sends it
        head = await self._reader.readuntil(b"\r\n\r\n")
        answer = await self._reader.readexactly(int(head.partition(b"content-length: ")[2].split()[0]))
        assert head.split()[1] == b"200", answer
        return json.loads(answer)


class Crowd:
    """Satellites that make a real one's calls and run no agent. They end a task at once, unless it says `sleep`."""

    def __init__(self, desk: Desk, hubs: list[Machine]) -> None:
        self._desk, self._urls, self._loop = desk, [hub.address["url"] for hub in hubs], asyncio.new_event_loop()
        self.size = self.polls = self.sleeping = 0
        self._faults: list[Exception] = []
        self._playing: list[object] = []  # the loop keeps only weak references
        threading.Thread(target=self._loop.run_forever, daemon=True).start()

    def grow_to(self, size: int) -> None:
        for number in range(self.size, size):
            token = self._desk.hub.token(name := f"s{number}", "satellite", self._desk.project)
            player = Player(self._desk.hub, name, token, capacity=CAPACITY, runners={"far": {}})
            play = self._play(player, self._urls[number % len(self._urls)])
            asyncio.run_coroutine_threadsafe(play, self._loop)
        until(lambda: self._faults or self.size == size, 300)
        self.check()

    def check(self) -> None:
        assert not self._faults, self._faults[:3]

    async def _play(self, player: Player, url: str) -> None:
        own, running = {"instance": player.instance, "offer": player.offer}, set[int]()
        self._playing.append(asyncio.current_task())
        try:
            async with Line(url, player.token) as line:
                await line.post("", **own, wait=False)
                self.size += 1
                while True:
                    news = await line.post("", **own, running=list(running))
                    self.polls += 1
                    running = running - set(news["gone"]) | set(news["offered"])
                    self._playing += [asyncio.create_task(self._attempt(player, url, each)) for each in news["offered"]]
        except Exception as error:
            self._faults.append(error)

    async def _attempt(self, player: Player, url: str, fence: int) -> None:
        try:
            async with Line(url, player.token) as line:
                order = await line.post(f"/{fence}/start", instance=player.instance, token_sha256=secrets.token_hex())
            if "sleep" in json.dumps(order["instructions"]):
                self.sleeping += 1
                return
            async with Line(url, player.token) as line:
                await line.post(f"/{fence}/end", outcome="completed", result=order["tree"], notes=0)
        except Exception as error:
            self._faults.append(error)


class Cluster:
    def __init__(self, server: Postgres, hubs: list[Machine], desk: Desk) -> None:
        self._hubs, self._desks, self.crowd = hubs, [desk.at(hub) for hub in hubs], Crowd(desk, hubs)
        self._processes = [psutil.Process(hub.address["pid"]) for hub in hubs]
        self._postmaster = psutil.Process(int((server.folder / "postmaster.pid").read_text().split()[0]))

    def _cpu_seconds(self) -> tuple[float, float]:
        """Of the hubs, and of the database with its processes that have ended."""
        database = sum(self._postmaster.cpu_times()[:4])
        for child in self._postmaster.children():
            with contextlib.suppress(psutil.NoSuchProcess):
                database += sum(child.cpu_times()[:2])
        return sum(sum(each.cpu_times()[:2]) for each in self._processes), database

    def _turns(self) -> list[list[list[str]]]:
        return [[line.split() for line in (hub.home / "lock-turns").read_text().splitlines()] for hub in self._hubs]

    def _turns_since(self, before: list[list[list[str]]]) -> list[list[str]]:
        return [turn for old, new in zip(before, self._turns(), strict=True) for turn in new[len(old) :]]

    def rest(self, seconds: float) -> None:
        time.sleep(2)
        turns, polls, before = self._turns(), self.crowd.polls, self._cpu_seconds()
        time.sleep(seconds)
        hubs, database = ((new - old) / seconds for old, new in zip(before, self._cpu_seconds(), strict=True))
        print(
            f"{self.crowd.size:,} satellites and {self.crowd.sleeping:,} attempts at rest: {hubs + database:.1%} of a "
            f"core (hubs {hubs:.1%}, database {database:.1%}), {(self.crowd.polls - polls) / seconds:.0f} polls a "
            f"second, {len(self._turns_since(turns))} turns at the lock, "
            f"{max(each.memory_info().rss for each in self._processes) >> 20} MB a hub"
        )
        self.crowd.check()

    def time_the_lock(self, runner: str) -> None:
        tasks = []
        for _ in range(TASKS):
            before = self._turns()
            assert self._desks[0].ended(self._desks[0].submit("true", runner=runner))["status"] == "finished"
            time.sleep(0.15)  # its round ends after its verdict
            tasks.append(self._turns_since(before))
        wall, cpu = (statistics.median(sum(float(turn[n]) for turn in each) for each in tasks) * 1e3 for n in (0, 1))
        placing = [float(turn[0]) * 1e3 for each in tasks for turn in each if "lease.granted" in turn]
        print(
            f"under the lock for a task on {f'one of {self.crowd.size:,} satellites' if placing else 'a hub'}: "
            f"{wall:.1f} ms (target 10) in {statistics.median(map(len, tasks)):.0f} turns, {cpu:.1f} ms of it the "
            f"hub's CPU" + (f"; the turn that places it takes {statistics.median(placing):.1f} ms" if placing else "")
        )

    def start_attempts(self, count: int) -> None:
        began, before = time.perf_counter(), self._cpu_seconds()
        with ThreadPoolExecutor(2) as pool:
            list(pool.map(lambda number: self._desks[number % 2].submit("sleep", runner="far"), range(count)))
        until(lambda: self.crowd.check() or self.crowd.sleeping == count, 600)
        cpu, wall = sum(self._cpu_seconds()) - sum(before), time.perf_counter() - began
        print(f"{count:,} attempts started, {count / wall:.1f} a second, for {cpu / count * 1e3:.0f} ms of CPU each")

    def check(self) -> None:
        rows = self._hubs[0].request("GET", "/v1/satellites", token=self._desks[0].first)[1]["satellites"]
        assert [each["health"] for each in rows] == ["healthy"] * self.crowd.size
        loads = [each["running"] for each in rows]
        assert sum(loads) == self.crowd.sleeping and max(loads) - min(loads) <= 1
        assert not any("lease.revoked" in turn for turns in self._turns() for turn in turns)


@contextlib.contextmanager
def new_cluster() -> Iterator[Cluster]:
    with contextlib.ExitStack() as closing:
        root = Path(closing.enter_context(tempfile.TemporaryDirectory())).resolve()
        closing.callback((server := Postgres()).remove)
        server.execute("ALTER SYSTEM SET fsync = on", "SELECT pg_reload_conf()")
        url, hubs = server.new_database(), []
        for name in ("first", "second"):
            (root / name).mkdir()
            closing.callback((hub := Machine(root / name, url)).stop)
            hub.env["PYTHONPATH"] = str(Path(__file__).with_name("lock_timer"))
            hubs.append(hub.start())
        (desk := Desk(hubs[0], root)).at(hubs[1]).declare()
        yield Cluster(server, hubs, desk)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--satellites", type=int, default=2_000)
    parser.add_argument("--attempts", type=int, default=1_000)
    parser.add_argument("--seconds", type=float, default=20, help="at rest; a satellite polls every 10")
    options = parser.parse_args()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the hubs and the database are stopped too
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, options.satellites + 1_000), hard))
    with new_cluster() as cluster:
        cluster.rest(options.seconds / 4)
        cluster.time_the_lock("shell")
        for size in (FEW, options.satellites):
            cluster.crowd.grow_to(size)
            cluster.time_the_lock("far")
        cluster.rest(options.seconds)
        cluster.start_attempts(options.attempts)
        cluster.rest(options.seconds)
        cluster.check()


if __name__ == "__main__":
    main()
