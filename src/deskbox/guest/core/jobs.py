"""Jobs: work that is slow or needs much memory or heavy imports runs in a fork, which a cancel can kill."""

from __future__ import annotations

import _socket
import os

from ..shared import protocol
from ..shared.protocol import GuestError
from . import children, loop
from .connection import describe

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Awaitable, Callable

    from .connection import Call, Fields


async def run(work: Callable[[], Fields], *, keep: int | None = None, timeout: int | None = None) -> Fields:
    """Returns the result of `work`, which may use the descriptor `keep`."""
    return await _run(work, [] if keep is None else [keep], timeout, None)


async def run_sending(call: Call, work: Callable[[int], Fields]) -> Fields:
    """Runs `work`, and streams what it writes to its descriptor to the server."""

    async def relay(fd: int) -> None:
        while data := await loop.read(fd, protocol.CHUNK):
            await call.send(data)

    return await run_with_stream(work, relay)


async def run_receiving(call: Call, work: Callable[[int], Fields]) -> Fields:
    """Runs `work`, which reads the server's stream from its descriptor."""

    async def relay(fd: int) -> None:
        try:
            while data := await call.receive():
                await loop.write(fd, data)
        except ConnectionError:  # the job has ended, and its result says why
            pass

    return await run_with_stream(work, relay)


async def run_with_stream(work: Callable[[int], Fields], relay: Callable[[int], Awaitable[None]]) -> Fields:
    ours, theirs = _socket.socketpair()

    async def run_relay() -> None:
        theirs.close()
        ours.setblocking(False)
        await relay(ours.fileno())
        ours.close()

    try:
        return await _run(lambda: work(theirs.fileno()), [theirs.fileno()], None, run_relay)
    finally:
        ours.close()
        theirs.close()


async def _run(
    work: Callable[[], Fields], keep: list[int], timeout: int | None, run_relay: Callable[[], Awaitable[None]] | None
) -> Fields:
    reader, writer = os.pipe()
    try:
        try:
            job = children.fork(lambda: _work(work, keep, writer), [writer, *keep])
        except OSError as error:
            raise GuestError("no_resources", str(error)) from None
        finally:
            os.close(writer)
        try:
            if run_relay:
                await run_relay()
            os.set_blocking(reader, False)
            if not await loop.readable(reader, timeout):  # a job reports only at its end
                raise GuestError("timeout", f"it took more than {timeout} s")
            report = bytearray()
            while data := await loop.read(reader, protocol.CHUNK):
                report += data
            await job.wait()
        finally:
            if job.exit_code is None:
                os.kill(job.pid, children.SIGTERM)  # which a job holds back while it puts a file in place
    finally:
        os.close(reader)
    if job.exit_code != 0 or not report:
        raise GuestError("no_resources", "the work was killed")
    outcome = protocol.unpack_message(bytes(report))[0]
    if "error" in outcome:
        raise GuestError(outcome["error"]["code"], outcome["error"]["message"])
    result: Fields = outcome["result"]
    return result


def _work(work: Callable[[], Fields], keep: list[int], report_to: int) -> None:
    try:
        outcome = {"result": work()}
    except Exception as error:
        outcome = {"error": describe(error)}
    for fd in keep:  # the parent reads the report only after the stream has ended
        os.close(fd)
    with open(report_to, "wb") as report:
        report.write(protocol.pack_message(outcome))
