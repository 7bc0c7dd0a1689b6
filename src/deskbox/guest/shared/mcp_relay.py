"""An MCP server on stdio that passes each request on by itself, so that the real server can restart between two.

`deskbox mcp` runs it on the machine, and `deskbox-mcp` in a box. Some clients give a server one second to start, which
is less than importing the MCP SDK takes, so this needs no SDK and answers the handshake without the real server.
"""

from __future__ import annotations

import _socket
import _thread
import json
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable
    from typing import Any

    Message = dict[str, Any]
    Upstream = Callable[["Exchange"], Iterable[Message]]
    """Sends an exchange's request, and yields the notifications about it and then its response."""

HANDSHAKE_REVISIONS = ("2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25")
STATELESS_REVISION = "2026-07-28"
"""The revision without sessions, in which every request goes to the real server."""

_PARSE_ERROR, _INVALID_REQUEST, _METHOD_NOT_FOUND, _INTERNAL_ERROR = -32700, -32600, -32601, -32603
_REVISION, _CAPABILITIES, _SERVER_INFO = (
    f"io.modelcontextprotocol/{key}" for key in ("protocolVersion", "clientCapabilities", "serverInfo")
)
_STATELESS_FIELDS = {"resultType": "complete", "ttlMs": 0, "cacheScope": "private"}
BROKEN_CONNECTION = "The connection to the Deskbox server broke, so this may or may not have been done. Check first."


