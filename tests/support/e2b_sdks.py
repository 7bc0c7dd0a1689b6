"""One async interface to E2B's sync and async sandboxes, so that one test body drives both."""

import asyncio
import inspect

import e2b
import pytest

from .beds import DEADLINE


class AsyncAdapter:
    """Makes every method of `subject` awaitable, whether it is sync or async."""

    def __init__(self, subject):
        self.subject = subject

    def __getattr__(self, name):
        member = getattr(self.subject, name)
        if not callable(member):
            return member

        async def call(*args, **options):
            result = member(*args, **options)
            result = await result if inspect.isawaitable(result) else result
            return AsyncAdapter(result) if type(result).__name__.endswith("Handle") else result

        return call


class Sdk:
    def __init__(self, sandbox):
        self.sandbox, self.is_async = sandbox, isinstance(sandbox, e2b.AsyncSandbox)
        self.commands, self.files, self.pty = (
            AsyncAdapter(sandbox.commands),
            AsyncAdapter(sandbox.files),
            AsyncAdapter(sandbox.pty),
        )
        self.kill = AsyncAdapter(sandbox).kill

    async def output(self, command, **options):
        return (await self.commands.run(command, **options)).stdout.strip()

    async def stream_input(self, module, pid, pieces):
        if not self.is_async:
            return await module.stream_input(pid, iter(pieces))
        handle = await module.stream_input(pid)
        for piece in pieces:
            await handle.send(piece)
        return await handle.close()

    async def screen(self, opener, *args, **options):
        """A PTY's handle, and a function that reads on until some bytes have come and returns all so far."""
        arrived, seen = asyncio.Queue(), bytearray()
        handle = await opener(*args, **options, **({"on_data": arrived.put_nowait} if self.is_async else {}))
        events = None if self.is_async else iter(handle.subject)

        async def until(wanted):
            while wanted not in seen:
                seen.extend(next(events)[2] if events else await asyncio.wait_for(arrived.get(), DEADLINE))
            return bytes(seen)

        return handle, until

    async def watch(self, path, **options):
        """A watch's handle, and a function that returns the events up to the one for a name."""
        arrived = asyncio.Queue()
        handle = await self.files.watch_dir(path, *([arrived.put_nowait] if self.is_async else []), **options)

        async def until(name):
            if not self.is_async:  # what happened before a poll is in its answer
                return await handle.get_new_events()
            events = []
            while not events or events[-1].name != name:
                events.append(await asyncio.wait_for(arrived.get(), DEADLINE))
            return events

        return handle, until


@pytest.fixture(params=["sync", "async"])
async def sdk(request, e2b_env):
    return Sdk(e2b.Sandbox.create() if request.param == "sync" else await e2b.AsyncSandbox.create())
