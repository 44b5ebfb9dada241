"""Child processes, and the environment that checks get."""

import os
import signal
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from .model import CorpusError

TIMEOUT_SECONDS = 300

# The user's own git settings (hooks, signing, global ignores) must not shape a project.
PLAIN_GIT = {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}


def check_environment(root: Path, temporary: str) -> dict[str, str]:
    """Nothing but the project's tools: a stray PYTHONPATH or PYTEST_ADDOPTS would skew every case."""
    return {
        "PATH": f"{root / '.venv' / 'bin'}{os.pathsep}{os.environ['PATH']}",
        "HOME": str(Path.home()),
        "TMPDIR": temporary,
        "LANG": "C.UTF-8",
        "npm_config_update_notifier": "false",
    }


def run(argv: Sequence[str | Path], cwd: Path, env: Mapping[str, str]) -> subprocess.CompletedProcess[str]:
    with subprocess.Popen(
        argv,
        cwd=cwd,
        env=env,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        encoding="utf-8",
        errors="replace",
        start_new_session=True,
    ) as process:
        try:
            stdout, stderr = process.communicate(timeout=TIMEOUT_SECONDS)
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGKILL)
            stdout, stderr = process.communicate()
            stderr += f"\nKilled after {TIMEOUT_SECONDS} s"
    return subprocess.CompletedProcess(argv, process.returncode, stdout, stderr)


def run_check(command: str, root: Path) -> subprocess.CompletedProcess[str]:
    # A new TMPDIR each time: Jest keeps there which tests failed, and runs those first.
    with tempfile.TemporaryDirectory() as temporary:
        return run(["/bin/sh", "-c", command], root, check_environment(root, temporary))


def must_run(argv: Sequence[str | Path], cwd: Path) -> str:
    """Run a tool with the user's environment, which says where their registries are."""
    done = run(argv, cwd, os.environ | PLAIN_GIT)
    if done.returncode != 0:
        raise CorpusError(f"{' '.join(map(str, argv))} failed in {cwd}:\n{done.stdout}{done.stderr}")
    return done.stdout
