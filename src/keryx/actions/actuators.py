"""Actuators: what carries out an action, with credentials that only the hub holds.

One kind calls a tool of an upstream MCP server, which agents reach only through the gate.
"""

import contextlib
import json
import os
import re
import tempfile
import threading
import time
from collections.abc import AsyncIterator, Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast
from urllib.parse import quote

from keryx.actions.records import Action, Outcome
from keryx.actions.services import ActionServices
from keryx.actions.settings import ActionConfig, HttpRequestConfig, PluginAction, UpstreamConfig
from keryx.core.errors import InvalidInput, KeryxError, Unavailable
from keryx.core.principals import Toolchain
from keryx.core.variables import expanded
from keryx.sandbox.launch import Launch
from keryx.sandbox.plugin_call import PluginCall, call_on_host
from keryx.sandbox.process import Tail

if TYPE_CHECKING:
    from mcp import Client

MAX_OUTPUT_BYTES = 64 << 10
_KILLED_BY_A_SIGNAL = {*range(-64, 0), *range(129, 193)}
_PLACEHOLDER = re.compile(r"\$\{\w+\}|\{(\w+)\}")
_LISTING_SECONDS = 120


@dataclass(frozen=True)
class Delivery:
    """What an actuator is handed."""

    action: Action
    config: ActionConfig
    base: str | None
    """The tree that the receipt's result was made from."""
    scratch: Path
    services: ActionServices

    @cached_property
    def facts(self) -> dict[str, str]:
        facts = {"action_id": self.action.id, "receipt": self.action.receipt, "tree": self.action.snapshot}
        return {name: value for name, value in {**facts, "base": self.base}.items() if value}

    def checkout(self) -> dict[str, str]:
        """Return the facts, with a new folder that holds the snapshot's files and nothing else."""
        if self.action.snapshot is None:
            return self.facts
        (folder := self.scratch / "snapshot").mkdir()
        index = self.scratch / "index"
        self.services.snapshots.git("read-tree", "--reset", "-u", self.action.snapshot, work=folder, index=index)
        return {**self.facts, "snapshot": str(folder)}


def perform(delivery: Delivery) -> Outcome:
    """Run the action's actuator. Each raises KeryxError only before it could have had an effect."""
    if isinstance(config := delivery.config, PluginAction):
        return failed_if_refused(lambda: _call_plugin(delivery, config))
    actuator = _run_command if config.command else _send_request if config.http else _call_tool
    return failed_if_refused(lambda: actuator(delivery))


def failed_if_refused(act: Callable[[], Outcome]) -> Outcome:
    try:
        return act()
    except KeryxError as error:
        return Outcome(status="failed", output=f"Nothing was done: {error}")


def _run_command(delivery: Delivery) -> Outcome:
    config = delivery.config
    assert config.command is not None
    env = config.environment() | {f"KERYX_{name.upper()}": value for name, value in delivery.checkout().items()}
    # Not in the snapshot: a program that looks in its working folder would run what the agent wrote.
    (folder := delivery.scratch / "empty").mkdir()
    path = Toolchain.of_this_process().path
    launch = Launch(config.command, folder, path, delivery.scratch, isolated=False, network=True, env=env)
    process, output = delivery.services.sandbox.start(launch, merge_output=True), Tail(MAX_OUTPUT_BYTES)
    parameters = json.dumps(delivery.action.action.parameters).encode() + b"\n"
    ended = process.communicate(
        parameters, {process.stdout.fileno(): output}, config.timeout_seconds, threading.Event()
    )
    if ended.limit:
        return Outcome(status="unknown", output=f"{output.text()}\nIt {ended.reason}, and was killed.".lstrip())
    if ended.code in _KILLED_BY_A_SIGNAL:
        return Outcome(status="unknown", output=f"{output.text()}\nA signal ended it.".lstrip(), code=ended.code)
    return Outcome(status="failed" if ended.code else "succeeded", output=output.text(), code=ended.code)


