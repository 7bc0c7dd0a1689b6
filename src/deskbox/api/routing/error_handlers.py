"""The responses to exceptions that a route raises."""

import logging
from typing import Any

from fastapi import Request
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.responses import JSONResponse, Response

from ...base.errors import DeskboxError
from ...base.validation import reason
from ..http.errors import INTERNAL_ERROR, error_response
from .context import box_of

HANDLED_EXCEPTIONS = (DeskboxError, RequestValidationError, HTTPException, ClientDisconnect, Exception)
_CODE_OF_STATUS = {404: "not_found", 413: "too_large"}
_MAX_ECHO_CHARS = 200

log = logging.getLogger("deskbox")


async def handle_exception(request: Request, error: Exception) -> Response:
    match error:
        case DeskboxError(code="invalid_request"):
            return _box_error_response(request) or error_response(error)
        case DeskboxError():
            return error_response(error)
        case RequestValidationError():
            return _box_error_response(request) or _validation_response(error)
        case HTTPException():
            return _http_error_response(request, error)
        case ClientDisconnect():
            return Response(status_code=400)
    log.error("%s %s failed.", request.method, request.scope["route_path"], exc_info=error)
    return error_response(DeskboxError("internal", INTERNAL_ERROR))


def _box_error_response(request: Request) -> Response | None:
    """Returns the error for a box that the caller cannot use.

    It takes precedence over an invalid body, since fixing the body would not help.
    """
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

    return JSONResponse(
        {"detail": [describe(problem) for problem in error.errors()[:20]], "code": "invalid_request"}, 422
    )


def _echo(value: object, depth: int = 2) -> object:
    """Returns a short, JSON-safe copy of a client's input, which may be huge or have no JSON form."""
    if isinstance(value, dict) and depth:
        return {_echo(key): _echo(item, depth - 1) for key, item in list(value.items())[:20]}
    if isinstance(value, list | tuple) and depth:
        return [_echo(item, depth - 1) for item in value[:20]]
    if value is None or (isinstance(value, int | float) and abs(value) < 1e30):
        return value
    return str(value)[:_MAX_ECHO_CHARS].encode(errors="replace").decode()


def _http_error_response(request: Request, error: HTTPException) -> Response:
    hint = (
        f". The routes are listed at {request.scope['root_path']}/v1/docs." if error.status_code in (404, 405) else ""
    )
    body = {"detail": error.detail + hint, "code": _CODE_OF_STATUS.get(error.status_code, "invalid_request")}
    return JSONResponse(body, error.status_code, error.headers)
