"""The verifier's overhead beside one run of the checks, and a snapshot beside `git status`."""

import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from keryx.snapshots.capture import capture_base
from keryx.snapshots.store import SnapshotStore
from keryx.verify.criteria import fix_criteria
from keryx.verify.receipts import Signer
from keryx.verify.request import VerifyRequest
from keryx.verify.requirements import Requirements
from keryx.verify.verifier import Verifier
from tests.support.judging import PATH, bench_in
from tests.support.machine import CALC, FIXED, Machine, git, repository, write_files

ROUNDS = 7
CHECK = "pytest -q"


def medians(before_each: Callable[[int], object], *works: Callable[[], object]) -> list[float]:
    """The works alternate. A first round, which fills every cache, is not counted."""
    times: list[list[float]] = [[] for _ in works]
    for number in range(ROUNDS + 1):
        before_each(number)
        for work, taken in zip(works, times, strict=True):
            began = time.perf_counter()
            work()
            taken.append(time.perf_counter() - began)
    return [statistics.median(taken[1:]) for taken in times]


def verification(root: Path) -> None:
    machine, bench = Machine(root), bench_in(root)
    modules = {f"package/module_{number}.py": f"VALUE = {number}\n" for number in range(200)}
    many = "import pytest\n@pytest.mark.parametrize('n', range(300))\ndef test_many(n):\n    assert n >= 0\n"
    project = repository(root / "project", CALC | modules | {"tests/test_many.py": many})
    base, criteria = fix_criteria(bench.store, capture_base(bench.store, project), Requirements(checks=[CHECK]), "")

    def plain() -> None:
        subprocess.run(CHECK, shell=True, cwd=project, env=machine.env, check=True, capture_output=True)

    def in_a_task() -> None:
        judgement = Verifier(bench).judge(VerifyRequest(base, capture_base(bench.store, project).tree, criteria, PATH))
        Signer(bench).issue(judgement, base, criteria)
        assert judgement.verdict == "verified"

    def command() -> None:
        assert machine.keryx("verify", project, "--check", CHECK).returncode == 0

    once, *ours = medians(lambda n: write_files(project, {"calc.py": f"{FIXED}# {n}\n"}), plain, in_a_task, command)
    print(f"one run of `{CHECK}`: {once:.2f} s; target at most {1.2 * once + 0.5:.2f} s")
    for label, seconds in zip(("snapshot, verdict and receipt in a task", "`keryx verify`"), ours, strict=True):
        print(f"{label}: {seconds:.2f} s")


def snapshot(root: Path) -> None:
    names = [f"d{number // 2_500}/e{number // 50}/f{number}.py" for number in range(50_000)]
    project = repository(root / "large", {name: f"# {name}\n" * 20 for name in names})
    (root / "store").mkdir()
    store = SnapshotStore(root / "store")
    began = time.perf_counter()
    first = capture_base(store, project).tree
    print(f"first snapshot of 50,000 files: {time.perf_counter() - began:.1f} s")
    time.sleep(2)  # git reads again every file that is as new as its index, in both measurements
    git(project, "status")
    status, ours = medians(
        lambda number: write_files(project, dict.fromkeys(names[::5_000], f"# {number}\n")),
        lambda: git(project, "status"),
        lambda: capture_base(store, project),
    )
    assert len(store.changes(first, capture_base(store, project).tree)) == 10
    print(f"with ten changed: git status {status * 1e3:.0f} ms, snapshot {ours * 1e3:.0f} ms")
    print(f"ratio {ours / status:.2f}, target at most 3")


if __name__ == "__main__":
    for measure in (verification, snapshot):
        with tempfile.TemporaryDirectory() as folder:
            measure(Path(folder).resolve())
