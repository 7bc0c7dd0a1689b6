"""Hosts of the stand-in internet that hold connections up, each in its own way. As a script it serves them."""

import asyncio
import contextlib
import os
import resource
import socket
import subprocess
import sys

SILENT, UNREACHABLE, COUNT, LATE, RELEASE, FLOOD, ECHO = range(9001, 9008)


@contextlib.contextmanager
def running_beside(server):
    """Serves the hosts in the server's network namespace."""
    argv = ["nsenter", f"--net=/proc/{server.process.pid}/ns/net", sys.executable, "-P", __file__]
    with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert process.stdout.readline()
        yield


async def main():
    released, held = asyncio.Event(), []

    async def silent(_, writer):
        held.append(writer)

    async def count(reader, writer):
        writer.write(b"%d" % len(await reader.read()))
        writer.close()

    async def late(reader, writer):
        """Reads and answers nothing until someone connects to RELEASE, which is then told how much each had sent."""
        held.append(writer)
        sizes.append(size := asyncio.Future())
        await released.wait()
        size.set_result(len(await reader.read()))
        writer.write(b"late")
        writer.close()

    async def release(_, writer):
        released.set()
        writer.write(str(sorted(await asyncio.gather(*sizes))).encode())
        writer.close()
        released.clear()
        sizes.clear()

    async def flood(_, writer):
        writer.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 64 << 10)
        with contextlib.suppress(OSError):
            while True:
                writer.write(bytes(64 << 10))
                await writer.drain()

    async def echo(reader, writer):
        with contextlib.suppress(OSError), contextlib.closing(writer):
            while data := await reader.read(999):
                writer.write(data)

    sizes = []
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    for port, serve in {SILENT: silent, COUNT: count, LATE: late, RELEASE: release, FLOOD: flood, ECHO: echo}.items():
        await asyncio.start_server(serve, "0.0.0.0", port, backlog=4096)
    # A listener whose queue is full drops every attempt to connect.
    with socket.create_server(("", UNREACHABLE), backlog=0), socket.create_connection(("127.0.0.1", UNREACHABLE)):
        print("ready", flush=True)
        await asyncio.to_thread(sys.stdin.read)
        os._exit(0)  # or each connection that is still open would report its cancellation


if __name__ == "__main__":
    asyncio.run(main())
