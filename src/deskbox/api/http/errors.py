"""Errors as HTTP responses and as events in a stream."""

from starlette.responses import JSONResponse, Response

from ...base.errors import DeskboxError

INTERNAL_ERROR = "Deskbox had an internal error. The server's log has the details."


def error_response(error: DeskboxError) -> Response:
    return JSONResponse({"detail": error.message, "code": error.code}, error.status)


def json_rpc_error_response(error: DeskboxError) -> Response:
    """Returns an error that is JSON-RPC's too, since MCP clients show their model no other error's text."""
    rpc_error = {"code": -32600, "message": error.message, "data": {"code": error.code}}
    body = {"detail": error.message, "code": error.code, "jsonrpc": "2.0", "id": None, "error": rpc_error}
    return JSONResponse(body, error.status)


def error_event(error: DeskboxError) -> dict[str, object]:
    """Returns the message that reports an error on a stream or WebSocket, where it is too late for a status."""
    return {"type": "error", "code": error.code, "detail": error.message}