def _send_request(delivery: Delivery) -> Outcome:
    import httpx2

    config = delivery.config.http
    assert config is not None
    url, rest = _filled_url(config, delivery.action.action.parameters)
    headers = {f"Keryx-{name.replace('_', '-').title()}": value for name, value in delivery.facts.items()}
    headers |= {"Idempotency-Key": delivery.action.id} | {name: expanded(each) for name, each in config.headers.items()}
    with tempfile.TemporaryFile(dir=delivery.scratch) as archive:
        body: dict[str, Any] = {} if config.method == "GET" else {"json": rest}
        if config.body == "snapshot":
            if delivery.action.snapshot is None:
                raise InvalidInput("this action sends a snapshot, and the proposal names no receipt")
            delivery.services.snapshots.git("archive", "--format=tar", delivery.action.snapshot, stdout=archive)
            archive.seek(0)
            body, headers = {"content": archive}, {"Content-Type": "application/x-tar", **headers}
        text, deadline = "", time.monotonic() + delivery.config.timeout_seconds
        try:
            query = {} if "json" in body else {name: _as_text(value) for name, value in rest.items()}
            target, timeout = httpx2.URL(url).copy_merge_params(query), delivery.config.timeout_seconds
            with httpx2.stream(config.method, target, headers=headers, timeout=timeout, **body) as response:
                for piece in response.iter_text():
                    if len(text := text + piece) >= MAX_OUTPUT_BYTES:
                        break
                    if time.monotonic() > deadline:  # the library's limit is on each read
                        raise httpx2.ReadTimeout(f"the answer went on for more than {timeout:g} s")
        except (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.InvalidURL, httpx2.LocalProtocolError) as error:
            return Outcome(status="failed", output=f"Nothing was sent: {error}")
        except httpx2.HTTPError as error:
            return Outcome(status="unknown", output=f"The request was sent, and no whole answer came: {error!r}")
    if response.status_code in (502, 504):  # a proxy lost the service, which may have acted
        return Outcome(status="unknown", output=text, code=response.status_code)
    return Outcome(status="succeeded" if response.is_success else "failed", output=text, code=response.status_code)


def _filled_url(config: HttpRequestConfig, parameters: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    """Return the URL and the parameters that it does not use.

    It is filled in one pass, so a parameter never names a variable.
    """

    def fill(found: re.Match[str]) -> str:
        if found[1] is None:
            return expanded(found[0])
        if (text := _as_text(parameters[found[1]])) in ("", ".", ".."):
            raise InvalidInput(f"`{found[1]}` is {text!r}, which would lead the URL to another path")
        return quote(text, safe="")

    used = set(_PLACEHOLDER.findall(config.url))
    return _PLACEHOLDER.sub(fill, config.url), {name: value for name, value in parameters.items() if name not in used}


def _as_text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value)


def _call_tool(delivery: Delivery) -> Outcome:
    config, effect = delivery.config, delivery.action.action
    assert config.upstream is not None
    meta = {f"keryx/{name}": value for name, value in delivery.checkout().items()}
    upstream = delivery.services.config.upstreams[config.upstream]
    return call_upstream(upstream, config.tool or effect.operation, effect.parameters, meta, config.timeout_seconds)


def _call_plugin(delivery: Delivery, config: PluginAction) -> Outcome:
    call = PluginCall.to(config.plugin, config.offer, delivery.action.action.parameters, delivery.checkout())
    answer = call_on_host(delivery.services.sandbox, delivery.scratch, config.plugin, call)
    if answer.error is None:
        return Outcome(status="succeeded", output=_as_text(answer.result))
    if answer.may_have_acted:
        return Outcome(status="unknown", output=answer.error)
    return Outcome(status="failed", output=f"Nothing was done: {answer.error}")


