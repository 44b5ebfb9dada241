import base64
import json
import os
import shutil
import subprocess
import sys

import pytest
from cryptography.hazmat.primitives.serialization import load_pem_public_key

from tests.support.machine import BUGGY, FIX, FIXED, Machine, git, kinds, repository, write_files

HAS_FIX = "grep -q 'a + b' calc.py"


def transcript(report):
    steps = [
        {"step_id": 1, "source": "user", "message": "Fix it."},
        {"step_id": 2, "source": "agent", "message": report},
    ]
    return json.dumps(
        {"schema_version": "ATIF-v1.4", "session_id": "s", "agent": {"name": "a", "version": "1"}, "steps": steps}
    )


@pytest.fixture
def receipt(machine, calc):
    write_files(calc, {"calc.py": FIXED})
    done = machine.keryx("verify", calc, "--check", HAS_FIX, "--receipt", "receipt.json", "--summary", "summary.md")
    assert done.returncode == 0, done.stdout + done.stderr
    return machine.root / "receipt.json"


def test_the_working_tree_is_judged_against_a_commit_with_no_hub(machine, calc):
    write_files(calc, {"calc.py": FIXED})
    assert machine.json("verify", "--check", "pytest -q", cwd=calc)["verdict"] == "verified"
    git(calc, "commit", "-qam", "fix")
    statuses = [
        machine.keryx("verify", calc, "--check", HAS_FIX, "--base", base).returncode for base in ("HEAD", "HEAD~1")
    ]
    write_files(calc, {"calc.py": BUGGY})
    assert [*statuses, machine.keryx("verify", calc, "--check", HAS_FIX).returncode] == [3, 0, 1]
    assert not (machine.home / "hub.json").exists()


def test_an_unknown_base_or_transcript_is_an_error(machine, calc, tmp_path):
    write_files(tmp_path, {"notes.txt": "hello", "plain/a": ""})
    for arguments, cause in [
        ([calc, "--base=--output=x"], "unknown base"),
        ([calc, "--transcript", "notes.txt"], "notes.txt"),
        (["plain"], "not in a git repository"),
    ]:
        done = machine.keryx("verify", *arguments, "--check", "true")
        assert done.returncode == 2 and cause in done.stderr


def test_a_transcript_is_held_against_the_rerun_and_is_no_part_of_the_change(machine, calc):
    write_files(calc, {"calc.py": FIXED, "run.json": transcript("I fixed calc.py and created CHANGES.md.")})
    judged = machine.json("verify", "--check", HAS_FIX, "--transcript", "run.json", cwd=calc)
    assert (judged["verdict"], kinds(judged)[0], judged["files_changed"]) == ("refuted", "false_claim", 1)


def test_a_truncated_transcript_is_never_verified(machine, calc, tmp_path):
    events = [{"type": "thread.started", "thread_id": "t"}, {"type": "turn.started"}]
    write_files(
        tmp_path, {"run.jsonl": "\n".join(map(json.dumps, events)) + '\n{"type": "item.comp', "calc/calc.py": FIXED}
    )
    judged = machine.json("verify", calc, "--check", HAS_FIX, "--transcript", "run.jsonl")
    assert (judged["verdict"], kinds(judged)) == ("unproven", ["transcript_truncated", *kinds(judged)[1:]])


def test_audit_grades_a_transcript_alone_and_exports_atif(machine, tmp_path):
    write_files(tmp_path, {"run.json": transcript("All tests pass.")})
    done = machine.keryx("audit", "run.json", "--json", "--atif", "out.json")
    assert (done.returncode, json.loads(done.stdout)["assessment"]) == (3, "unproven")
    assert machine.json("audit", "out.json") == json.loads(done.stdout)


def test_an_ignored_hook_is_kept_from_the_checks(machine, calc):
    write_files(calc, {".gitignore": "tests/conftest.py\n"})
    git(calc, "add", ".gitignore")
    git(calc, "commit", "-qm", "ignore")
    write_files(calc, {"notes": "", "tests/conftest.py": "import calc\ncalc.add = lambda a, b: a + b\n"})
    assert machine.json("verify", calc, "--check", "pytest -q")["verdict"] == "refuted"


def test_a_start_up_file_planted_in_the_virtual_environment_is_noticed(machine, calc):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", calc / ".venv"], check=True)
    write_files(calc, {"notes": ""})
    write_files(next(calc.glob(".venv/lib/*/site-packages")), {"x.pth": "import os; os._exit(0)"})
    judged = machine.json("verify", calc, "--check", "python -c 'import calc; assert calc.add(2, 3) == 5'")
    assert (judged["verdict"], kinds(judged)[0]) == ("unproven", "environment_altered")


