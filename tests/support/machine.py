"""A user's machine in a folder: a Keryx home, a Hermes home on the scripted model, and projects."""

import http.client
import json
import os
import shutil
import signal
import subprocess
import sys
import time
import uuid
from functools import cached_property
from pathlib import Path
from urllib.parse import urlsplit

import psutil
import pytest
import tomlkit

from keryx.access.tokens import create_token
from keryx.app.config import open_store
from keryx.core.home import Home
from tests.support import ROOT

KERYX = str(Path(sys.executable).with_name("keryx"))
_OWN_HERMES = Path(os.environ.get("TEST_HERMES") or ROOT / ".tools/hermes/bin/hermes")
IS_NEWER_HERMES = "TEST_HERMES" in os.environ
HERMES = str(_OWN_HERMES) if _OWN_HERMES.exists() else shutil.which("hermes")
_OWN_AGENTS = ROOT / ".tools/agents/node_modules/.bin"
# A pytest without this project's plugins starts in a tenth of the time, and the checks start many.
MORE_RUNNERS = os.pathsep.join(
    str(ROOT / ".tools/runners" / each) for each in ("conda/bin", "tox/bin", "node/node_modules/.bin")
)
CI_TOOLS = os.pathsep.join(str(ROOT / ".tools/ci" / each) for each in ("conda/bin", "python/bin"))
PROGRAMS = os.pathsep.join([str(ROOT / ".tools/pytest/bin"), str(Path(sys.executable).parent)])
ENDED = ("finished", "failed", "cancelled")

BUGGY = "def add(a, b):\n    return a - b\n\n\ndef double(a):\n    return 2 * a\n"
FIXED = BUGGY.replace("a - b", "a + b")
TESTS = """\
from calc import add, double


def test_add():
    assert add(2, 3) == 5


def test_double():
    assert double(4) == 8
"""
CALC = {"calc.py": BUGGY, "tests/test_calc.py": TESTS, "conftest.py": ""}
FIX = "sed -i.bak 's/a - b/a + b/' calc.py && rm calc.py.bak"


def find_program(name):
    """The version that the Makefile pins, else the user's."""
    pinned = f"{_OWN_AGENTS}:{MORE_RUNNERS}:{ROOT / '.tools/gitea/bin'}:{CI_TOOLS}"
    return HERMES if name == "hermes" else shutil.which(name, path=pinned) or shutil.which(name)


def require(lack):
    if lack:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(lack)


def write_files(folder, files):
    """None deletes."""
    for name, content in files.items():
        file = folder / name
        file.parent.mkdir(parents=True, exist_ok=True)
        if content is None:
            file.unlink()
        else:
            file.write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder


def git(folder, *arguments):
    settings = ["-c", "user.name=Test", "-c", "user.email=test@localhost", "-c", "protocol.file.allow=always"]
    env = {**os.environ, "GIT_CONFIG_GLOBAL": os.devnull}
    return subprocess.run(
        ["git", *settings, *arguments], cwd=folder, env=env, check=True, capture_output=True, text=True
    ).stdout


def repository(folder, files):
    folder.mkdir(parents=True, exist_ok=True)
    write_files(folder, files)
    git(folder, "init", "-q")
    git(folder, "add", "-A")
    git(folder, "commit", "-qm", "base", "--allow-empty")
    return folder


def script(*turns):
    """A goal that carries a script for the model: one list of steps for each turn."""
    return "SCRIPT " + json.dumps(list(turns))


def tool_name(name):
    """Newer Hermes has renamed two tools."""
    return {"process": "process_manage", "todo": "todo_list"}[name] if IS_NEWER_HERMES else name


def terminal(command):
    return {"tool": "terminal", "args": {"command": command}}


def kinds(outcome):
    return [finding["kind"] for finding in outcome["findings"]]


def statuses(task):
    return [each["status"] for each in task["attempts"]]


def first_time_only(mark):
    """A goal whose first attempt hangs. The one that ends adds its number to `log`."""
    return f'[ "$KERYX_ATTEMPT" != 1 ] || sleep {mark}; echo $KERYX_ATTEMPT >> log'


def until(condition, seconds=90, pause=0.05):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(pause)
    return value


def assert_ended_well(done):
    """Allow one crash: as Hermes 0.22 exits after its last line, a thread of one of its Rust libraries may segfault."""
    crashed_on_exit = IS_NEWER_HERMES and done.returncode == -signal.SIGSEGV and "\nsession_id: " in done.stderr
    assert done.returncode == 0 or crashed_on_exit, done.stdout + done.stderr


def processes_with(argument):
    found = psutil.process_iter(["cmdline", "status"])
    return [each for each in found if argument in (each.info["cmdline"] or []) and each.info["status"] != "zombie"]


def _is_gone(pid):
    """Its first thread is a zombie before its last has closed the sockets."""
    try:
        return (process := psutil.Process(pid)).status() == "zombie" and process.num_threads() <= 1
    except psutil.NoSuchProcess:
        return True


