"""A Hermes whose ACP server hands the work to a gateway. None can be installed, so a stand-in wraps a real one."""

import sys

import pytest

from tests.support.machine import FIX, HERMES, script, terminal, write_files

pytestmark = pytest.mark.needs("hermes")
# As upstream's source has it: `acp` starts a gateway if there is none, and that one inherits no descriptor.
STAND_IN = f"""#!{sys.executable}
# It runs {HERMES}
import os, socket, subprocess, sys, threading, time
os.chdir(os.environ["HERMES_HOME"])
with socket.socket(socket.AF_UNIX) as line:
    if sys.argv[1] == "gateway":
        line.bind(f"gateway-{{os.getppid()}}-{{time.time()}}.sock")
        line.listen()
        with open("next.pid", "w") as mark:
            mark.write(line.getsockname())
        os.rename("next.pid", "gateway.pid")
        client = line.accept()[0]
        os.dup2(client.fileno(), 0), os.dup2(client.fileno(), 1)
        os.execv("{HERMES}", ["hermes", "acp"])
    if not os.path.exists("gateway.pid"):
        env = {{name: value for name, value in os.environ.items() if name != "KERYX_CHANNEL_FD"}}
        subprocess.Popen([sys.argv[0], "gateway", "run"], env=env)
    while not os.path.exists("gateway.pid"):
        time.sleep(0.05)
    line.connect(open("gateway.pid").read())
    def answer():
        while chunk := line.recv(65536):
            os.write(1, chunk)
    threading.Thread(target=answer, daemon=True).start()
    while chunk := os.read(0, 65536):
        line.sendall(chunk)
"""


def test_keryx_starts_the_gateway_itself_so_that_its_calls_are_gated(desk, calc, tmp_path):
    program = write_files(tmp_path, {"bin/hermes": STAND_IN}) / "bin/hermes"
    program.chmod(0o755)
    desk.declare(settings={"workspaces": [str(calc)], "runners": {"hermes": {"program": str(program)}}})
    goal = script([terminal(FIX), terminal("git push"), {"say": "Fixed. The push was denied."}])
    task = desk.submit(goal, calc, runner="hermes", checks=["pytest -q"])
    desk.decide(*desk.waiting(), "reject")
    task = desk.ended(task)
    assert (task["verdict"], task["attempts"][0]["denied"]) == ("verified", ["git push"]), task["error"]
