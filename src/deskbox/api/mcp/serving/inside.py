"""MCP from inside a box: one request on each stream, and one JSON message on each line. The box is hostile."""

import asyncio
import contextlib

import anyio
from anyio.streams.memory import MemoryObjectReceiveStream
from mcp import types
from mcp.shared.message import SessionMessage

from ....accounts.accounts import Accounts
from ....auth.principal import Principal
from ....base import json_limits
from ....base.errors import DeskboxError
from ....base.tasks import run_until_first_done
from ....manager.manager import BoxManager
from ....transport import Stream
from ...http.forwarded import announced_url
from ..tool import Caller, Tool
from .handlers import build_server

# For the box to send its request, and to read each message.
_TIMEOUT = 30


class InsideTransport:
    def __init__(self, boxes: BoxManager, accounts: Accounts, tools: dict[str, Tool]) -> None:
        self._boxes, self._accounts, self._tools = boxes, accounts, tools

    async def answer(self, principal: Principal, stream: Stream) -> None:
        """Answers one request. The box cancels it by closing the stream, and closes it once it has the response."""
        reader, writer = stream
        writer.write(b"\n")
        try:
            request = await _read_request(reader)
        except DeskboxError as error:
            refusal = types.ErrorData(code=types.INVALID_REQUEST, message=error.message)
            await _write(writer, types.JSONRPCError(jsonrpc="2.0", id=None, error=refusal))
            await asyncio.wait_for(reader.read(1), _TIMEOUT)
            return
        caller = Caller(self._boxes, principal, self._tools, self._accounts, announced_url(self._boxes.settings))
        server = build_server(lambda _: caller, has_prompts=False)
        to_server, inbox = anyio.create_memory_object_stream[SessionMessage | Exception](1)
        outbox, from_server = anyio.create_memory_object_stream[SessionMessage]()
        with to_server, inbox, outbox, from_server:
            to_server.send_nowait(SessionMessage(request))
            await run_until_first_done(
                server.run(inbox, outbox, server.create_initialization_options()),
                _pass_on(from_server, writer),
                _wait_for_close(reader),
            )


async def _read_request(reader: asyncio.StreamReader) -> types.JSONRPCRequest:
    try:
        line = await asyncio.wait_for(reader.readline(), _TIMEOUT)  # a line over the reader's limit is a ValueError
        json_limits.check_request(line)
        return types.JSONRPCRequest.model_validate_json(line)
    except ValueError:
        raise DeskboxError("invalid_request", "That is not one JSON-RPC request, in valid Unicode.") from None


async def _pass_on(messages: MemoryObjectReceiveStream[SessionMessage], writer: asyncio.StreamWriter) -> None:
    async for outgoing in messages:
        await _write(writer, outgoing.message)
        if not isinstance(outgoing.message, types.JSONRPCNotification):
            await asyncio.sleep(_TIMEOUT)  # for the box to read the rest and close
            return


async def _write(writer: asyncio.StreamWriter, message: types.JSONRPCMessage) -> None:
    writer.write(message.model_dump_json(by_alias=True, exclude_unset=True).encode() + b"\n")
    await asyncio.wait_for(writer.drain(), _TIMEOUT)


async def _wait_for_close(reader: asyncio.StreamReader) -> None:
    with contextlib.suppress(OSError):
        await reader.read(1)