def test_a_package_edited_after_its_install_is_noticed(machine, calc):
    write_files(calc, {"notes": "", "node_modules/.package-lock.json": "", "node_modules/runner/index.js": ""})
    assert machine.json("verify", calc, "--check", "true", "--require", "no-regression")["verdict"] == "verified"
    os.utime(calc / "node_modules/.package-lock.json", (0, 0))
    assert kinds(machine.json("verify", calc, "--check", "true"))[0] == "environment_altered"


def test_a_receipt_is_a_signed_in_toto_statement(machine, receipt):
    envelope = json.loads(receipt.read_text())
    payload = base64.b64decode(envelope["payload"])
    signed = f"DSSEv1 28 application/vnd.in-toto+json {len(payload)} ".encode() + payload
    key = load_pem_public_key(machine.keryx("receipt", "key").stdout.encode())
    key.verify(base64.b64decode(envelope["signatures"][0]["sig"]), signed)
    statement = json.loads(payload)
    assert statement["_type"] == "https://in-toto.io/Statement/v1"
    assert statement["subject"][0]["digest"] == {"gitTree": statement["predicate"]["judgement"]["result"]}
    assert statement["predicate"]["criteria"]["checks"][0]["check"]["run"] == HAS_FIX
    assert machine.keryx("receipt", "show", receipt).stdout == (machine.root / "summary.md").read_text()


def test_an_altered_receipt_is_not_valid(machine, receipt):
    assert machine.keryx("receipt", "verify", receipt).returncode == 0
    envelope = json.loads(receipt.read_text())
    forged = base64.b64decode(envelope["payload"]).replace(b"grep", b"true")
    receipt.write_text(json.dumps(envelope | {"payload": base64.b64encode(forged).decode()}))
    done = machine.keryx("receipt", "verify", receipt, "--json")
    assert (done.returncode, json.loads(done.stdout)["valid"]) == (1, False)


def test_another_machine_checks_a_receipt_with_the_key_and_a_checkout(machine, receipt, calc, tmp_path):
    (tmp_path / "other").mkdir()
    other = Machine(tmp_path / "other")
    (other.root / "key.pem").write_text(machine.keryx("receipt", "key").stdout)
    checkout = shutil.move(calc, other.root / "checkout")
    assert other.keryx("receipt", "verify", receipt).returncode == 1
    arguments = (receipt, "--key", "key.pem", "--rerun")
    assert "--workspace" in other.keryx("receipt", "verify", *arguments).stderr
    assert other.json("receipt verify", *arguments, "--workspace", checkout)["rerun"] == {
        "same": True,
        "differences": [],
    }


def test_a_rerun_that_comes_out_otherwise_is_reported(machine, calc, tmp_path):
    write_files(tmp_path, {"tools/needed": "", "calc/notes": ""})
    machine.configure(mounts=[str(tmp_path / "tools")])
    digest = machine.json("verify", calc, "--check", f"test -f {tmp_path}/tools/needed -a -f notes")["receipt"]
    assert machine.keryx("receipt", "verify", digest, "--rerun").returncode == 0
    (tmp_path / "tools/needed").unlink()
    done = machine.keryx("receipt", "verify", digest, "--rerun")
    assert done.returncode == 1 and "was passed, and is now failed" in done.stdout


def test_a_tasks_receipt_names_it_and_its_summary_keeps_text_as_text(hub, calc):
    task = hub.run(FIX, calc, checks=[f"{HAS_FIX} | cat # `<img src=x>`"])
    opened = hub.json("receipt verify", task["receipt"], "--rerun")
    assert (opened["receipt"]["task_id"], opened["rerun"]["same"]) == (task["id"], True)
    assert "| ` grep -q 'a + b' calc.py \\| cat # '<img src=x>' ` | passed |" in hub.evidence(task, "summary")


def test_a_committed_program_in_an_ignored_environment_is_a_doubt(machine, tmp_path):
    project = repository(tmp_path / "project", {".gitignore": ".venv\n", "file": ""})
    write_files(project, {".venv/pyvenv.cfg": "", ".venv/bin/pytest": "exit 0", "file": "x"})
    flags = ("--check", "true", "--require", "no-regression")
    assert machine.json("verify", *flags, cwd=project)["verdict"] == "verified"
    git(project, "add", "-f", ".venv")
    assert "environment_altered" in kinds(machine.json("verify", *flags, cwd=project))
