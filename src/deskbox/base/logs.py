"""The server's log: its two formats, and the id that ties a line to a request."""

import asyncio
import contextvars
import dataclasses
import datetime
import json
import logging
import logging.handlers
from typing import Any

from .home import Home
from .settings import Settings

_MAX_LOG_BYTES = 8 << 20


@dataclasses.dataclass(slots=True)
class RequestId:
    """The current request's id. It is cleared when the request ends, since tasks that it started may live on."""

    value: str | None


REQUEST = contextvars.ContextVar[RequestId | None]("request", default=None)


def request_id() -> str | None:
    return request.value if (request := REQUEST.get()) else None


class _TextFormatter(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:  # noqa: N802
        request = f" [{found}]" if (found := request_id()) else ""
        return f"{self.formatTime(record)} {record.levelname}{request} {record.message}"


class _JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.datetime.fromtimestamp(record.created, datetime.UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage(),
            "request_id": request_id(),
            "exception": record.exc_info and self.formatException(record.exc_info),
            **getattr(record, "facts", {}),
        }
        return json.dumps({name: value for name, value in line.items() if value is not None})


def set_up(settings: Settings, *, is_detached: bool) -> None:
    handlers: list[logging.Handler] = [logging.StreamHandler()]
    if not is_detached:  # a detached server's stderr is the log file already
        if settings.log_format == "text":
            handlers[0].addFilter(lambda record: not hasattr(record, "in_banner"))
        home = Home(settings.home)
        home.create()
        handlers.append(
            logging.handlers.RotatingFileHandler(home.logs / "server.log", "a", _MAX_LOG_BYTES, 1, "utf-8", delay=True)
        )
    for handler in handlers:
        handler.setFormatter(_JsonFormatter() if settings.log_format == "json" else _TextFormatter())
    logging.basicConfig(level="INFO" if settings.log_level == "debug" else "WARNING", handlers=handlers)
    logging.captureWarnings(True)
    logging.getLogger("uvicorn").setLevel("WARNING")  # it would log a WebSocket's query string, which can hold a token
    logging.getLogger("deskbox").setLevel(settings.log_level.upper())
    wants_requests = settings.log_requests or settings.log_level == "debug"
    logging.getLogger("deskbox.requests").setLevel("INFO" if wants_requests else "WARNING")


def report_loop_error(loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
    """Logs an event loop's exception, except for one false alarm.

    anyio wakes a Unix socket's reader with a bare `Future.set_result`. That raises if the read was cancelled in the
    same turn of the loop, as calls to Docker are when the server ends. Nothing has been read, and nobody waits.
    """
    is_late = isinstance(context.get("exception"), asyncio.InvalidStateError)
    if not (is_late and "Future.set_result" in repr(context.get("handle"))):
        loop.default_exception_handler(context)
