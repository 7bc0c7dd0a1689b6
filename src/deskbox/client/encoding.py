"""Encodes the SDK's arguments as requests, and failures as its exceptions, for both aio/ and sync/."""

import base64
import os
import re
from collections.abc import Mapping, Sequence

import httpcore2

from ..base.errors import DeskboxError
from . import models
from .exceptions import InvalidRequestError, PathNotFoundError, TimedOutError, to_sdk_error
from .options import AnyPath, CommandOptions, check_options
from .rest import connection_lost_error, error_from_response, quote_segment
from .results import ContextInfo

Command = str | Sequence[AnyPath]
"""A script for the shell, or a program and its arguments."""

NULL = object()
"""Sends a JSON null, where None would leave the field out."""

# Small enough for a server with the lowest limit on a request's size.
STDIN_CHUNK_BYTES = 512 << 10
_SURROGATE = re.compile("[\ud800-\udfff]")


def fill_route(route: str, params: dict[str, object], defaults: Mapping[str, str]) -> tuple[str, str, models.Json]:
    """Returns a route's method and path, and the `params` that are neither None nor used by its placeholders."""
    method, path = route.replace("…", "/v1/boxes/{box}").split()
    path = re.sub(r"\{(\w+)\}", lambda match: _checked_segment(params.pop(match[1], defaults.get(match[1]))), path)
    fields = {
        name: None if value is NULL else os.fspath(value) if isinstance(value, os.PathLike) else value
        for name, value in params.items()
        if value is not None
    }
    return method, path, fields


def _checked_segment(name: object) -> str:
    text = "" if name is None else str(name)
    if text in ("", ".", "..") or "/" in text:  # it would lead to another route
        raise InvalidRequestError("invalid_request", f"{text[:80]!r} is not a name or an id.")
    return quote_segment(text)


def checked_query(fields: models.Json) -> models.Json:
    for text in fields.values():
        if isinstance(text, str) and _SURROGATE.search(text):  # in a URL it would name something else
            raise InvalidRequestError("invalid_request", f"{text[:80]!a} is not valid Unicode.")
    return fields


def id_of(value: object) -> object:
    return value.id if isinstance(value, models.SnapshotInfo | models.Window | ContextInfo) else value


def command_fields(
    command: Command, stdin: object, keep_stdin_open: bool, timeout: float | None, options: CommandOptions
) -> models.Json:
    """Returns the request that starts a command. Only short input travels in it: for any other, stdin is kept open."""
    fields: models.Json = {"encoding": "base64", "timeout": timeout, **check_options(CommandOptions, options)}
    fields |= {"cmd": command} if isinstance(command, str) else {"argv": [os.fspath(word) for word in command]}
    if isinstance(stdin, str | bytes) and len(stdin) <= STDIN_CHUNK_BYTES // 4 and not keep_stdin_open:
        fields["stdin"] = to_base64(stdin.encode() if isinstance(stdin, str) else stdin)
    elif stdin is not None:
        keep_stdin_open = True
    return fields | {"keep_stdin_open": keep_stdin_open}


def to_base64(data: bytes) -> str:
    return base64.b64encode(data).decode()


def stream_ended_early() -> DeskboxError:
    return to_sdk_error(connection_lost_error())


def as_json(value: object) -> object:
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, Mapping):
        return dict(value)
    raise TypeError(f"A value of the type {type(value).__name__} cannot be sent to the server.")


def response_error(path: str, status: int, body: bytes) -> DeskboxError:
    error = error_from_response(status, body)
    if error.code == "not_found" and "/files/" in path:
        return PathNotFoundError(error.code, error.message)
    return to_sdk_error(error, status)


def transport_error(error: Exception) -> DeskboxError:
    if isinstance(error, httpcore2.TimeoutException):
        message = "The server was silent for too long, so this may or may not have been done."
        return TimedOutError("timeout", f"{message} If it is only slow, give the client a longer timeout.")
    return to_sdk_error(connection_lost_error(error))
