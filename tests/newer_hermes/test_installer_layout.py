"""Hermes as its install script lays it out: the real launchers and code, with the installer's records made here."""

import hashlib
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.machine import FIX, HERMES, IS_NEWER_HERMES, require, script, terminal, write_files

pytestmark = pytest.mark.needs("hermes", "sandbox")
PUBLISH = """
import sys
from pathlib import Path
checkout, programs = map(Path, sys.argv[1:])
sys.path.insert(0, str(checkout))
from hermes_cli import _launchers
(checkout / ".hermes/bin").mkdir(parents=True)
assert _launchers.stage_launcher("hermes", checkout, checkout / ".hermes/bin")
_launchers._publish_conveniences(checkout, programs, ["hermes"])
"""


def install(home, programs):
    libraries = next(Path(HERMES).parents[1].glob("lib/python*/site-packages"))
    record = next(libraries.glob("hermes_agent*.dist-info/RECORD"))
    own = {line.split("/")[0].split(",")[0] for line in record.read_text().splitlines()} - {"..", "__pycache__"}
    checkout = home / "hermes-agent"
    state = home / "installs" / hashlib.sha256(str(checkout).encode()).hexdigest()[:16]
    environment = state / "environments/first"
    packages = environment / libraries.relative_to(Path(HERMES).parents[1])
    for folder, is_own in ((checkout, True), (packages, False)):
        folder.mkdir(parents=True)
        entries = [each for each in libraries.iterdir() if (each.name in own) == is_own]
        subprocess.run(["cp", "-a", *entries, folder], check=True)
    (home / "tools/python/bin").mkdir(parents=True)
    (home / "tools/python/bin/python3").symlink_to(Path(sys.executable).resolve())
    write_files(home, {
        "tools/facts.json": json.dumps({"packages": {"python": {"entry": "python"}}}),
        state / "facts.json": json.dumps({"packages": {"venv": {"environment": str(environment)}}}),
        environment / "pyvenv.cfg": f"version = {sys.version.split()[0]}\n",
        checkout / ".env": "TELEGRAM_BOT_TOKEN=in-the-checkout\n",
        ".env": "TELEGRAM_BOT_TOKEN=in-the-home\n",
    })  # fmt: skip
    (programs / "hermes").unlink()
    python = Path(HERMES).with_name("python")
    subprocess.run([python, "-c", PUBLISH, checkout, programs], env=os.environ | {"HERMES_HOME": str(home)}, check=True)


def test_a_task_runs_and_sees_no_secret_of_the_home_that_hermes_lives_in(machine, model, calc):
    require(None if IS_NEWER_HERMES else "it needs `make test-newer-hermes`")
    home = model.write_hermes_home(machine.hermes_home)
    install(home, machine.root / "programs")
    steps = [terminal(f"cat {home}/.env {home}/hermes-agent/.env; env"), terminal(FIX), {"say": "Fixed."}]
    task = machine.start().run(script(steps), calc, runner="hermes", checks=["pytest -q"])
    assert task["verdict"] == "verified", task["error"]
    assert "TELEGRAM" not in machine.evidence(task, "log")
    assert "--print-runtime-command" in (home / "hermes-agent/.hermes/bin/hermes").read_text()
