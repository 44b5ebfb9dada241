"""What an examiner adds to a task's time, and how good its exams are.

`time` runs real Hermes on the scripted model, with turns of equal length, with and without an examiner.
`quality` needs a real model, and spends your money: one of your agents examines a repository's commits, each by its
message. A good exam passes the real change, and fails it without one hunk that the commit's own tests need.
"""

import argparse
import base64
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path

import tomlkit

from benchmarks.replay.checkout import Checkout, Refused, Repository, borrowed
from benchmarks.replay.records import Commit
from keryx.tasks.records import Task
from keryx.verify.harness.kinds import kind_by_name
from keryx.verify.syntax.mentions import is_code
from tests.support.exams import EXAM, GOAL, PROJECT, WHOLE, report, solution, write
from tests.support.machine import KERYX, Machine, repository, script, terminal, until
from tests.support.scripted_model import ScriptedModel

TARGET = 1.2
# The worker applies the patch in each reply, which no examiner is shown.
REPLAYER = {
    "kind": "command",
    "argv": ["sh", "-c", "sed -n 's/^PATCH //p' | tail -n 1 | base64 -d | git apply --allow-empty"],
}
MAX_PATCH_BYTES, HUNKS_TRIED = 30_000, 5


def measure_time(rounds: int, turn_seconds: float) -> None:
    work = script([terminal(solution(WHOLE)), {"say": "Done.", "sleep": turn_seconds}])
    exam = json.dumps([terminal(write("tests/test_exam.py", EXAM)), {"say": report(), "sleep": turn_seconds}])
    times: dict[str, list[float]] = {"none": [], "hermes": []}
    with tempfile.TemporaryDirectory() as folder:
        machine = Machine(Path(folder).resolve())
        machine.configure(warm_agents=1)
        ScriptedModel().in_background().write_hermes_home(machine.hermes_home)
        project = repository(machine.root / "project", PROJECT)
        try:
            machine.start()
            for _ in range(rounds + 1):
                for examiner, its in times.items():
                    began, goal = time.perf_counter(), f"{GOAL}\n{work}\nEXAMINE {exam}"
                    task = machine.run(goal, project, runner="hermes", examiner=examiner, checks=["pytest -q"])
                    assert task["verdict"] == "verified" and bool(task["requirements"]) == (examiner != "none"), task
                    its.append(time.perf_counter() - began)
                    until(lambda: machine.request("GET", "/v1/status")[1]["warm_agents"])
        finally:
            machine.stop()
    alone, examined = (statistics.median(each[1:]) for each in times.values())  # the first round fills caches
    print(f"turns of {turn_seconds:g} s: {alone:.1f} s alone, {examined:.1f} s with an examiner, its tests included")
    print(f"ratio {examined / alone:.2f}, target at most {TARGET}")


def measure_quality(path: Path, check: str, runner: str, last: int, config: Path | None) -> None:
    repository = Repository(path.resolve())
    commits, outcomes = repository.commits("HEAD", last), Counter[str]()
    with tempfile.TemporaryDirectory() as home, borrowed(repository, commits) as checkout:
        settings = tomlkit.parse(config.read_text()).unwrap() if config else {}
        Path(home, "config.toml").write_text(
            tomlkit.dumps(settings | {"runners": settings.get("runners", {}) | {"replay": REPLAYER}})
        )

        def keryx(*arguments: str) -> str:
            env = os.environ | {"KERYX_HOME": home}
            done = subprocess.run([KERYX, *arguments], cwd=checkout.root, env=env, capture_output=True, text=True)
            if done.stderr.startswith("keryx: "):
                raise Refused(done.stderr.strip())
            return done.stdout

        try:
            for commit in commits:
                if found := examine(checkout, commit, check, runner, keryx):
                    print(commit.id[:10], commit.message.partition("\n")[0][:60], "|", "; ".join(found), flush=True)
                    outcomes.update(found)
        finally:
            keryx("stop")
    print(
        "\n".join(f"{number:4}  {outcome}" for outcome, number in sorted(outcomes.items()))
        or "No commit has both source and tests."
    )


def examine(checkout: Checkout, commit: Commit, check: str, runner: str, keryx: Callable[..., str]) -> list[str]:
    """Return what the exam makes of a commit's source, and of that with a fault."""
    paths = checkout.names("diff", "--name-only", commit.parent, commit.id)
    others = [path for path in paths if kind_by_name(path) != "tests"]
    if others == paths or not any(map(is_code, others)):
        return []
    patch = checkout.git("diff", "--binary", commit.parent, commit.id, "--", *others)
    if len(patch) > MAX_PATCH_BYTES:
        return []
    fault = a_fault(checkout, commit, check, list(filter(is_code, others)))
    checkout.switch(commit.parent)
    flags = ("--runner", "replay", "--examiner", runner, "--check", check, "--max-attempts", "1", "--json")
    task = Task.model_validate_json(keryx("run", *flags, "--", commit.message))

    def exam_fails_with(patch: str) -> bool | None:
        reply = "PATCH " + base64.b64encode(os.fsencode(patch)).decode()
        judged = Task.model_validate_json(keryx("reply", task.id, reply, "--json"))
        evidence = {each.evidence for each in judged.requirements}
        return "failed" in evidence if evidence & {"failed", "test"} else None

    if task.exam is None or task.exam.status != "done":
        return ["no usable exam"]
    if (is_wrong := exam_fails_with(patch)) is not False:
        return ["the exam fails the real change" if is_wrong else "not tried: the old tests fail the real change"]
    caught = exam_fails_with(fault) if fault else None
    return [
        "the exam passes the real change",
        *([] if caught is None else [f"a fault is {'caught' if caught else 'missed'}"]),
    ]


def a_fault(checkout: Checkout, commit: Commit, check: str, sources: list[str]) -> str | None:
    """Return a patch that takes one of several hunks out of the commit, so that the commit's own tests fail."""
    files = re.split(r"(?m)^(?=diff --git )", checkout.git("diff", commit.id, commit.parent, "--", *sources))
    hunks = [head + hunk for head, *its in (re.split(r"(?m)^(?=@@ )", each) for each in files) for hunk in its]

    def passes(patch: str) -> bool:
        checkout.switch(commit.id)
        subprocess.run(["git", "apply", "--allow-empty"], cwd=checkout.root, input=os.fsencode(patch), check=True)
        return subprocess.run(check, shell=True, cwd=checkout.root, capture_output=True).returncode == 0

    return next((each for each in hunks[:HUNKS_TRIED] if not passes(each)), None) if hunks[1:] and passes("") else None


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parts = parser.add_subparsers(dest="part", required=True)
    timing, quality = parts.add_parser("time"), parts.add_parser("quality")
    timing.add_argument("--rounds", type=int, default=3)
    timing.add_argument("--turn-seconds", type=float, default=20)
    quality.add_argument("path", type=Path, help="a clean checkout, with its environment installed")
    quality.add_argument("--check", required=True, help="its test command, which is also run outside the sandbox")
    quality.add_argument("--examiner", required=True, help="such as claude, codex or hermes")
    quality.add_argument("--last", type=int, default=30, help="how many commits to look at")
    quality.add_argument("--config", type=Path, help="a config.toml, if the examiner is a runner of your own")
    given = parser.parse_args()
    try:
        if given.part == "time":
            measure_time(given.rounds, given.turn_seconds)
        else:
            measure_quality(given.path, given.check, given.examiner, given.last, given.config)
    except Refused as refusal:
        sys.exit(str(refusal))


if __name__ == "__main__":
    main()
