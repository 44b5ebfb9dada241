"""The REST API: a route for each declared operation, and those that carry files."""

from collections.abc import Awaitable, Callable
from typing import Any
from urllib.parse import unquote

from fastapi import FastAPI, Request, Response
from fastapi.responses import FileResponse, JSONResponse, PlainTextResponse, StreamingResponse
from pydantic import SecretStr
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from keryx import __version__
from keryx.api.events import add_event_streams
from keryx.app.operations import OPERATIONS, Service
from keryx.app.web import ErrorBody, HttpGuard, json_body, streamed
from keryx.core.documents import parse_document, validate
from keryx.core.errors import InvalidInput, KeryxError
from keryx.core.operations import MCP_HEADER, PASSPHRASE_HEADER, TOOLCHAIN_HEADER, Operation
from keryx.core.principals import Caller, Toolchain
from keryx.satellites.operations import SNAPSHOT_PATH

_SECURED: dict[str, Any] = {"security": [{"token": []}]}


def create_app(service: Service, guard: HttpGuard) -> FastAPI:
    app = FastAPI(title="Keryx", version=__version__, openapi_url=None, redirect_slashes=False)

    def caller_of(request: Request) -> Caller:
        caller = Caller(principal=guard.authenticate(request), over_mcp=MCP_HEADER in request.headers)
        if not caller.principal.local:
            return caller
        brought, passphrase = request.headers.get(TOOLCHAIN_HEADER), request.headers.get(PASSPHRASE_HEADER)
        return caller.changed(
            toolchain=validate(Toolchain, _parse(brought.encode())) if brought else None,
            passphrase=None if passphrase is None else SecretStr(unquote(passphrase)),
        )

    def endpoint(operation: Operation[Any]) -> Callable[[Request], Awaitable[Response]]:
        async def handle(request: Request) -> Response:
            caller = caller_of(request)
            given = dict(request.query_params) if operation.method == "GET" else await json_body(request)
            answer = await service.call(operation, caller, {**given, **request.path_params})
            is_held = operation.holds and isinstance(answer, dict) and answer["status"] == "waiting"
            return JSONResponse(answer, 202 if is_held else 200)

        return handle

    for operation in OPERATIONS:
        assert operation.path is not None
        held: dict[int | str, Any] = (
            {202: {"model": operation.output, "description": "It waits for a person"}} if operation.holds else {}
        )
        app.add_api_route(
            operation.path,
            endpoint(operation),
            methods=[operation.method],
            name=operation.name,
            operation_id=operation.name,
            description=operation.description,
            response_model=operation.output,
            responses={**held, "default": {"model": ErrorBody, "description": "An error"}},
            openapi_extra=_inputs(operation),
        )

    @app.get(
        "/v1/tasks/{task_id}/artifacts/{name}",
        operation_id="task_artifact",
        response_class=FileResponse,
        openapi_extra=_SECURED,
    )
    async def artifact(request: Request, task_id: str, name: str) -> Response:
        """Download a named artifact, byte for byte."""
        await service.take_in_edits()
        file = service.artifact(caller_of(request), task_id, name)
        return FileResponse(
            file, filename=name, media_type="application/octet-stream", headers={"X-Content-Type-Options": "nosniff"}
        )

    @app.get(
        "/v1/tasks/{task_id}/patch", operation_id="task_patch", response_class=StreamingResponse, openapi_extra=_SECURED
    )
    async def patch(request: Request, task_id: str) -> Response:
        """Download the exact patch of the latest result, or of `attempt`. It takes the permission to apply."""
        return streamed(await service.patch(caller_of(request), {**request.query_params, "task_id": task_id}))

    @app.get("/healthz", operation_id="health")
    async def health() -> dict[str, str]:
        """Report that the hub is up. It needs no credential."""
        return {"status": "ok"}

    @app.get("/metrics", operation_id="metrics", response_class=PlainTextResponse, openapi_extra=_SECURED)
    async def metrics(request: Request) -> Response:
        """Prometheus metrics for the token's project."""
        caller = caller_of(request)
        from keryx.api.metrics import metrics_for  # only a hub that is scraped loads its library

        return Response(await metrics_for(service, caller), media_type="text/plain; version=0.0.4")

    @app.get("/openapi.json", include_in_schema=False)
    @app.get("/v1/openapi.json", include_in_schema=False)
    async def description(request: Request) -> Response:
        caller_of(request)
        document = app.openapi()
        document["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
        return JSONResponse(document)

    _add_snapshot_routes(app, service, guard)
    add_event_streams(app, service, guard, _SECURED)
    for kind in (KeryxError, HTTPException, Exception):
        app.add_exception_handler(kind, guard.refuse)
    return app


def _parse(body: bytes) -> dict[str, Any]:
    return parse_document(body or b"{}", "the request", ".json")


def _inputs(operation: Operation[Any]) -> dict[str, Any]:
    schema = operation.input_schema
    in_path = [name for name in schema["properties"] if f"{{{name}}}" in (operation.path or "")]
    rest = {name: field for name, field in schema["properties"].items() if name not in in_path}
    parameters = [{"name": name, "in": "path", "required": True, "schema": {"type": "string"}} for name in in_path]
    if operation.method == "GET":
        parameters += [{"name": name, "in": "query", "schema": field} for name, field in rest.items()]
        return {**_SECURED, "parameters": parameters}
    body = schema | {"properties": rest, "required": [name for name in schema.get("required", []) if name in rest]}
    return {**_SECURED, "parameters": parameters, "requestBody": {"content": {"application/json": {"schema": body}}}}


def _add_snapshot_routes(app: FastAPI, service: Service, guard: HttpGuard) -> None:
    @app.get(SNAPSHOT_PATH, operation_id="lease_snapshot", response_class=StreamingResponse, openapi_extra=_SECURED)
    async def download(request: Request, fence: str) -> Response:
        """Download the increment from the snapshot `old` to `new`, for an attempt that the satellite holds."""
        caller = Caller(principal=guard.authenticate(request))
        return streamed(await service.increment(caller, {**request.query_params, "fence": fence}))

    @app.put(SNAPSHOT_PATH, operation_id="lease_result", openapi_extra=_SECURED)
    async def upload(request: Request, fence: str) -> Response:
        """Upload the increment to a satellite's result `tree`, with the body's `sha256` and `size`."""
        caller = Caller(principal=guard.authenticate(request))
        try:
            await service.take_result(caller, {**request.query_params, "fence": fence}, request.stream())
        except (ClientDisconnect, TimeoutError):
            raise InvalidInput("the request's body did not arrive whole") from None
        return JSONResponse({})
