"""A way round FastAPI for the commonest request. Its routing and dependency solving take as long as a third of `echo`.

Only a well-formed request takes it, to the same handler. Any other goes on to FastAPI, so errors have one source.
"""

import re

import pydantic
from fastapi import FastAPI, Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ..http.access_log import ROUTE
from . import shell
from .api import response_to

_EXECUTE = re.compile(r"/v1(?:/boxes/(?P<box>[^/]+))?/shell/(?P<verb>execute|run)")
_JSON = b"content-type", b"application/json"


def with_shortcut(api: FastAPI) -> ASGIApp:
    async def app(scope: Scope, receive: Receive, send: Send) -> None:
        route = _EXECUTE.fullmatch(scope["route_path"])
        if not (route and scope.get("method") == "POST" and _JSON in scope["headers"] and _has_length(scope)):
            await api(scope, receive, send)
            return
        unread = [await receive()]

        async def replay() -> Message:
            return unread.pop() if unread else await receive()

        body = _parsed(unread[0])
        if body is None:
            await api(scope, replay, send)
            return
        scope.update(app=api, path_params={"box": route["box"]} if route["box"] else {})
        scope[ROUTE] = f"/shell/{route['verb']}"
        request = Request(scope, receive)
        try:
            response = await shell.execute(request, body)
        except Exception as error:
            response = await response_to(request, error)
        await response(scope, receive, send)

    return app


def _has_length(scope: Scope) -> bool:
    return any(name == b"content-length" for name, _ in scope["headers"])


def _parsed(message: Message) -> shell.ExecuteBody | None:
    try:
        return None if message.get("more_body") else shell.ExecuteBody.model_validate_json(message.get("body", b""))
    except pydantic.ValidationError:
        return None
