"""The FastAPI application: its lazily loaded routes, its OpenAPI document and its responses to exceptions."""

import logging
import reprlib
from collections.abc import Sequence
from typing import Any

from fastapi import APIRouter, FastAPI, Request
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.responses import JSONResponse, Response
from starlette.types import Receive, Scope, Send

from ...base.errors import DeskboxError
from ...base.lazy import Lazy
from ...base.validation import reason
from ...base.version import __version__
from ..http.errors import INTERNAL_ERROR, error_response
from ..http.guard import PUBLIC_PATHS
from .context import box_of

_DESCRIPTION = (
    "Each route under `/v1/boxes/{box}/` is also at `/v1/`, for the default box or a box token's own. "
    'Errors are `{"detail": text, "code": stable name}`.'
)
_BOX_PARAMETER = {
    "name": "box",
    "in": "path",
    "required": True,
    "description": "The box's id or name.",
    "schema": {"type": "string"},
}


class RestApp(FastAPI):
    """The REST API. It adds `lazy_routers` when a request first matches no route, or when it is asked for OpenAPI."""

    def __init__(self, lazy_routers: Lazy[Sequence[APIRouter]]) -> None:
        super().__init__(
            title="Deskbox",
            version=__version__,
            description=_DESCRIPTION,
            openapi_url="/v1/openapi.json",
            docs_url=None,
            redoc_url=None,
            redirect_slashes=False,
            exception_handlers=dict.fromkeys(_HANDLED_EXCEPTIONS, _handle_exception),
        )
        self._lazy_routers = lazy_routers
        self.router.default = self._load_and_retry

    def include_box_router(self, router: APIRouter) -> None:
        """Serves a router's routes both for a named box and for the caller's default box."""
        self.include_router(router, prefix="/v1/boxes/{box}")
        self.include_router(router, prefix="/v1")

    def openapi(self) -> dict[str, Any]:
        """Returns the OpenAPI document, with the token and the `box` parameter, which FastAPI cannot see."""
        if self.openapi_schema:
            return self.openapi_schema
        self._include_lazy_routers(self._lazy_routers.get_blocking())
        schema = super().openapi()
        for path, methods in schema["paths"].items():
            for operation in methods.values():
                if "{box}" in path:
                    operation["parameters"] = [_BOX_PARAMETER, *operation.get("parameters", [])]
                if path not in PUBLIC_PATHS:
                    operation["security"] = [{"token": []}]
        schema["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
        return schema

    async def _load_and_retry(self, scope: Scope, receive: Receive, send: Send) -> None:
        self._include_lazy_routers(await self._lazy_routers.get())
        await self.router(scope, receive, send)

    def _include_lazy_routers(self, routers: Sequence[APIRouter]) -> None:
        if self.router.default == self._load_and_retry:
            self.router.default = self.router.not_found
            for router in routers:
                self.include_router(router)


_HANDLED_EXCEPTIONS = (DeskboxError, RequestValidationError, HTTPException, ClientDisconnect, Exception)
_CODE_OF_STATUS = {404: "not_found", 413: "too_large"}
_MAX_ECHO_CHARS = 200

log = logging.getLogger("deskbox")


async def _handle_exception(request: Request, error: Exception) -> Response:
    match error:
        case DeskboxError(code="invalid_request"):
            return _box_error_response(request) or error_response(error)
        case DeskboxError():
            return error_response(error)
        case RequestValidationError():
            return _box_error_response(request) or _validation_response(error)
        case HTTPException():
            docs = f"{request.scope['root_path']}/v1/docs"
            hint = f". The routes are listed at {docs}." if error.status_code in (404, 405) else ""
            body = {"detail": error.detail + hint, "code": _CODE_OF_STATUS.get(error.status_code, "invalid_request")}
            return JSONResponse(body, error.status_code, error.headers)
        case ClientDisconnect():
            return Response(status_code=400)
    log.error("%s %s failed.", request.method, request.scope["route_path"], exc_info=error)
    return error_response(DeskboxError("internal", INTERNAL_ERROR))


def _box_error_response(request: Request) -> Response | None:
    """Returns the error for a box that the caller cannot use. It comes first, since fixing the body would not help."""
    try:
        if "box" in request.path_params:
            box_of(request)
    except DeskboxError as error:
        return error_response(error)
    return None


def _validation_response(error: RequestValidationError) -> Response:
    def describe(problem: dict[str, Any]) -> dict[str, Any]:
        value, message = problem.get("input"), reason(problem["msg"])
        if isinstance(value, bytes):
            message = "The body must be JSON, sent with Content-Type: application/json"
        return {"type": problem["type"], "loc": _echo(problem["loc"]), "msg": _echo(message), "input": _echo(value)}

    problems = [describe(problem) for problem in error.errors()[:20]]
    return JSONResponse({"detail": problems, "code": "invalid_request"}, 422)


def _echo(value: object, depth: int = 2) -> object:
    """Returns a short, JSON-safe copy of a client's input, which may be huge or have no JSON form."""
    if isinstance(value, dict) and depth:
        return {_echo(key): _echo(item, depth - 1) for key, item in list(value.items())[:20]}
    if isinstance(value, list | tuple) and depth:
        return [_echo(item, depth - 1) for item in value[:20]]
    if value is None or (isinstance(value, int | float) and abs(value) < 1e30):
        return value
    text = (
        value
        if isinstance(value, str)
        else reprlib.repr(value[:_MAX_ECHO_CHARS] if isinstance(value, bytes) else value)
    )
    return text[:_MAX_ECHO_CHARS].encode(errors="replace").decode()
