"""The hub's ASGI application: a route for each declared operation, the journal's streams, the console, MCP and OAuth.

Each reader of a stream pulls its next page only when it has taken the last, so a slow one holds no more than a page and
stalls nobody. Its token is checked for every page.
"""

import asyncio
import contextlib
import gc
import importlib
import json
from collections.abc import AsyncIterator, Awaitable, Callable
from functools import cache, partial
from typing import Annotated, Any
from urllib.parse import parse_qsl, unquote

from fastapi import Depends, FastAPI, Request, Response, WebSocket, WebSocketDisconnect
from fastapi.responses import FileResponse, JSONResponse, PlainTextResponse, StreamingResponse
from pydantic import SecretStr
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, HTTPConnection
from starlette.types import ASGIApp, Receive, Scope, Send

from keryx import __version__
from keryx.api.hitly import hitly_routes
from keryx.app.hub import Hub
from keryx.app.operations import OPERATIONS
from keryx.app.web import MCP_PATHS, ErrorBody, HttpGuard, json_body, streamed
from keryx.compat.hermes_satellite.tools import TOOLSET
from keryx.compat.hermes_satellite.variables import Bridge
from keryx.core.documents import parse_document, validate
from keryx.core.errors import InvalidInput, KeryxError
from keryx.core.operations import GIT_HEADER, MCP_HEADER, PASSPHRASE_HEADER, TOOLCHAIN_HEADER, Operation
from keryx.core.principals import Caller, Toolchain
from keryx.satellites.operations import FLEET_POLL, SNAPSHOT_PATH
from keryx.tasks.views.operations import EVENTS_READ

_OAUTH_PATHS = ("/.well-known/", "/authorize", "/token", "/register", "/revoke")
_WITHOUT_PAGES = ("/v1/", "/healthz", "/metrics", *MCP_PATHS)
_SECURED: dict[str, Any] = {"security": [{"token": []}]}
_QUIET_SECONDS = 15
_POLICY_VIOLATION = 1008


class HubApplication:
    """Routes requests. The console, MCP and OAuth load at their first request: MCP's library alone takes 18 MB."""

    def __init__(self, hub: Hub, guard: HttpGuard, bridge: Bridge | None) -> None:
        self._hub, self._guard, self._bridge = hub, guard, bridge
        self._app = app = create_app(hub, guard)
        if bridge:
            app.router.routes.insert(0, bridge.health_route)
        app.include_router(hitly_routes(hub, guard))
        self._has_console = False
        self._mcp: asyncio.Future[ASGIApp] = asyncio.get_running_loop().create_future()
        self._mcp_task: asyncio.Task[None] | None = None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if not self._has_console and not scope["path"].startswith(_WITHOUT_PAGES):
            from keryx.console.routes import console_routes

            self._app.include_router(console_routes(self._hub, self._guard))
            self._has_console = True
        is_mcp = scope["type"] == "http" and scope["path"] in MCP_PATHS
        if (is_mcp or scope["path"].startswith(_OAUTH_PATHS)) and not self._mcp.done():
            self._mcp_task = self._mcp_task or asyncio.create_task(self._run_mcp())
            either: list[asyncio.Future[Any]] = [self._mcp, self._mcp_task]
            await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        # MCP gets the most requests, and needs nothing of FastAPI's.
        await (self._mcp.result() if is_mcp else self._app)(scope, receive, send)

    async def _run_mcp(self) -> None:
        await asyncio.to_thread(importlib.import_module, "keryx.mcp.http")
        from keryx.api.oauth import oauth_routes
        from keryx.mcp.http import McpEndpoint

        self._app.include_router(oauth_routes(self._hub.connectors))
        async with (endpoint := McpEndpoint(self._hub, self._guard, TOOLSET if self._bridge else None)).running():
            gc.freeze()
            self._mcp.set_result(endpoint)
            await asyncio.Event().wait()


