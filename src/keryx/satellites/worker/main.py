"""The satellite's process: one poll after another. Like the hub, it stops as it would crash."""

import logging
import os
import random
import secrets
import signal
import threading
import time
import uuid

from keryx.core.errors import Conflict, Forbidden, HubLost, KeryxError, Unauthenticated, Unavailable
from keryx.core.files import take_lock, write_atomically
from keryx.core.home import Home
from keryx.sandbox.sandbox import take_children_lock
from keryx.satellites.operations import FLEET_POLL, News, Poll
from keryx.satellites.records import AUTHORITY, Instance, SatelliteOffer
from keryx.satellites.worker.attempt import LeasedAttempt, moment
from keryx.satellites.worker.link import GateRelay, Link, Untrusted
from keryx.satellites.worker.local_runners import LocalRunners
from keryx.tasks.settings import TaskSettings

logger = logging.getLogger(__name__)


def serve(home: Home, config: TaskSettings, link: Link, labels: tuple[str, ...], capacity: int | None) -> None:
    """Poll the hub and run its attempts. It returns only by raising."""
    if take_lock(home.root / "satellite.lock", 0.5) is None:
        raise Conflict(f"a satellite is already running for {home.root}; give another its own KERYX_HOME")
    if (children_lock := take_children_lock(home.root / "satellite-children.lock", 30)) is None:
        raise Unavailable("a process of the last satellite is still alive")
    runners_here = LocalRunners(home, config, children_lock)
    runners_here.redactor.learn([link.token])
    offer, left_out = runners_here.offer(labels, config.max_running if capacity is None else capacity)
    if not offer.runners:
        raise Unavailable(f"this machine has no runner to offer: {'; '.join(left_out.values())}")
    for name, problem in left_out.items():
        if config.runners[name] != TaskSettings().runners.get(name):  # else it is built in, and simply not installed
            logger.warning("The runner %s is not offered: %s", name, problem)
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: os._exit(0))
    _Satellite(runners_here, link, offer, _next_instance(home)).run()


def _next_instance(home: Home) -> Instance:
    file = home.root / "satellite.json"
    last = Instance.model_validate_json(file.read_bytes()) if file.exists() else None
    instance = last.changed(life=last.life + 1) if last else Instance(home=uuid.uuid4().hex, life=1)
    write_atomically(file, instance.model_dump_json().encode())
    return instance


class _Satellite:
    def __init__(self, runners_here: LocalRunners, link: Link, offer: SatelliteOffer, instance: Instance) -> None:
        self._runners_here, self._link, self._offer, self._instance = runners_here, link, offer, instance
        self._attempts: dict[int, tuple[LeasedAttempt, threading.Thread]] = {}
        self._relay = GateRelay(link, self._is_of_an_attempt)
        self._said = ""

    def run(self) -> None:
        news, has_connected, failures = None, False, 0
        while True:
            try:
                news, has_connected, failures = self._poll(wait=news is not None), True, 0
            except KeryxError as error:
                is_final = isinstance(error, Unauthenticated | Forbidden)
                if is_final or (not has_connected and (isinstance(error, Untrusted) or not isinstance(error, HubLost))):
                    self._stop_all()
                    raise
                self._say(f"{error}; trying again", "lost")
                news, failures = None, failures + 1
                time.sleep(min(0.1 * 2 ** min(failures, 10), self._link.lease_seconds / 20) * random.uniform(0.5, 1))

    def _poll(self, *, wait: bool) -> News:
        self._attempts = {fence: each for fence, each in self._attempts.items() if each[1].is_alive()}
        held, asked_at = {fence: attempt for fence, (attempt, _) in self._attempts.items()}, moment()
        ending = {fence for fence, attempt in held.items() if attempt.is_ending or attempt.stop.is_set()}
        poll = Poll(
            instance=self._instance,
            offer=self._offer,
            running=tuple(held.keys() - ending),
            ending=tuple(ending),
            kept=self._runners_here.kept,
            wait=wait,
        )
        news = self._link.call(FLEET_POLL, poll, self._link.lease_seconds / 6 * wait, keep=True)
        self._link.lease_seconds = news.lease_seconds
        runners = ", ".join(self._offer.runners)
        standing = f"`{news.name}` offers {runners}, {self._offer.capacity} at once"
        self._say(
            f"Connected to {self._link.url}: {standing}. As a {news.authority} it gets {AUTHORITY[news.authority]}."
        )
        for fence, attempt in held.items():
            attempt.give_up() if fence in news.gone else attempt.renew(asked_at)
            if fence in news.halted:
                attempt.stop.set()
        for fence in news.offered:
            self._begin(fence)
        if news.over:
            threading.Thread(target=self._runners_here.release, args=news.over, daemon=True).start()
        return news

    def _begin(self, fence: int) -> None:
        attempt = LeasedAttempt(
            self._runners_here, self._link, self._relay.url, self._instance, fence, self._offer.capacity
        )
        thread = threading.Thread(target=attempt.run, name=f"keryx-lease-{fence}", daemon=True)
        self._attempts = self._attempts | {fence: (attempt, thread)}
        thread.start()

    def _is_of_an_attempt(self, token: str) -> bool:
        live = [attempt for attempt, _ in self._attempts.values() if not (attempt.is_ending or attempt.stop.is_set())]
        return any(secrets.compare_digest(attempt.token.encode(), token.encode()) for attempt in live)

    def _stop_all(self) -> None:
        for attempt, _ in self._attempts.values():
            attempt.give_up()
        for _, thread in self._attempts.values():
            thread.join(20)

    def _say(self, words: str, gist: str = "") -> None:
        """Log a message, unless it is the same as the last."""
        if (gist or words) != self._said:
            self._said = gist or words
            logger.info("%s", words)
