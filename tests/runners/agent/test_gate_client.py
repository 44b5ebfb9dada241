import asyncio

import httpx2
import pytest

from keryx.runners.agent.gate_client import GateUnreachable, _send


def test_a_time_out_with_no_message_is_named():
    def time_out(request):
        raise httpx2.ReadTimeout("")

    hub = httpx2.AsyncClient(base_url="http://hub.test", transport=httpx2.MockTransport(time_out))
    with pytest.raises(GateUnreachable, match=r"does not answer \(ReadTimeout\)"):
        asyncio.run(_send(hub, "GET", "/v1/actions/a", None))
