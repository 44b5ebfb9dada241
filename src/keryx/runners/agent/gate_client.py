"""Asking the hub to approve one tool call of an agent."""

import asyncio
import contextlib
import ssl
import time
import uuid
from functools import cache

import httpx2

from keryx.runners.protocol import GateAccess
from keryx.runners.settings import AGENT_SYSTEM
from keryx.transcripts.parsing import Object, as_object, as_text, embedded

_WAIT_SECONDS = 20
_OUTAGE_SECONDS = 300
_RETRY_SECONDS = 0.5
_WITHDRAW_SECONDS = 2


class GateRefused(Exception):
    """The call must not be made. The message says why."""


class GateUnreachable(GateRefused):
    """The hub gave no answer."""


async def clear(access: GateAccess, agent: str, operation: str, parameters: dict[str, str], context: str) -> None:
    """Return only if this call, and no other, may run. If it is cancelled, the proposal is withdrawn."""
    proposal: Object = {
        "proposal_id": uuid.uuid4().hex,
        "actor": {"agent_id": agent},
        "action": {"target_system": AGENT_SYSTEM, "operation": operation, "parameters": dict(parameters)},
        "context": context,
    }
    headers = {"Authorization": f"Bearer {access.token}"}
    async with httpx2.AsyncClient(
        base_url=access.url, headers=headers, timeout=_WAIT_SECONDS + 30, trust_env=False, verify=_certificates()
    ) as hub:
        action = await _send_with_retries(hub, "POST", "/v1/actions", proposal)  # its id makes a repeat harmless
        path = f"/v1/actions/{as_text(action.get('id'))}"
        try:
            while action.get("status") == "waiting":
                action = await _send_with_retries(hub, "GET", f"{path}?wait_seconds={_WAIT_SECONDS}")
            if action.get("status") == "approved":
                # Never sent again: if the answer is lost, the approval is lost with it.
                action = await _send(hub, "POST", f"{path}/claim", {"will_report": False})
                if action.get("status") == "released":
                    return
        except BaseException:
            with contextlib.suppress(GateRefused, TimeoutError):
                await asyncio.wait_for(_send(hub, "POST", f"{path}/cancel", {}), _WITHDRAW_SECONDS)
            raise
    reasons = action.get("reasons")
    raise GateRefused(" ".join(map(str, reasons)) if isinstance(reasons, list) else "The hub did not approve it.")


@cache
def _certificates() -> ssl.SSLContext:
    return ssl.create_default_context()


async def _send_with_retries(hub: httpx2.AsyncClient, method: str, path: str, body: Object | None = None) -> Object:
    give_up_at = time.monotonic() + _OUTAGE_SECONDS
    while True:
        try:
            return await _send(hub, method, path, body)
        except GateUnreachable:
            if time.monotonic() > give_up_at:
                raise
            await asyncio.sleep(_RETRY_SECONDS)


async def _send(hub: httpx2.AsyncClient, method: str, path: str, body: Object | None) -> Object:
    try:
        response = await hub.request(method, path, json=body)
    except httpx2.HTTPError as error:
        raise GateUnreachable(f"The Keryx hub does not answer ({str(error) or type(error).__name__}).") from None
    answer = as_object(embedded(response.text)[0])
    if response.status_code in (200, 202):
        return answer
    why = as_text(as_object(answer.get("error")).get("message")) or f"HTTP {response.status_code}"
    raise (GateUnreachable if response.status_code in (429, 502, 503, 504) else GateRefused)(
        f"The Keryx hub refused: {why}"
    )
