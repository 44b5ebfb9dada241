"""Tasks and actions through a hub that is killed at random: `python -m benchmarks.soak [SEED]`.

The seed fixes the work and the moments that are aimed at, but not the scheduler. A kill resets memory, so
the last quarter of the work runs without one, and memory is measured there.
"""

import contextlib
import http.client
import random
import sys
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

import psutil

from tests.support.gate import ALLOW, PROPOSE, Desk
from tests.support.machine import ENDED, Machine, processes_with, until

MARK = "0.0501"
GOALS = {
    "touch done": "verified",
    f"sleep {MARK}; touch done": "verified",
    "touch other; echo All tests pass.": "refuted",
}
_AT_ONCE = 6


@dataclass
class Report:
    kills: int = 0
    tasks: Counter = field(default_factory=Counter)
    actions: Counter = field(default_factory=Counter)
    interrupted: int = 0
    megabytes: list[int] = field(default_factory=list)
    faults: list[str] = field(default_factory=list)


class Soak:
    def __init__(self, folder: Path, seed: int, tasks: int, actions: int, kills: int) -> None:
        self.chance, self.report, self.kills = random.Random(seed), Report(), kills
        self.machine = Machine(folder)
        self.desk = Desk(self.machine, folder)
        self.desk.declare(f"cat >> $LOG; sleep {MARK}")
        self.desk.policy(ALLOW.replace(";", ' when { context.parameters.version like "free*" };'))
        self.jobs = [(self.task, number, self.chance.choice([*GOALS, "asks"])) for number in range(tasks)]
        self.jobs += [
            (self.action, number, self.chance.choice(["free", "accept", "reject"])) for number in range(actions)
        ]
        self.chance.shuffle(self.jobs)
        self.done = 0

    def call(self, method: str, path: str, body: dict | None = None, token: str | None = None) -> tuple[int, dict]:
        """As a client does: the same request again, until it is answered."""
        while True:
            with contextlib.suppress(OSError, http.client.HTTPException):
                return self.machine.request(method, path, body, token or self.desk.agent)
            time.sleep(0.1)

    def settled(self, path: str, statuses: tuple[str, ...]) -> dict:
        def look() -> dict | None:
            status, found = self.call("GET", f"{path}?wait_seconds=10")
            assert status == 200, f"{path} was lost: {found}"
            return found if found["status"] in statuses else None

        return until(look, 300)

    def task(self, number: int, goal: str) -> None:
        asking = (PROPOSE % 30).replace('"version": "1"', f'"version": "free-task-{number}"') + "; touch done"
        body = {
            "goal": asking if goal == "asks" else goal,
            "runner": "shell",
            "checks": ["test -f done"],
            "max_attempts": 1,
        }
        status, task = self.call("POST", "/v1/tasks", body | {"idempotency_key": str(number), "wait_seconds": 0})
        assert status == 200, task
        task = self.settled(f"/v1/tasks/{task['id']}", ENDED)
        self.report.tasks[task["verdict"] or task["status"]] += 1
        self.report.interrupted += sum(each["status"] == "interrupted" for each in task["attempts"])
        given_up = task["status"] == "failed" and "interrupted 4 times" in task["error"]
        # A kill during its action leaves the outcome unknown, which is a doubt.
        doubts = [each["message"] for each in task["findings"] if each["effect"] != "notes"]
        is_in_doubt = task["verdict"] == "unproven" and all("ended as `unknown`" in each for each in doubts)
        assert given_up or is_in_doubt or task["verdict"] == GOALS.get(goal, "verified"), task

    def action(self, number: int, answer: str) -> None:
        effect = {"target_system": "shop", "operation": "deploy", "parameters": {"version": f"{answer}-{number}"}}
        _, action = self.call("POST", "/v1/actions", {"proposal_id": str(number), "action": effect, "wait_seconds": 0})
        if answer != "free":
            self.call("POST", f"/v1/actions/{action['id']}/decision", {"decision": answer}, self.desk.first)
        self.settled(f"/v1/actions/{action['id']}", ("rejected",) if answer == "reject" else ("succeeded", "unknown"))

    def work(self, job: tuple) -> None:
        try:
            job[0](*job[1:])
        except AssertionError as fault:
            self.report.faults.append(f"{job[0].__name__} {job[1]}: {fault}")
        self.done += 1

    def kill_now_and_then(self) -> None:
        calm = len(self.jobs) * 3 // 4
        for moment in sorted(self.chance.choices(range(calm), k=self.kills)):
            until(lambda moment=moment: self.done >= moment, 600, 0.01)
            time.sleep(self.chance.uniform(0, 0.3))
            family = psutil.Process(self.machine.address["pid"]).children(recursive=True)
            self.machine.crash()
            self.report.kills += 1
            self.machine.start()
            self.report.faults += [f"an orphan: {each}" for each in family if _is_alive(each)]
        for moment in range(calm, len(self.jobs) + 1, max(1, (len(self.jobs) - calm) // 5)):
            until(lambda moment=moment: self.done >= moment, 600)
            self.report.megabytes.append(psutil.Process(self.machine.address["pid"]).memory_info().rss // 10**6)

    def run(self) -> Report:
        self.machine.start()
        try:
            (killer := threading.Thread(target=self.kill_now_and_then)).start()
            with ThreadPoolExecutor(_AT_ONCE) as clients:
                list(clients.map(self.work, self.jobs))
            killer.join()
            self.report.faults += self.audit()
        finally:
            self.machine.stop()
        return self.report

    def audit(self) -> list[str]:
        with self.machine.store.read() as reader:
            until(lambda: not reader.actions(None, ["waiting", "approved", "running"]))
            tasks, actions, break_ = reader.tasks(None), reader.actions(None), reader.break_in_chain()
        self.report.actions.update(each.status for each in actions)
        runs, proposed = (
            Counter(each["version"] for each in self.desk.runs),
            {each.action.parameters["version"]: each for each in actions},
        )
        faults = [f"{version} ran {count} times" for version, count in runs.items() if count > 1]
        for version, action in proposed.items():
            if runs[version] not in {"succeeded": [1], "unknown": [0, 1]}.get(action.status, [0]):
                faults.append(f"{version} is {action.status}, and ran {runs[version]} times")
        faults += ["an action was stored twice"] * (len(proposed) != len(actions))
        faults += [f"{len(tasks)} tasks are stored"] * (len(tasks) != sum(job[0] == self.task for job in self.jobs))
        until(lambda: not list(self.machine.home.glob("scratch/hub-*")) and not processes_with(MARK), 30)
        return faults + [break_] * bool(break_)


def _is_alive(process: psutil.Process) -> bool:
    with contextlib.suppress(psutil.Error):
        return process.is_running() and process.status() != "zombie"
    return False


def main(seed: int = 1) -> int:
    with tempfile.TemporaryDirectory() as folder:
        began, report = time.monotonic(), Soak(Path(folder), seed, tasks=2_000, actions=500, kills=100).run()
    print(
        f"seed {seed}: {report.kills} kills in {time.monotonic() - began:.0f} s, {report.interrupted} attempts cut off"
    )
    print(f"tasks {dict(report.tasks)}\nactions {dict(report.actions)}\nMB over the last quarter: {report.megabytes}")
    print("\n".join(report.faults) or "nothing was lost, stuck, repeated or orphaned")
    return int(bool(report.faults))


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
