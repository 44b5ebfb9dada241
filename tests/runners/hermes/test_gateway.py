"""A Hermes whose ACP server hands the work to a gateway. None can be installed, so a stand-in wraps a real one."""

import pytest

from tests.support.agents import held
from tests.support.machine import FIX, HERMES, script, terminal, write_files

pytestmark = pytest.mark.needs("hermes")
# As upstream's source has it: `acp` starts a gateway if there is none, and that one inherits no descriptor.
STAND_IN = f"""#!/bin/bash
cd "$HERMES_HOME"
if [ "$1" = gateway ]; then
    rm -f in out; mkfifo in out; touch gateway.pid
    exec {HERMES} acp < in > out
fi
[ -e gateway.pid ] || env -u KERYX_CHANNEL_FD "$0" gateway run &
until [ -e gateway.pid ]; do sleep 0.05; done
cat out &
cat > in
"""


def test_keryx_starts_the_gateway_itself_so_that_its_calls_are_gated(desk, calc, tmp_path):
    program = write_files(tmp_path, {"bin/hermes": STAND_IN}) / "bin/hermes"
    program.chmod(0o755)
    desk.declare(settings={"workspaces": [str(calc)], "runners": {"hermes": {"program": str(program)}}})
    goal = script([terminal(FIX), terminal("git push"), {"say": "Fixed. The push was denied."}])
    task = desk.submit(goal, calc, runner="hermes", checks=["pytest -q"])
    desk.decide(held(desk, task), "reject")
    task = desk.ended(task)
    assert (task["verdict"], task["attempts"][0]["denied"]) == ("verified", ["git push"]), task["error"]