def create_app(hub: Hub, guard: HttpGuard, *, described: bool = False) -> FastAPI:
    """Build the routes. Only the OpenAPI document needs them `described`, with schemas that take 13 MB."""
    app = FastAPI(title="Keryx", version=__version__, openapi_url=None, redirect_slashes=False)

    def caller_of(request: Request) -> Caller:
        caller = Caller(principal=guard.authenticate(request), over_mcp=MCP_HEADER in request.headers)
        if not caller.principal.local:
            return caller
        brought, passphrase = request.headers.get(TOOLCHAIN_HEADER), request.headers.get(PASSPHRASE_HEADER)
        variables = request.headers.get(GIT_HEADER) if caller.principal.may("apply") else None
        return caller.changed(
            git_variables=dict(parse_qsl(variables)) if variables else None,
            toolchain=validate(Toolchain, parse_document(brought.encode(), "the request", ".json"))
            if brought
            else None,
            passphrase=None if passphrase is None else SecretStr(unquote(passphrase)),
        )

    def endpoint(operation: Operation[Any]) -> Callable[[Request], Awaitable[Response]]:
        async def handle(request: Request) -> Response:
            caller = caller_of(request)
            given = dict(request.query_params) if operation.method == "GET" else await json_body(request)
            answer = await hub.call(operation, caller, {**given, **request.path_params})
            is_held = operation.holds and isinstance(answer, dict) and answer["status"] == "waiting"
            return JSONResponse(answer, 202 if is_held else 200)

        async def handle_poll(request: Request) -> Response:
            with guard.sender_of_poll(request) as who:
                return JSONResponse(await hub.call(operation, Caller(principal=who), await json_body(request)))

        return handle_poll if operation is FLEET_POLL else handle

    for operation in OPERATIONS:
        assert operation.path is not None
        app.add_api_route(
            operation.path,
            endpoint(operation),
            methods=[operation.method],
            name=operation.name,
            operation_id=operation.name,
            **(_description_of(operation) if described else {}),
        )

    @app.get(
        "/v1/tasks/{task_id}/artifacts/{name}",
        operation_id="task_artifact",
        response_class=FileResponse,
        openapi_extra=_secured("task_id", "name"),
    )
    async def artifact(request: Request) -> Response:
        """Download a named artifact, byte for byte."""
        await hub.take_in_edits()
        task_id, name = request.path_params["task_id"], request.path_params["name"]
        file = hub.artifact(caller_of(request), task_id, name)
        return FileResponse(
            file, filename=name, media_type="application/octet-stream", headers={"X-Content-Type-Options": "nosniff"}
        )

    @app.get(
        "/v1/tasks/{task_id}/patch",
        operation_id="task_patch",
        response_class=StreamingResponse,
        openapi_extra=_secured("task_id"),
    )
    async def patch(request: Request) -> Response:
        """Download the exact patch of the latest result, or of `attempt`. It takes the permission to apply."""
        return streamed(await hub.patch(caller_of(request), {**request.query_params, **request.path_params}))

    @app.get("/healthz", operation_id="health", response_model=dict[str, str] if described else None)
    async def health() -> Response:
        """Report that the hub is up. It needs no credential."""
        return JSONResponse({"status": "ok"})

    @app.get("/metrics", operation_id="metrics", response_class=PlainTextResponse, openapi_extra=_SECURED)
    async def metrics(request: Request) -> Response:
        """Prometheus metrics for the token's project."""
        caller = caller_of(request)
        from keryx.api.metrics import metrics_for  # only a hub that is scraped loads its library

        return Response(await metrics_for(hub, caller), media_type="text/plain; version=0.0.4")

    @app.get("/openapi.json", include_in_schema=False)
    @app.get("/v1/openapi.json", include_in_schema=False)
    async def description(request: Request) -> Response:
        caller_of(request)
        return JSONResponse(await asyncio.to_thread(_openapi_document, hub, guard))

    _add_snapshot_routes(app, hub, guard)
    _add_event_streams(app, hub, guard)
    app.add_exception_handler(KeryxError, guard.refuse)
    for kind in (HTTPException, Exception):
        app.add_exception_handler(kind, partial(_refuse, hub, guard))
    return app


async def _refuse(hub: Hub, guard: HttpGuard, request: Request, error: Exception) -> Response:
    from keryx.console.routes import refuse_with_a_page

    return await refuse_with_a_page(hub, guard, request, error)


def _secured(*in_path: str) -> dict[str, Any]:
    """Describe a route whose handler reads its own parameters. For declared ones FastAPI loads Pydantic 1 too."""
    parameters = [{"name": name, "in": "path", "required": True, "schema": {"type": "string"}} for name in in_path]
    body = {"application/json": {"schema": {"$ref": f"#/components/schemas/{ErrorBody.__name__}"}}}
    return {
        **_SECURED,
        "parameters": parameters,
        "responses": {"default": {"description": "An error", "content": body}},
    }