class RelayError(Exception):
    """A failure to report to the client. `code` is one of Deskbox's error codes."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        self.code = code


class Exchange:
    """One request on its way to the real server, which cancels it when its connection ends."""

    def __init__(self, request: Message) -> None:
        self.request = request
        self.is_cancelled = False
        self._connection: _socket.socket | None = None

    def use(self, connection: _socket.socket) -> None:
        """Names the connection that a cancellation must end. Call it before sending the request."""
        self._connection = connection
        if self.is_cancelled:
            self.cancel()

    def cancel(self) -> None:
        self.is_cancelled = True
        try:
            if self._connection:
                _socket.socket.shutdown(self._connection, _socket.SHUT_RDWR)  # beneath any TLS, which is in use
        except OSError:  # the response came first
            pass


def encode(message: Message) -> bytes:
    """Returns a message as one line. A lone surrogate becomes its JSON escape."""
    return json.dumps(message, ensure_ascii=False, separators=(",", ":")).encode(errors="backslashreplace") + b"\n"


class Relay:
    def __init__(self, upstream: Upstream, version: str, features: Iterable[str], instructions: str) -> None:
        self.on_open: Callable[[Message], None] = lambda capabilities: None
        """Called once, with the client's capabilities, when the handshake is over and `ask` can be used."""
        self._upstream = upstream
        self._server_info = {"name": "deskbox", "version": version}
        self._offer = {
            "capabilities": {name: {"listChanged": False} for name in features},
            "instructions": instructions,
        }
        self._client_capabilities: Message = {}
        self._is_open = False
        self._exchanges: dict[str | int, Exchange] = {}
        self._questions: dict[str | int, Callable[[Message], None]] = {}
        self._write_lock = _thread.allocate_lock()

    def run(self) -> None:
        """Serves until the client closes stdin, and then cancels what is under way."""
        for line in sys.stdin.buffer:
            if line.strip():
                self._receive(line)
        for exchange in list(self._exchanges.values()):
            exchange.cancel()

    def ask(self, method: str, on_response: Callable[[Message], None]) -> None:
        """Sends the client a request that has no parameters."""
        self._questions[method] = on_response
        self._send({"id": method, "method": method})

    def _receive(self, line: bytes) -> None:
        try:
            message = json.loads(line)
        except (ValueError, RecursionError):
            return self._send_error(None, _PARSE_ERROR, "That line is not JSON in UTF-8.")
        if not isinstance(message, dict):
            return self._send_error(None, _INVALID_REQUEST, "Send one JSON-RPC message, as an object, on each line.")
        number, method, params = _as_id(message.get("id")), message.get("method"), message.get("params") or {}
        if "result" in message or "error" in message:
            if number in self._questions:
                self._questions.pop(number)(message)
        elif not (isinstance(method, str) and isinstance(params, dict) and isinstance(params.get("_meta") or {}, dict)):
            self._send_error(number, _INVALID_REQUEST, "A request needs a method, and objects as params and _meta.")
        elif "id" not in message:
            self._on_notification(method, params)
        elif number is None:
            self._send_error(None, _INVALID_REQUEST, "A request's id must be a string or an integer.")
        else:
            self._on_request(number, method, params)
        return None

    def _on_notification(self, method: str, params: Message) -> None:
        if method == "notifications/initialized":
            self._open()
        elif method == "notifications/cancelled" and (number := _as_id(params.get("requestId"))) is not None:
            exchange = self._exchanges.get(number)
            if exchange:
                exchange.cancel()

    def _on_request(self, number: str | int, method: str, params: Message) -> None:
        meta = params.get("_meta") or {}
        is_stateless = _REVISION in meta
        if method == "initialize":
            asked, capabilities = params.get("protocolVersion"), params.get("capabilities")
            self._client_capabilities = capabilities if isinstance(capabilities, dict) else {}
            revision = asked if asked in HANDSHAKE_REVISIONS else HANDSHAKE_REVISIONS[-1]
            result = {"protocolVersion": revision, "serverInfo": self._server_info, **self._offer}
            self._send({"id": number, "result": result})
        elif method == "server/discover":
            result = {"supportedVersions": [STATELESS_REVISION], "_meta": {_SERVER_INFO: self._server_info}}
            self._send({"id": number, "result": result | self._offer | _STATELESS_FIELDS})
        elif method == "ping" and not is_stateless:
            self._send({"id": number, "result": {}})
        elif method.partition("/")[0] not in self._offer["capabilities"]:
            self._send_error(number, _METHOD_NOT_FOUND, "Method not found")
        else:
            self._open()
            params = params | {
                "_meta": meta if is_stateless else meta | {_REVISION: STATELESS_REVISION, _CAPABILITIES: {}}
            }
            request = {"jsonrpc": "2.0", "id": number, "method": method, "params": params}
            exchange = self._exchanges[number] = Exchange(request)
            _thread.start_new_thread(self._forward, (exchange, is_stateless))

    def _open(self) -> None:
        if not self._is_open:
            self._is_open = True
            self.on_open(self._client_capabilities)

    def _forward(self, exchange: Exchange, is_stateless: bool) -> None:
        request = exchange.request
        try:
            response = self._response_to(exchange)
        except RelayError as error:
            response = _failure(request["method"], error.code, str(error))
        except Exception as error:  # a request without a response would hang its client
            sys.excepthook(type(error), error, error.__traceback__)
            response = _failure(request["method"], "internal", f"The MCP relay failed: {error!r}.")
        if "result" in response and not is_stateless:
            response["result"] = _for_handshake_revisions(response["result"])
        self._exchanges.pop(request["id"], None)
        if not exchange.is_cancelled:
            self._send(response | {"id": request["id"]})

    def _response_to(self, exchange: Exchange) -> Message:
        """Never retries, since after a broken connection the call may have run."""
        try:
            for message in self._upstream(exchange):
                if "method" not in message:
                    return message
                if not exchange.is_cancelled:
                    self._send(message)
        except (OSError, ValueError):
            pass
        raise RelayError("outcome_unknown", BROKEN_CONNECTION)

    def _send_error(self, number: str | int | None, code: int, text: str) -> None:
        self._send({"id": number, "error": {"code": code, "message": text}})

    def _send(self, message: Message) -> None:
        data = memoryview(encode({"jsonrpc": "2.0", **message}))
        try:
            with self._write_lock:
                while data:
                    data = data[os.write(1, data) :]
        except BrokenPipeError:  # the client has left, so stdin ends next
            pass


def _as_id(value: object) -> str | int | None:
    return value if isinstance(value, (str, int)) and not isinstance(value, bool) else None


def _failure(method: str, code: str, text: str) -> Message:
    """Returns a failed tool call as a result, which clients show to the model, and other failures as errors."""
    if method != "tools/call":
        return {"error": {"code": _INTERNAL_ERROR, "message": text, "data": {"code": code}}}
    content = [{"type": "text", "text": text}]
    return {"result": {"content": content, "isError": True, "_meta": {"deskbox/code": code}, "resultType": "complete"}}


def _for_handshake_revisions(result: Message) -> Message:
    """Removes what only the stateless revision has."""
    meta = {key: value for key, value in result.pop("_meta", {}).items() if key != _SERVER_INFO}
    kept = {key: value for key, value in result.items() if key not in _STATELESS_FIELDS}
    return kept | {"_meta": meta} if meta else kept
