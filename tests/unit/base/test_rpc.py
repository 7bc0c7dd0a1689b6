"""The worker RPC, with both ends of a socket pair in this process."""

import asyncio
import contextlib
import json
import os
import socket

import pytest

from deskbox.base import rpc, workers
from deskbox.guest.shared.protocol import ProtocolError


@pytest.fixture
def pair():
    ours, theirs = socket.socketpair()
    with ours, theirs:
        yield ours, theirs


def framed(payload):
    return len(payload).to_bytes(4) + payload


@contextlib.asynccontextmanager
async def connected(**options):
    """Yields a client, the task that awaits its next event, and the worker's reader and writer."""
    ours, theirs = socket.socketpair()
    client = workers.RpcClient(**options)
    await client.connect(ours)
    reader, writer = await asyncio.open_unix_connection(sock=theirs)
    event = asyncio.create_task(client.next_event())
    with contextlib.closing(client), contextlib.closing(writer):
        async with asyncio.timeout(10):
            yield client, event, reader, writer
    await event


@pytest.mark.parametrize("blob", [b"", b"\0", bytes(range(256))])
def test_text_and_bytes_arrive_unchanged(pair, blob):
    fields = {"text": "é\0\ud800", "numbers": [1, 2.5, None]}
    pair[0].sendall(rpc.encode(fields, blob) * 2)
    assert [rpc.receive(pair[1]), rpc.receive(pair[1])] == [(fields, blob)] * 2


def test_a_message_without_bytes_is_the_length_and_json_that_an_older_egress_worker_speaks(pair):
    frame = framed(json.dumps({"version": "1"}).encode())
    workers.send_message(pair[0], {"version": "1"})
    assert pair[1].recv(100) == frame
    pair[1].sendall(frame)
    assert workers.receive_message(pair[0]) == ({"version": "1"}, [])


def test_a_descriptor_arrives_with_its_message_and_is_not_inherited(pair):
    with open(os.devnull) as file:
        workers.send_message(pair[0], {"job": "start"}, [file.fileno()])
        message, (fd,) = workers.receive_message(pair[1])
        with open(fd) as received:
            assert message == {"job": "start"}
            assert os.path.sameopenfile(received.fileno(), file.fileno())
            assert not os.get_inheritable(fd)


@pytest.mark.parametrize("length", [0, 2, 4, 9])
def test_requests_end_at_a_disconnect_even_inside_a_message(pair, length):
    pair[0].sendall(rpc.encode({"id": 0}) + rpc.encode({"id": 1})[:length])
    pair[0].close()
    assert list(rpc.requests(pair[1])) == [({"id": 0}, b"")]


@pytest.mark.parametrize("payload", [b"", b"{", b"[]", b'{"a": NaN}', b'{"a": "\xff"}', b"[" * 5000])
def test_anything_but_a_json_object_is_a_protocol_error(pair, payload):
    pair[0].sendall(framed(payload))
    with pytest.raises(ProtocolError):
        rpc.receive(pair[1])


def test_a_message_over_the_limit_is_not_encoded():
    assert rpc.encode({}, b"x", max_size=4) == framed(b"{}\0x")
    with pytest.raises(ProtocolError):
        rpc.encode({}, b"xx", max_size=4)


@pytest.mark.anyio
async def test_replies_reach_their_callers_in_any_order():
    async with connected() as (client, _, reader, writer):
        good = asyncio.create_task(client.call("echo", {"id": "mine"}, b"in", timeout=None))
        bad = asyncio.create_task(client.call("fail", {}, timeout=None))
        (first, blob), (second, _) = await rpc.read(reader), await rpc.read(reader)
        writer.write(rpc.encode(rpc.error_reply(second, "not_found", "Gone.")))
        writer.write(rpc.encode(rpc.result_reply(first, first["args"]), blob))
        assert await good == ({"id": "mine"}, b"in")
        with pytest.raises(workers.RemoteError) as raised:
            await bad
        assert (raised.value.code, raised.value.detail) == ("not_found", "Gone.")


@pytest.mark.anyio
@pytest.mark.parametrize(("sends_cancel", "expected"), [(True, ["slow", "cancel", "next"]), (False, ["slow", "next"])])
async def test_after_a_timeout_the_late_reply_is_dropped(sends_cancel, expected):
    async with connected(sends_cancel=sends_cancel) as (client, _, reader, writer):
        with pytest.raises(TimeoutError):
            await client.call("slow", {}, timeout=0)
        call = asyncio.create_task(client.call("next", {}, timeout=None))
        requests = [(await rpc.read(reader))[0] for _ in expected]
        assert [request["op"] for request in requests] == expected
        writer.write(rpc.encode(rpc.result_reply(requests[0], "late")))
        writer.write(rpc.encode(rpc.result_reply(requests[-1], "fresh")))
        assert await call == ("fresh", b"")


@pytest.mark.anyio
async def test_a_cancelled_call_is_withdrawn_by_its_id():
    async with connected(sends_cancel=True) as (client, _, reader, _):
        call = asyncio.create_task(client.call("slow", {}, timeout=None))
        request, _ = await rpc.read(reader)
        call.cancel()
        assert await rpc.read(reader) == ({"id": request["id"], "op": rpc.CANCEL}, b"")


@pytest.mark.anyio
async def test_a_crash_ends_the_events_and_closing_fails_pending_and_later_calls():
    async with connected() as (client, event, reader, writer):
        call = asyncio.create_task(client.call("slow", {}, timeout=None))
        await rpc.read(reader)
        writer.close()
        assert await event is None
        client.close()
        for failing in (call, client.call("later", {}, timeout=None)):
            with pytest.raises(workers.WorkerLostError):
                await failing


@pytest.mark.anyio
@pytest.mark.parametrize(
    ("data", "expected"),
    [
        (rpc.encode({"state": "up"}), {"state": "up"}),
        ((101).to_bytes(4), None),
        (framed(b"nonsense"), None),
        (rpc.encode({"id": []}), None),
    ],
)
async def test_a_message_without_an_id_is_an_event_and_a_broken_one_ends_the_events(data, expected):
    async with connected(max_reply=100) as (_, event, _, writer):
        writer.write(data)
        assert await event == expected