@cache
def _openapi_document(hub: Hub, guard: HttpGuard) -> dict[str, Any]:
    document = create_app(hub, guard, described=True).openapi()
    document["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
    return document


def _description_of(operation: Operation[Any]) -> dict[str, Any]:
    held = {202: {"model": operation.output, "description": "It waits for a person"}} if operation.holds else {}
    return {
        "description": operation.description,
        "response_model": operation.output,
        "responses": {**held, "default": {"model": ErrorBody, "description": "An error"}},
        "openapi_extra": _inputs(operation),
    }


def _inputs(operation: Operation[Any]) -> dict[str, Any]:
    schema = operation.input_schema
    in_path = [name for name in schema["properties"] if f"{{{name}}}" in (operation.path or "")]
    rest = {name: field for name, field in schema["properties"].items() if name not in in_path}
    parameters = _secured(*in_path)["parameters"]
    if operation.method == "GET":
        parameters += [{"name": name, "in": "query", "schema": field} for name, field in rest.items()]
        return {**_SECURED, "parameters": parameters}
    body = schema | {"properties": rest, "required": [name for name in schema.get("required", []) if name in rest]}
    return {**_SECURED, "parameters": parameters, "requestBody": {"content": {"application/json": {"schema": body}}}}


def _add_snapshot_routes(app: FastAPI, hub: Hub, guard: HttpGuard) -> None:
    @app.get(
        SNAPSHOT_PATH, operation_id="lease_snapshot", response_class=StreamingResponse, openapi_extra=_secured("fence")
    )
    async def download(request: Request) -> Response:
        """Download the increment from the snapshot `old` to `new`, for an attempt that the satellite holds."""
        caller = Caller(principal=guard.authenticate(request))
        return streamed(await hub.increment(caller, {**request.query_params, **request.path_params}))

    @app.put(SNAPSHOT_PATH, operation_id="lease_result", openapi_extra=_secured("fence"))
    async def upload(request: Request) -> Response:
        """Upload the increment to a satellite's result `tree`, with the body's `sha256` and `size`."""
        caller = Caller(principal=guard.authenticate(request))
        try:
            await hub.take_result(caller, {**request.query_params, **request.path_params}, request.stream())
        except (ClientDisconnect, TimeoutError):
            raise InvalidInput("the request's body did not arrive whole") from None
        return JSONResponse({})


def _add_event_streams(app: FastAPI, hub: Hub, guard: HttpGuard) -> None:
    async def page(connection: HTTPConnection, after: object, wait: float) -> Any:
        asked = {**connection.query_params, "wait_seconds": wait} | ({} if after is None else {"after": after})
        found = await hub.call(EVENTS_READ, Caller(principal=guard.authenticate(connection)), asked)
        guard.authenticate(connection)  # it may have been revoked during the wait
        return found

    async def pages(connection: HTTPConnection, latest: Any) -> AsyncIterator[Any]:
        while True:
            yield latest
            await asyncio.sleep(0)  # a long backlog must not keep the loop to itself
            latest = await page(connection, latest["cursor"], _QUIET_SECONDS)

    async def as_sse(request: Request, first: Any) -> AsyncIterator[str]:
        try:
            async for each in pages(request, first):
                events = [f"id: {event['seq']}\ndata: {json.dumps(event)}\n\n" for event in each["events"]]
                # With an id, a reader that began from now and is cut off before its first event misses none.
                yield "".join(events) or f": ping\nid: {each['cursor']}\n\n"
        except KeryxError as error:
            yield f"event: error\ndata: {json.dumps({'code': error.code, 'message': str(error)})}\n\n"

    async def counted_stream(connection: HTTPConnection) -> AsyncIterator[None]:
        with guard.stream_of(guard.authenticate(connection)):
            yield

    @app.get(
        "/v1/events/stream", operation_id="events_stream", response_class=StreamingResponse, openapi_extra=_SECURED
    )
    async def server_sent(request: Request, _: Annotated[None, Depends(counted_stream)]) -> Response:
        """The events of `GET /v1/events`, with its filters, as server-sent events. It honours Last-Event-ID."""
        first = await page(request, request.headers.get("Last-Event-ID") or None, 0)
        headers = {"Cache-Control": "no-cache, no-transform", "X-Accel-Buffering": "no"}
        return StreamingResponse(as_sse(request, first), headers=headers, media_type="text/event-stream")

    @app.websocket("/events/ws")
    async def websocket(socket: WebSocket, _: Annotated[None, Depends(counted_stream)]) -> None:
        await guard.check_address(socket)
        first = await page(socket, None, 0)
        start = first["events"][0]["seq"] - 1 if first["events"] else first["cursor"]
        await socket.accept(headers=[(b"Keryx-Cursor", str(start).encode())])

        async def send_all() -> None:
            with contextlib.suppress(WebSocketDisconnect):
                try:
                    async for each in pages(socket, first):
                        for event in each["events"]:
                            await socket.send_json(event)
                except KeryxError as error:
                    await socket.close(_POLICY_VIOLATION, error.code)

        sending = asyncio.create_task(send_all())
        try:
            while (await socket.receive())["type"] != "websocket.disconnect":
                pass
        finally:
            sending.cancel()
