"""Work of every risky kind through a hub that is killed at random: `python -m benchmarks.soak [SEED [KILLS]]`.

The seed fixes the work and the moments that are aimed at, but not the scheduler. A kill resets memory, so
the last quarter of the work runs without one, and memory is measured there.
"""

import contextlib
import http.client
import random
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

import psutil

from keryx.actions.queries import list_actions
from keryx.app.client import running_hub
from keryx.core.home import Home
from keryx.db.journal import break_in_chain
from keryx.tasks.queries import list_tasks
from keryx.tasks.revocation import revoke_tokens
from tests.support.gate import ALLOW, PROPOSE, Desk
from tests.support.machine import ENDED, KERYX, Machine, processes_with, until, write_files

MARK = "0.0501"
GOALS = {
    "touch done": "verified",
    f"sleep {MARK}; touch done": "verified",
    "touch other; echo All tests pass.": "refuted",
}
_AT_ONCE = 6


@dataclass(frozen=True)
class Size:
    tasks: int = 500
    actions: int = 200
    applies: int = 30
    files: int = 1_500
    """In each apply."""
    revocations: int = 40
    restores: int = 3
    kills: int = 1_000


@dataclass
class Report:
    kills: int = 0
    tasks: Counter = field(default_factory=Counter)
    actions: Counter = field(default_factory=Counter)
    interrupted: int = 0
    applies: Counter = field(default_factory=Counter)
    restores: Counter = field(default_factory=Counter)
    megabytes: list[int] = field(default_factory=list)
    faults: list[str] = field(default_factory=list)


