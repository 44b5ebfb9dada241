"""The two routes on which a satellite's snapshots travel."""

from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.responses import JSONResponse, StreamingResponse
from starlette.requests import ClientDisconnect

from keryx.model.errors import InvalidInput
from keryx.model.principal import Caller
from keryx.operations import Service
from keryx.operations.fleet import SNAPSHOT_PATH
from keryx.operations.web import Edge, streamed


def add_snapshot_routes(app: FastAPI, service: Service, edge: Edge, secured: dict[str, Any]) -> None:
    @app.get(SNAPSHOT_PATH, operation_id="lease_snapshot", response_class=StreamingResponse, openapi_extra=secured)
    async def download(request: Request, fence: str) -> Response:
        """A satellite gets the increment from the snapshot `old` to `new`, of an attempt that it holds."""
        caller = Caller(principal=edge.authenticate(request))
        return streamed(await service.increment(caller, {**request.query_params, "fence": fence}))

    @app.put(SNAPSHOT_PATH, operation_id="lease_result", openapi_extra=secured)
    async def upload(request: Request, fence: str) -> Response:
        """A satellite sends the increment to its result `tree`, with the body's `sha256` and `size`."""
        caller = Caller(principal=edge.authenticate(request))
        try:
            await service.take_result(caller, {**request.query_params, "fence": fence}, request.stream())
        except (ClientDisconnect, TimeoutError):
            raise InvalidInput("the request's body did not arrive whole") from None
        return JSONResponse({})
