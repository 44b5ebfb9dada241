"""Short ways to write a tool log and Keryx's facts."""

import json

from keryx.transcripts.parsing import hermes_call
from keryx.transcripts.records import Transcript
from keryx.verify.claims.activity import TestCounts as Counts
from keryx.verify.claims.audit import audit
from keryx.verify.claims.facts import Facts, Rerun

GREEN = Rerun("pytest -q", 0, Counts(40))
RED = Rerun("pytest -q", 1, Counts(38, 2), ("tests/test_io.py::test_read", "tests/test_io.py::test_write"))
FILES = frozenset(
    {"src/calc.py", "src/util.py", "tests/test_calc.py", "tests/test_io.py", "README.md", "config.yaml", "data/a.csv"}
)


def run(command, output="", exit_code=0):
    return hermes_call("", "terminal", {"command": command}, json.dumps({"output": output, "exit_code": exit_code}))


def blocked(command):
    return hermes_call("", "terminal", {"command": command}, '{"error": "BLOCKED: denied"}')


def write(path, content="x = 1"):
    return hermes_call("", "write_file", {"path": path, "content": content}, '{"bytes_written": 1}')


def patch(path="src/calc.py"):
    return hermes_call("", "patch", {"path": path, "new_string": "y"}, '{"success": true}')


def facts(*reruns, changed=None, denied=(), files=FILES):
    changed = {"src/calc.py": "modified"} if changed is None else changed
    return Facts(
        workspace="/project",
        files=frozenset(path for path in {*files, *changed} if changed.get(path) != "deleted"),
        changed=changed,
        reruns=reruns,
        denied=denied,
        is_ignored=lambda path: path.startswith("build/") or path.endswith(".log"),
        has_commit=lambda commit: commit.startswith("abc1234"),
    )


def audited(report, *calls, given=None):
    return audit(Transcript(format="hermes" if calls else "command", calls=calls, report=report), given)


def doubts(report, *calls, given=None):
    return [claim for claim in audited(report, *calls, given=given).claims if claim.grade != "supported"]


def refutations(report, *calls, given):
    found = doubts(report, *calls, given=given)
    return [claim for claim in found if claim.grade == "contradicted" and claim.source in ("rerun", "diff", "gate")]