class Soak:
    def __init__(self, folder: Path, seed: int, size: Size) -> None:
        self.chance, self.report, self.size = random.Random(seed), Report(), size
        self.machine, self.checkouts = Machine(folder), folder / "checkouts"
        self.desk = Desk(self.machine, folder)
        self.desk.declare(f"cat >> $LOG; sleep {MARK}", {"workspaces": [str(self.checkouts)]})
        self.desk.policy(ALLOW.replace(";", ' when { context.parameters.version like "free*" };'))
        self.admin, self.revoked = self.machine.token("keeper", "admin", self.desk.project), []
        self.jobs = [(self.task, number, self.chance.choice([*GOALS, "asks"])) for number in range(size.tasks)]
        self.jobs += [
            (self.action, number, self.chance.choice(["free", "accept", "reject"])) for number in range(size.actions)
        ]
        self.jobs += [(self.apply, number) for number in range(size.applies)]
        self.jobs += [(self.revoke, number) for number in range(size.revocations)]
        self.chance.shuffle(self.jobs)
        self.done, self.killing = 0, threading.Lock()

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

    def propose(self, version: str, token: str | None = None) -> dict:
        effect = {"target_system": "shop", "operation": "deploy", "parameters": {"version": version}}
        return self.call("POST", "/v1/actions", {"proposal_id": version, "action": effect, "wait_seconds": 0}, token)[1]

    def action(self, number: int | str, answer: str) -> None:
        action = self.propose(f"{answer}-{number}")
        if answer != "free":
            self.call("POST", f"/v1/actions/{action['id']}/decision", {"decision": answer}, self.desk.first)
        self.settled(f"/v1/actions/{action['id']}", ("rejected",) if answer == "reject" else ("succeeded", "unknown"))

    def make_a_large_result(self) -> None:
        """It edits, adds and deletes files, in many folders."""
        files = {f"d{number % 30}/f{number}": "old" for number in range(self.size.files)}
        self.before = _content(base := write_files(self.checkouts / "base", files))
        goal = "sed -i s/old/new/ d*/*; mv d1 moved; touch done"
        self.large = self.desk.ended(self.desk.submit(goal, base, checks=["test -f done"]))
        self.after = {name.replace("d1/", "moved/"): "new" for name in files} | {"done": ""}

    def apply(self, number: int) -> None:
        """However often it is cut off, the folder has all of the result or none of it once a hub answers again."""
        folder = shutil.copytree(self.checkouts / "base", self.checkouts / str(number))
        while True:
            try:
                status, answer = self.machine.post(self.large, "apply", self.admin, to=str(folder))
                break
            except (OSError, http.client.HTTPException) as error:
                self.call("GET", "/v1/me")
                if isinstance(error, ConnectionRefusedError):
                    continue
                content = _content(folder)
                assert content in (self.before, self.after), f"{folder} is half applied"
                self.report.applies["cut off, " + ("all" if content == self.after else "none")] += 1
        assert status == 200 and _content(folder) == self.after, answer
        self.report.applies["whole"] += 1
        shutil.rmtree(folder)

    def revoke(self, number: int | str) -> None:
        """What a revoked token proposed never runs, though its name is given out again and a person says yes."""
        name, project = f"bot-{number}", self.desk.project
        action = self.propose(f"revoked-{number}", token := self.machine.token(name, "agent", project))
        revoke_tokens(self.machine.store, name, project)
        self.revoked.append(token)
        self.machine.token(name, "agent", project)
        self.call("POST", f"/v1/actions/{action['id']}/decision", {"decision": "accept"}, self.desk.first)
        self.settled(f"/v1/actions/{action['id']}", ("cancelled",))

    def restore(self, number: int) -> None:
        """Go back to a backup from before a revocation and an action. The restore is killed once, and run again."""
        machine, file, name = self.machine, self.machine.root / "backup.tar.gz", f"leaked-{number}"
        token, began = machine.token(name, "admin", self.desk.project), time.monotonic()
        assert (done := machine.keryx("backup", file)).returncode == 0, done.stderr
        seconds = time.monotonic() - began
        revoke_tokens(machine.store, name, self.desk.project)
        self.revoked.append(token)
        self.action(f"restore-{number}", "free")
        vars(machine).pop("store").close()
        with subprocess.Popen([KERYX, "restore", file, "--replace"], env=machine.env, stdout=subprocess.DEVNULL) as cut:
            time.sleep(self.chance.uniform(0, 2 * seconds))
            cut.kill()
        self.report.restores["killed first" if cut.returncode else "done twice"] += 1
        restored = machine.json("restore", file, "--replace")
        file.unlink()
        for aside in machine.home.glob("replaced-*"):
            shutil.rmtree(aside)
        machine.start()
        assert restored.get("untrusted", "") is None, restored
        self.action(f"restore-{number}", "free")
        assert not (machine.home / "restoring").exists(), "a killed restore has left its files"

    def work(self, job: tuple, *, counts: bool = True) -> None:
        try:
            job[0](*job[1:])
        except AssertionError as fault:
            self.report.faults.append(f"{job[0].__name__} {job[1]}: {fault}")
        self.done += counts

    def start_hub(self) -> None:
        """Start it as a service manager would, which is quicker than through another command."""
        home, env = Home(self.machine.home), self.machine.env | {"MALLOC_ARENA_MAX": "1"}
        with home.hub_log.open("ab") as log:
            hub = subprocess.Popen([KERYX, "serve", "--port", "0"], env=env, stdout=log, stderr=log)
        threading.Thread(target=hub.wait, daemon=True).start()
        until(lambda: ((address := running_hub(home)) and address.pid == hub.pid) or hub.returncode is not None)
        assert hub.returncode is None, home.hub_log.read_text()[-500:]

    def kill_now_and_then(self) -> None:
        calm = len(self.jobs) * 3 // 4
        for moment in sorted(self.chance.choices(range(calm), k=self.size.kills)):
            until(lambda moment=moment: self.done >= moment, 600, 0.01)
            time.sleep(self.chance.uniform(0, 0.3))
            with self.killing:
                family = psutil.Process(self.machine.address["pid"]).children(recursive=True)
                self.machine.crash()
                self.report.kills += 1
                self.start_hub()
            self.report.faults += [f"an orphan: {each}" for each in family if _is_alive(each)]
        for moment in range(calm, len(self.jobs) + 1, max(1, (len(self.jobs) - calm) // 5)):
            until(lambda moment=moment: self.done >= moment, 600)
            self.report.megabytes.append(psutil.Process(self.machine.address["pid"]).memory_info().rss // 10**6)

    def run(self) -> Report:
        self.machine.start()
        try:
            self.make_a_large_result()
            (killer := threading.Thread(target=self.kill_now_and_then)).start()
            # A restore forgets later tasks, so it comes between two batches.
            ends = [
                len(self.jobs) * 3 // 4 * (each + 1) // (self.size.restores + 1) for each in range(self.size.restores)
            ]
            with ThreadPoolExecutor(_AT_ONCE) as clients:
                for number, (start, end) in enumerate(zip([0, *ends], [*ends, None], strict=True)):
                    list(clients.map(self.work, self.jobs[start:end]))
                    if end is not None:
                        with self.killing:
                            self.work((self.restore, number), counts=False)
            killer.join()
            self.report.faults += self.audit()
        finally:
            self.machine.stop()
        return self.report

    def audit(self) -> list[str]:
        with self.machine.store.read() as reader:
            until(lambda: not list_actions(reader, None, ["waiting", "approved", "running"]))
            tasks, actions, break_ = list_tasks(reader, None), list_actions(reader, None), break_in_chain(reader)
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
        faults += [f"{len(tasks)} tasks are stored"] * (len(tasks) != self.size.tasks + 1)
        faults += ["a revoked token works" for each in self.revoked if self.call("GET", "/v1/me", None, each)[0] != 401]
        faults += [f"{each} is left of an apply" for each in self.machine.home.glob("applying/*")]
        until(lambda: not list(self.machine.home.glob("scratch/hub-*")) and not processes_with(MARK), 30)
        return faults + [break_] * bool(break_)


def _content(folder: Path) -> dict[str, str]:
    return {str(each.relative_to(folder)): each.read_text() for each in folder.rglob("*") if each.is_file()}


def _is_alive(process: psutil.Process) -> bool:
    with contextlib.suppress(psutil.Error):
        return process.is_running() and process.status() != "zombie"
    return False


def main(seed: int = 1, kills: int = Size.kills) -> int:
    with tempfile.TemporaryDirectory() as folder:
        began, report = time.monotonic(), Soak(Path(folder), seed, Size(kills=kills)).run()
    print(
        f"seed {seed}: {report.kills} kills in {time.monotonic() - began:.0f} s, {report.interrupted} attempts cut off"
    )
    print(f"tasks {dict(report.tasks)}\nactions {dict(report.actions)}\nMB over the last quarter: {report.megabytes}")
    print(f"applies {dict(report.applies)}\nrestores {dict(report.restores)}")
    print("\n".join(report.faults) or "nothing was lost, stuck, repeated, revived, half applied or orphaned")
    return int(bool(report.faults))


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
