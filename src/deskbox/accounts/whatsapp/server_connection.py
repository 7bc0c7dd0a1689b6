"""The WhatsApp worker's end of its socket to the server."""

import contextlib
import logging
import os
import socket
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import NoReturn

from ...base import rpc
from ...base.errors import DeskboxError
from .recorder import Recorder

_WRITE_TIMEOUT = 20

log = logging.getLogger("deskbox.whatsapp")


class ServerConnection:
    """Answers the server's requests and reports changes of state. Any thread may use it."""

    def __init__(self, channel: socket.socket) -> None:
        self._channel = channel
        self._sending = threading.Lock()
        self.recorder: Recorder | None = None
        self.handlers: dict[str, Callable[..., object]] = {}

    def report(self, state: str, detail: str = "", **fields: object) -> None:
        log.info("%s", f"{state}. {detail}".strip())  # not the fields: a code in the log would link a phone
        self._send({"state": state, "detail": detail, **fields})

    def report_and_exit(self, state: str, detail: str, *, retry: bool) -> NoReturn:
        self.report(state, detail, is_final=not retry)
        self.end()

    def end(self) -> NoReturn:
        """Exits the process outright, since Go's threads cannot be joined."""
        if self.recorder:
            self.recorder.lock.acquire(timeout=_WRITE_TIMEOUT)  # WhatsApp will not deliver those messages again
        os._exit(0)

    def serve(self) -> NoReturn:
        threads = ThreadPoolExecutor(8)
        for request, _ in rpc.requests(self._channel):
            threads.submit(self._answer, request)
        self.end()

    def _answer(self, request: rpc.Fields) -> None:
        try:
            reply = rpc.result_reply(request, self.handlers[request["op"]](**request["args"]))
        except DeskboxError as error:
            reply = rpc.error_reply(request, error.code, error.message)
        except Exception as error:
            log.exception("%s failed.", request["op"])
            reply = rpc.error_reply(request, None, f"WhatsApp's client failed: {str(error)[:300]}.")
        self._send(reply)

    def _send(self, message: dict[str, object]) -> None:
        with self._sending, contextlib.suppress(OSError):
            self._channel.sendall(rpc.encode(message))
