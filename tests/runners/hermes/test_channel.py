import asyncio
import json
import socket
from types import SimpleNamespace

import pytest

from keryx.runners.failures import AttemptFailed
from keryx.runners.hermes.channel import Channel


def hear(*messages, max_bytes=1 << 20):
    """The channel and the costs that it passed on, once the plugin has sent `messages` and hung up."""
    ours, theirs = socket.socketpair()
    channel, costs = Channel(ours, max_bytes), []
    channel.begin_turn(SimpleNamespace(spent=costs.append, tool_called=id, denied=id))
    with theirs:
        theirs.sendall(b"".join(json.dumps(message).encode() + b"\n" for message in messages))

    async def listen():
        await channel.open()
        await asyncio.gather(*asyncio.all_tasks() - {asyncio.current_task()})

    asyncio.run(listen())
    channel.raise_fault()
    return channel, costs


@pytest.mark.parametrize(
    ("status", "basis", "usd"), [("included", "subscription", None), (None, "unknown", None), ("actual", "actual", 0)]
)
def test_hermess_zero_is_a_price_only_when_it_says_so(status, basis, usd):
    _, (cost,) = hear({"type": "spend", "tokens": 5, "usd": 0.0, "status": status})
    assert (cost.basis, cost.usd, cost.tokens) == (basis, usd, 5)


def test_an_error_that_was_retried_or_a_subagents_is_not_the_turns():
    error = {"type": "model_error", "text": "HTTP 500"}
    assert hear(error)[0].model_error == "HTTP 500"
    assert hear(error, {"type": "model_answered"}, error | {"subagent": True})[0].model_error is None


@pytest.mark.parametrize(
    ("message", "cause"),
    [({"type": "spend", "usd": -1}, "cannot be read"), ({"type": "report", "text": "x" * 200}, "grew past")],
)
def test_nonsense_or_too_much_fails_the_attempt(message, cause):
    with pytest.raises(AttemptFailed, match=cause):
        hear(message, max_bytes=100)


@pytest.mark.parametrize(
    "message",
    [
        {"type": "fault", "text": "Its gate failed: KeyError()."},
        {
            "type": "tool",
            "name": "terminal",
            "arguments": {"command": "ls"},
            "text": '{"exit_code": 0}',
            "unjudged": True,
        },
    ],
)
def test_a_gate_that_breaks_or_is_passed_by_fails_the_attempt(message):
    with pytest.raises(AttemptFailed, match="the gate does not work"):
        hear(message)
