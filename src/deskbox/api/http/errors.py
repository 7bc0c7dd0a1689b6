"""Errors as HTTP responses and as events in a stream."""

from starlette.responses import JSONResponse, Response

from ...base.errors import DeskboxError

INTERNAL_ERROR = "Deskbox had an internal error. The server's log has the details."


def error_response(error: DeskboxError) -> Response:
    return JSONResponse({"detail": error.message, "code": error.code}, error.status)


def error_event(error: DeskboxError) -> dict[str, object]:
    """Returns the message that reports an error on a stream or WebSocket, where it is too late for a status."""
    return {"type": "error", "code": error.code, "detail": error.message}
