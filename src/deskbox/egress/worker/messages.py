"""Reading and forwarding HTTP messages on plain streams."""

import asyncio

import h11


async def send_body(
    parser: h11.Connection, reader: asyncio.StreamReader, sender: h11.Connection, writer: asyncio.StreamWriter
) -> None:
    try:
        while parser.their_state is h11.SEND_BODY:
            writer.write(sender.send(await next_event(parser, reader)) or b"")
            await writer.drain()
    except (h11.ProtocolError, OSError, RuntimeError):
        writer.close()


async def next_event(parser: h11.Connection, reader: asyncio.StreamReader) -> h11.Event:
    while not isinstance(event := parser.next_event(), h11.Event):
        parser.receive_data(await reader.read(1 << 16))
    return event