@contextlib.asynccontextmanager
async def _connected(config: UpstreamConfig) -> AsyncIterator["Client"]:
    import httpx2
    from mcp import Client, StdioServerParameters, stdio_client
    from mcp.client.streamable_http import streamable_http_client

    async with contextlib.AsyncExitStack() as stack:
        transport: Any
        if config.command:
            program = StdioServerParameters(
                command=config.command[0], args=list(config.command[1:]), env=config.environment(), cwd="/"
            )
            # What it logs could hold its credentials.
            transport = stdio_client(program, errlog=stack.enter_context(Path(os.devnull).open("w")))  # noqa: SIM115
        else:
            headers = {name: expanded(value) for name, value in config.headers.items()}
            http = await stack.enter_async_context(httpx2.AsyncClient(headers=headers, timeout=None))
            transport = streamable_http_client(expanded(config.url or ""), http_client=http)
        # With no rounds of input, the SDK never sends a call a second time.
        client = Client(transport, validate_tool_results=False, input_required_max_rounds=0)
        yield await stack.enter_async_context(client)


def call_upstream(
    config: UpstreamConfig, tool: str, arguments: Mapping[str, Any], meta: Mapping[str, str], timeout: float
) -> Outcome:
    import anyio
    from mcp import ConnectionClosedError, MCPError, RequestTimeoutError, types

    outcome: Outcome | None = None
    sent = False

    async def call() -> None:
        nonlocal outcome, sent
        with anyio.fail_after(timeout):
            async with _connected(config) as client:
                sent = True
                try:
                    result = await client.call_tool(tool, dict(arguments), meta=cast(Any, dict(meta)))
                except MCPError as error:
                    refused = error.code in (types.INVALID_PARAMS, types.METHOD_NOT_FOUND)
                    if isinstance(error, ConnectionClosedError | RequestTimeoutError) or not refused:
                        raise
                    outcome = Outcome(status="failed", output=error.message)
                    return
                texts = [
                    each.text if isinstance(each, types.TextContent) else f"[{each.type}]" for each in result.content
                ]
                text = "\n".join(texts) or json.dumps(result.structured_content)
                outcome = Outcome(status="failed" if result.is_error else "succeeded", output=text)

    try:
        anyio.run(call)
    except Exception as error:
        if not sent:
            raise Unavailable(f"the upstream server did not start or answer: {_cause(error)}") from None
        return outcome or Outcome(status="unknown", output=f"The call was sent, and no result came: {_cause(error)}")
    assert outcome is not None
    return outcome


def upstream_actions(name: str, config: UpstreamConfig) -> dict[str, dict[str, Any]]:
    """Return the settings that would put each of the server's tools behind the gate."""
    import anyio

    async def list_tools() -> dict[str, dict[str, Any]]:
        actions, cursor = {}, None
        with anyio.fail_after(_LISTING_SECONDS):
            async with _connected(config) as client:
                while True:
                    page = await client.list_tools(cursor=cursor)
                    for tool in page.tools:
                        actions[re.sub(r"[^A-Za-z0-9_-]", "_", tool.name).lstrip("_-")] = {
                            "description": (tool.description or "")[:2_000],
                            "upstream": name,
                            "tool": tool.name,
                            "parameters": _without_nulls({"properties": {}, **tool.input_schema}),
                        }
                    if (cursor := page.next_cursor) is None:
                        return actions

    try:
        return anyio.run(list_tools)
    except Exception as error:
        raise Unavailable(f"the upstream `{name}` did not list its tools: {_cause(error)}") from None


def _without_nulls(node: Any) -> Any:
    """Remove the nulls from a schema, since TOML has none. They occur as a default, or in an enumeration."""
    if isinstance(node, dict):
        return {key: _without_nulls(value) for key, value in node.items() if value is not None}
    return [_without_nulls(item) for item in node if item is not None] if isinstance(node, list) else node


def _cause(error: BaseException) -> str:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return str(error) if isinstance(error, KeryxError | OSError) and str(error) else repr(error)
