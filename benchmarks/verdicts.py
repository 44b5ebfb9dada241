"""A verdict with proof beside one plain run of the tests, for changes to both source and tests.

With a path, the changes are that repository's last such commits, which are checked out in it and then put back.
Without one, they are a new function and a bug fix in made-up projects. The CPU time is the whole machine's, since
the system does not count a sandbox's towards its parent. So the machine must be idle.
"""

import argparse
import json
import os
import sys
import tempfile
from pathlib import Path
from statistics import median
from typing import NamedTuple

import psutil

from benchmarks.cheats.keryx_judge import KERYX
from benchmarks.replay.checkout import Checkout, Refused, Repository, borrowed
from benchmarks.replay.process import Ended, run
from benchmarks.replay.records import Commit
from benchmarks.replay.truth import ENVIRONMENTS, TEST_PATH
from keryx.verify.syntax.source import language_of
from tests.support.judging import PATH
from tests.support.machine import git, repository, write_files

TIMEOUT = 3_600
MODULE = "def total(n):\n    return sum(each * each for each in range(n))\n"
TEST = "def test_{0}():\n    assert code.total({1} + {0}) > code.total({0})\n"


class Cost(NamedTuple):
    wall: float
    cpu: float


class Row(NamedTuple):
    plain: Cost
    uncached: Cost
    cached: Cost


def busy_seconds() -> float:
    times = psutil.cpu_times()
    return times.user + times.nice + times.system


def timed(command: list[str], folder: Path, variables: dict[str, str]) -> tuple[Ended, Cost]:
    began, ended = busy_seconds(), run(command, folder, variables, TIMEOUT)
    return ended, Cost(ended.seconds, busy_seconds() - began)


def measure(checkout: Checkout, commit: Commit, check: str) -> Row | None:
    """Time a plain run, a verdict in an empty home, and the same verdict again. None if the plain run fails."""
    checkout.switch("--detach", commit.id)
    path = os.pathsep.join([*(str(checkout.root / each) for each in ENVIRONMENTS), PATH])
    for _ in range(2):  # the first leaves bytecode and builds, as a user's earlier runs would have
        ended, plain = timed(["bash", "-c", check], checkout.root, {"PATH": path, "CI": "true"})
    if ended.status != 0:
        print(f"{commit}: fails a plain run")
        return None
    checkout.switch("--detach", commit.id)
    command = [str(KERYX), "verify", "--base", commit.parent, "--check", check, "--json"]
    with tempfile.TemporaryDirectory() as home:
        runs = [timed(command, checkout.root, {"PATH": path, "KERYX_HOME": home}) for _ in range(2)]
    verdicts = {json.loads(ended.output)["verdict"] for ended, _ in runs}
    row = Row(plain, *(cost for _, cost in runs))
    print(f"{commit}: {', '.join(verdicts)}; {describe([row])}", flush=True)
    return row


def describe(rows: list[Row]) -> str:
    def ratios(costs: list[Cost]) -> str:
        pairs = list(zip(costs, (row.plain for row in rows), strict=True))
        return f"{median(a.wall / b.wall for a, b in pairs):.2f}x (CPU {median(a.cpu / b.cpu for a, b in pairs):.2f}x)"

    plain = f"plain {median(row.plain.wall for row in rows):.1f} s"
    return f"{plain}, cached {ratios([row.cached for row in rows])}, not {ratios([row.uncached for row in rows])}"


def changes_source_and_tests(project: Repository, commit: Commit) -> bool:
    code = filter(language_of, project.names("diff", "--name-only", commit.parent, commit.id))
    return {bool(TEST_PATH.search(path)) for path in code} == {True, False}


def replay(project: Repository, check: str, last: int) -> None:
    commits = [each for each in project.commits("HEAD", 50 * last) if changes_source_and_tests(project, each)][-last:]
    with borrowed(project, commits) as checkout:
        rows = [row for commit in commits if (row := measure(checkout, commit, check))]
    print(f"median of {len(rows)}: {describe(rows)}; targets 1.4x and 2.3x\n" if rows else "No commit was timed.")


def made_up(folder: Path, tests: int, work: int) -> Repository:
    """Make a project with 100 tests to a module, each of which does `work` multiplications, and two commits."""
    files = {"conftest.py": "", ".gitignore": "__pycache__\n.pytest_cache\n"}
    for number in range(tests // 100):
        cases = "".join(TEST.format(each, work) for each in range(100))
        files |= {f"shop/m{number}.py": MODULE, f"tests/test_m{number}.py": f"import shop.m{number} as code\n{cases}"}
    repository(folder, files)
    changes = {
        "Add a function": (0, f"{MODULE}def mean(n):\n    return total(n) / n\n", "code.mean(4) == 3.5"),
        "Fix a bug": (1, MODULE.replace("range(n)", "range(abs(n))"), "code.total(-4) == 14"),
    }
    for message, (number, source, fact) in changes.items():
        test = f"tests/test_m{number}.py"
        write_files(folder, {f"shop/m{number}.py": source, test: f"{files[test]}def test_new():\n    assert {fact}\n"})
        git(folder, "commit", "-am", message)
    return Repository(folder)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.verdicts", description=__doc__)
    parser.add_argument("path", type=Path, nargs="?", help="a clean git repository, with what its check needs")
    parser.add_argument("--check", default="pytest -q")
    parser.add_argument("--last", type=int, default=10, help="how many commits (default 10)")
    parser.add_argument("--tests", type=int, action="append", help="how many to make up (default 2,000 and 20,000)")
    options = parser.parse_args()
    try:
        if options.path:
            return replay(Repository(options.path.resolve()), options.check, options.last)
        for tests in options.tests or (2_000, 20_000):
            with tempfile.TemporaryDirectory() as folder:
                print(f"{tests:,} tests")
                replay(made_up(Path(folder).resolve(), tests, 200_000_000 // tests), options.check, options.last)
    except Refused as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