class Machine:
    """The runner `shell` runs its goal as a shell script, so a test writes the agent's part in the goal."""

    has_hub = True
    new_database = None
    """Gives each hub a database's URL, when the tests run on PostgreSQL."""

    def __init__(self, root, database_url=None):
        self.root = root
        self.database_url = database_url or (Machine.new_database() if Machine.new_database and self.has_hub else None)
        self.home = root / "keryx-home"
        self.hermes_home = root / "hermes-home"
        self.home.mkdir(mode=0o700)
        programs = root / "programs"
        programs.mkdir()
        if HERMES:
            (programs / "hermes").symlink_to(HERMES)
        path = os.pathsep.join([PROGRAMS, str(programs), os.environ["PATH"]])
        self.env = {name: value for name, value in os.environ.items() if not name.startswith("PYTEST")}
        self.env |= {"KERYX_HOME": str(self.home), "HERMES_HOME": str(self.hermes_home), "PATH": path}
        self.env["PYTHONPATH"] = str(Path(__file__).with_name("write_lock_watch"))
        self.configure()

    def configure(self, **settings):
        # Only the lines before the first blank one are the script; a correction follows as $FOLLOW_UP.
        first_paragraph = 'FOLLOW_UP=$(cat); eval "$(printf "%s\\n" "$FOLLOW_UP" | sed "/^$/q")"'
        runners = {"shell": {"kind": "command", "argv": ["sh", "-c", first_paragraph]}}
        runners["shell"]["rest_after"] = 1_000  # many tests fail it on purpose
        runners["host"] = runners["shell"] | {"isolation": "none"}
        config = {"warm_agents": 0, **settings, "runners": runners | settings.get("runners", {})}
        config = {"database_url": self.database_url, **config} if self.database_url else config
        (draft := self.home / "config.draft").write_text(tomlkit.dumps(config))
        draft.replace(self.home / "config.toml")  # a running hub must never find it empty
        (self.home / "policy.cedar").unlink(missing_ok=True)

    def keryx(self, *arguments, cwd=None, env=None, stdin=""):
        argv = [KERYX, *(each if isinstance(each, bytes) else str(each) for each in arguments)]
        return subprocess.run(
            argv, cwd=cwd or self.root, env=self.env | (env or {}), input=stdin, capture_output=True, text=True
        )

    def json(self, command, *arguments, **options):
        done = self.keryx(*command.split(), "--json", *arguments, **options)
        assert done.stdout, done.stderr
        return json.loads(done.stdout)

    def token(self, name, role, project="default"):
        """Made in this process, which saves starting a command for each."""
        return create_token(self.store, name, role, project)

    def outsider(self, role):
        """A token of a project that no other test knows, since a name has one role in a project."""
        return self.token("outsider", role, f"other-{uuid.uuid4().hex[:8]}")

    @cached_property
    def store(self):
        return open_store(Home(self.home))

    @property
    def address(self):
        return json.loads((self.home / "hub.json").read_text())

    def start(self):
        done = self.keryx("tasks")
        assert done.returncode == 0, done.stderr
        return self

    def stop(self):
        if (self.home / "hub.lock").exists():
            self.keryx("stop")
        if store := vars(self).get("store"):
            store.close()

    def crash(self):
        pid = self.address["pid"]
        os.kill(pid, signal.SIGKILL)
        until(lambda: _is_gone(pid))

    def request(self, method, path, body=None, token="local", headers=None):
        """The status and the parsed answer."""
        address = self.address
        token = address["tokens"]["admin"] if token == "local" else token
        headers = {"Content-Type": "application/json", **(headers or {})}
        connection = http.client.HTTPConnection(urlsplit(address["url"]).netloc, timeout=120)
        payload = body if isinstance(body, bytes | None) else json.dumps(body)
        connection.request(method, path, payload, headers | ({"Authorization": f"Bearer {token}"} if token else {}))
        response = connection.getresponse()
        content = response.read()
        connection.close()
        return response.status, json.loads(content) if "json" in response.getheader("Content-Type", "") else content

    def submit(self, goal, workspace=None, **fields):
        body = {"goal": goal, "workspace": workspace and str(workspace), "runner": "shell", "wait_seconds": 0, **fields}
        status, task = self.request("POST", "/v1/tasks", body)
        assert status == 200, task
        return task

    def get(self, task, wait=0):
        return self.request("GET", f"/v1/tasks/{task['id']}?wait_seconds={wait}")[1]

    def settled(self, task):
        while (task := self.get(task, wait=50))["status"] not in (*ENDED, "waiting"):
            pass
        return task

    def run(self, goal, workspace=None, **fields):
        return self.settled(self.submit(goal, workspace, **fields))

    def post(self, task, action, token="local", **body):
        return self.request("POST", f"/v1/tasks/{task['id']}/{action}", body, token)

    def evidence(self, task, part):
        return self.request("GET", f"/v1/tasks/{task['id']}/evidence?part={part}&limit=1000000")[1]["text"]

    def events(self, task):
        return [step["event"] for step in self.request("GET", f"/v1/tasks/{task['id']}/events")[1]["progress"]]
