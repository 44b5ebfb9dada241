"""JSON-RPC with an agent's process, on the wire that every ACP agent and Codex use."""

import asyncio
import subprocess
import sys
import threading
from types import SimpleNamespace

import pytest

from keryx.runners.failures import AttemptFailed
from keryx.runners.wire import RpcError, Wire
from keryx.sandbox.process import Deadline

# It answers `slow` only after the next request, and asks a question of its own after `ask`.
AGENT = """
import json, sys
say = lambda **message: print(json.dumps(message), flush=True)
held = []
for message in map(json.loads, sys.stdin):
    method = message.get("method")
    if method == "slow":
        held.append(message["id"])
    elif method == "die":
        sys.exit("out of memory")
    elif method == "fail":
        say(id=message["id"], error={"code": -32603, "message": "Internal error"})
    elif method:
        print("{'not': 'JSON'}")
        say(id=message["id"], result={"of": method})
        while held:
            say(id=held.pop(), result={"of": "slow"})
        if method == "ask":
            say(id=message["id"], method="question")
"""


@pytest.fixture
def wire():
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([sys.executable, "-c", AGENT], **pipes) as agent:
        ends = {name: getattr(agent, name) for name in pipes}
        wire = Wire("the agent", SimpleNamespace(**ends, kill=agent.kill, excess=lambda: None, alive=True), None)
        wire.heard = asyncio.Queue()
        wire.listen(wire.heard.put_nowait)
        yield wire
        wire.close()


def run(wire, work):
    return wire.wait(work, Deadline(60), threading.Event(), wire.raise_fault)


def test_overlapping_calls_each_get_their_own_result(wire):
    async def both():
        return await asyncio.gather(wire.call("slow", {}), wire.call("quick", {}))

    assert run(wire, both()) == [{"of": "slow"}, {"of": "quick"}]


def test_the_agent_is_heard_between_calls(wire):
    run(wire, wire.call("ask", {}))
    assert run(wire, wire.heard.get())["method"] == "question"


def test_an_error_or_an_exit_fails_the_call_with_its_cause(wire):
    with pytest.raises(RpcError, match="Internal error"):
        run(wire, wire.call("fail", {}))
    with pytest.raises(AttemptFailed, match="stopped before it had finished: out of memory"):
        run(wire, wire.call("die", {}))


def test_closing_leaves_no_task_even_one_that_a_cancelled_task_starts(wire):
    late = []

    async def stubborn():
        try:
            await asyncio.Event().wait()
        finally:
            late.append(asyncio.create_task(asyncio.Event().wait()))

    wire.in_background(1, stubborn())
    run(wire, wire.call("quick", {}))
    wire.close()
    assert late[0].cancelled() and not asyncio.all_tasks(wire.loop)
