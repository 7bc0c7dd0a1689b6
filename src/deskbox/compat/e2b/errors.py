"""Deskbox's errors, with the statuses and words by which E2B's SDK picks its exceptions."""

import contextlib
import logging
from collections.abc import Callable, Iterator

from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.responses import JSONResponse, Response
from starlette.types import ASGIApp, Receive, Scope, Send

from ...api.http.asgi import TrackedSend
from ...api.http.errors import INTERNAL_ERROR
from ...base.errors import DeskboxError

NOT_FOUND = "The sandbox was not found"
"""Without `was not found`, the SDK takes a dead sandbox for one that is out of reach."""

_DEAD = ("box_not_found", "box_paused", "box_stopped", "box_lost")
# The SDK would retry by status alone, but only these errors can go away by themselves within seconds.
_TRANSIENT = ("too_many_boxes", "quota_exceeded", "server_unavailable", "unschedulable")

log = logging.getLogger("deskbox")


def is_dead(error: DeskboxError) -> bool:
    return error.code in _DEAD


def unsupported(feature: str, advice: str) -> DeskboxError:
    return DeskboxError("unsupported", f"Deskbox does not support {feature}. {advice}")


@contextlib.contextmanager
def recoded(code: str, new_code: str, message: str | None = None) -> Iterator[None]:
    """Gives one error of its block another code, so that the SDK raises the right exception."""
    try:
        yield
    except DeskboxError as error:
        if error.code == code:
            raise DeskboxError(new_code, message or error.message) from None
        raise


def key_reused() -> DeskboxError:
    return DeskboxError("already_exists", "That Idempotency-Key came with another request before. Use a new one.")


def control_plane_response(error: DeskboxError) -> Response:
    return _response(error.status, error.message, error.code in _TRANSIENT)


def data_plane_response(error: DeskboxError) -> Response:
    return _response(502, f"{NOT_FOUND}. {error}") if is_dead(error) else control_plane_response(error)


def _response(status: int, message: str, should_retry: bool = False) -> Response:
    body = {"code": status, "message": message.encode(errors="replace").decode()}
    return JSONResponse(body, status, {"Should-Retry": str(should_retry).lower()})


def with_error_responses(app: ASGIApp, to_response: Callable[[DeskboxError], Response]) -> ASGIApp:

    async def middleware(scope: Scope, receive: Receive, send: Send) -> None:
        tracked = TrackedSend(send)
        try:
            await app(scope, receive, tracked)
            return
        except ClientDisconnect:
            response = Response(status_code=400)
        except HTTPException as error:
            response = _response(error.status_code, error.detail)
        except DeskboxError as error:
            response = to_response(error)
        except Exception:
            log.exception("%s %s failed.", scope["method"], scope["route_path"])
            response = _response(500, INTERNAL_ERROR)
        if not tracked.has_responded:  # otherwise the dropped connection tells the client that the rest is missing
            await response(scope, receive, send)

    return middleware
