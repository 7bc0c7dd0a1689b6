"""Our errors, in the statuses and words by which E2B's SDK picks its exceptions."""

import logging
from collections.abc import Awaitable, Callable

from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.responses import JSONResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ...api.http.errors import INTERNAL_ERROR
from ...base.errors import DeskboxError

NOT_FOUND = "The sandbox was not found"
"""Without `was not found`, the SDK takes a dead sandbox for one that is out of reach."""

_DEAD = ("box_not_found", "box_paused", "box_stopped", "box_lost")
# The SDK would try again by status alone, and none of the others goes away by itself within seconds.
_PASSING = ("too_many_boxes", "quota_exceeded", "server_unavailable", "unschedulable")

log = logging.getLogger("deskbox")


def is_dead(error: DeskboxError) -> bool:
    return error.code in _DEAD


def may_pass(error: DeskboxError) -> bool:
    return error.code in _PASSING


def lacking(what: str, instead: str) -> DeskboxError:
    return DeskboxError("unsupported", f"Deskbox does not support {what}. {instead}")


def key_reused() -> DeskboxError:
    return DeskboxError("already_exists", "That Idempotency-Key came with another request before. Use a new one.")


def of_control(error: DeskboxError) -> Response:
    return _failure(error.status, error.message, may_pass(error))


def of_sandbox(error: DeskboxError) -> Response:
    return _failure(502, f"{NOT_FOUND}. {error}") if is_dead(error) else of_control(error)


def _failure(status: int, message: str, may_pass: bool = False) -> Response:
    body = {"code": status, "message": message.encode(errors="replace").decode()}
    return JSONResponse(body, status, {"Should-Retry": str(may_pass).lower()})


def with_failures(app: ASGIApp, answer: Callable[[DeskboxError], Response]) -> ASGIApp:
    async def answering(scope: Scope, receive: Receive, send: Send) -> None:
        has_answered = False

        def watching(message: Message) -> Awaitable[None]:
            nonlocal has_answered
            has_answered = True
            return send(message)

        try:
            await app(scope, receive, watching)
            return
        except ClientDisconnect:
            response = Response(status_code=400)
        except HTTPException as error:
            response = _failure(error.status_code, error.detail)
        except DeskboxError as error:
            response = answer(error)
        except Exception:
            log.exception("%s %s failed.", scope["method"], scope["route_path"])
            response = _failure(500, INTERNAL_ERROR)
        if not has_answered:  # otherwise the connection is broken off, which tells the client that the rest is missing
            await response(scope, receive, send)

    return answering
