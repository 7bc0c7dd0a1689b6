"""Failures as E2B's clients read them."""

import logging
from collections.abc import Awaitable, Callable

from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.responses import JSONResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ....base.errors import DeskboxError
from .. import errors

log = logging.getLogger("deskbox")


def of_control(error: DeskboxError) -> Response:
    return _failure(error.status, error.message, errors.may_pass(error))


def of_sandbox(error: DeskboxError) -> Response:
    return _failure(502, f"{errors.NOT_FOUND}. {error}") if errors.is_dead(error) else of_control(error)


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
            response = _failure(500, "Deskbox hit a fault of its own. The server's log has the details.")
        if not has_answered:  # otherwise the connection is broken off, which tells the client that the rest is missing
            await response(scope, receive, send)

    return answering
