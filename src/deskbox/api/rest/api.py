"""Putting the routes together, with their errors and their OpenAPI description."""

import logging
from collections.abc import Callable
from typing import Any

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.responses import JSONResponse, Response
from starlette.types import Receive, Scope, Send

from ...accounts.accounts import Accounts
from ...base.errors import DeskboxError
from ...base.lazy import load
from ...base.version import __version__
from ...compat.smyth.container import Container
from ...manager.manager import Boxes
from ..dashboard import routes as web
from ..http.guard import PUBLIC_PATHS, error_response
from . import (
    attach,
    browser,
    browser_view,
    cdp,
    code,
    control,
    desktop,
    files,
    images,
    network,
    operations,
    ports,
    recordings,
    secrets,
    server,
    shell,
    snapshots,
    templates,
    terminals,
    timeline,
    tokens,
    transfers,
)
from . import boxes as box_routes
from .context import box_of

# FastAPI tries them in turn, so those with the most calls come first.
_PER_BOX = (
    browser.router,
    shell.router,
    files.router,
    code.router,
    transfers.router,
    terminals.router,
    attach.per_box,
    browser_view.router,
    cdp.router,
    desktop.router,
    ports.router,
    control.router,
    *(snapshots.per_box, network.per_box, timeline.per_box),
    box_routes.per_box,
    server.per_box,
)
_CODE_OF_STATUS = {404: "not_found", 413: "too_large"}
_ANSWERED = (DeskboxError, RequestValidationError, HTTPException, ClientDisconnect, Exception)
_LONGEST_ECHO = 200
_DESCRIPTION = (
    "Each route under `/v1/boxes/{box}/` is also at `/v1/`, for the default box or a box token's own. "
    'Errors are `{"detail": text, "code": stable name}`.'
)

log = logging.getLogger("deskbox")


class _Api(FastAPI):
    _is_whole = False

    async def look_further(self, scope: Scope, receive: Receive, send: Send) -> None:
        """For a path that no route has so far."""
        await load(".lazy_routes", __package__)
        self._add_the_rest()
        await self.router(scope, receive, send)

    def _add_the_rest(self) -> None:
        from . import lazy_routes

        if not self._is_whole:
            self._is_whole, self.router.default = True, self.router.not_found
            for router in lazy_routes.ROUTERS:
                self.include_router(router)

    def openapi(self) -> dict[str, Any]:
        """Adds what the guard and `box_of` take care of, which FastAPI cannot see."""
        if self.openapi_schema:
            return self.openapi_schema
        self._add_the_rest()
        schema = super().openapi()
        box = {
            "name": "box",
            "in": "path",
            "required": True,
            "description": "Its id or name.",
            "schema": {"type": "string"},
        }
        for path, methods in schema["paths"].items():
            for operation in methods.values():
                if "{box}" in path:
                    operation["parameters"] = [box, *operation.get("parameters", [])]
                if path not in PUBLIC_PATHS:
                    operation["security"] = [{"token": []}]
        schema["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
        return schema


def build_api(boxes: Boxes, container: Container, accounts: Accounts, shut_down: Callable[[], None]) -> FastAPI:
    api = _Api(
        title="Deskbox",
        version=__version__,
        description=_DESCRIPTION,
        openapi_url="/v1/openapi.json",
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,
        exception_handlers=dict.fromkeys(_ANSWERED, response_to),
    )
    api.state.boxes, api.state.container, api.state.shut_down = boxes, container, shut_down
    api.state.accounts, api.router.default = accounts, api.look_further
    api.include_router(box_routes.router)
    for router in _PER_BOX:
        api.include_router(router, prefix="/v1/boxes/{box}")
        api.include_router(router, prefix="/v1")
    for router in (
        box_routes.leases,
        images.router,
        templates.router,
        attach.router,
        desktop.top,
        recordings.router,
        tokens.router,
        ports.top,
        *(snapshots.router, secrets.router, timeline.router),
        web.router,
        operations.router,
        server.router,
    ):
        api.include_router(router)
    api.include_router(cdp.router)
    return api


async def response_to(request: Request, error: Exception) -> Response:
    match error:
        case DeskboxError(code="invalid_request"):
            return _refusal_of_box(request) or error_response(error)
        case DeskboxError():
            return error_response(error)
        case RequestValidationError():
            return _refusal_of_box(request) or _invalid(error)
        case HTTPException():
            return _unroutable(request, error)
        case ClientDisconnect():
            return Response(status_code=400)
    log.error("%s %s failed.", request.method, request.scope["route_path"], exc_info=error)
    return error_response(DeskboxError("internal", "Deskbox hit a fault of its own. The server's log has the details."))


def _refusal_of_box(request: Request) -> Response | None:
    """It comes before any complaint about the body, as mending that would not help."""
    try:
        if "box" in request.path_params:
            box_of(request)
    except DeskboxError as error:
        return error_response(error)
    return None


def _invalid(error: RequestValidationError) -> Response:
    def shown(problem: dict[str, Any]) -> dict[str, Any]:
        given, message = problem.get("input"), problem["msg"].removeprefix("Value error, ")
        if isinstance(given, bytes):
            message = "The body must be JSON, sent with Content-Type: application/json"
        return {"type": problem["type"], "loc": _echo(problem["loc"]), "msg": _echo(message), "input": _echo(given)}

    return JSONResponse({"detail": [shown(problem) for problem in error.errors()[:20]], "code": "invalid_request"}, 422)


def _echo(value: object, depth: int = 2) -> object:
    """What was sent may be huge, or have no JSON form."""
    if isinstance(value, dict) and depth:
        return {_echo(key): _echo(item, depth - 1) for key, item in list(value.items())[:20]}
    if isinstance(value, list | tuple) and depth:
        return [_echo(item, depth - 1) for item in value[:20]]
    if value is None or (isinstance(value, int | float) and abs(value) < 1e30):
        return value
    return str(value)[:_LONGEST_ECHO].encode(errors="replace").decode()


def _unroutable(request: Request, error: HTTPException) -> Response:
    hint = (
        f". The routes are listed at {request.scope['root_path']}/v1/docs." if error.status_code in (404, 405) else ""
    )
    body = {"detail": error.detail + hint, "code": _CODE_OF_STATUS.get(error.status_code, "invalid_request")}
    return JSONResponse(body, error.status_code, error.headers)
