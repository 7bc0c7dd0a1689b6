import asyncio
import contextlib

import pytest

from deskbox.api.http.bodies import BodyLimits
from deskbox.base.settings import Settings


@pytest.mark.anyio
async def test_a_tokens_large_bodies_wait_for_its_own_and_for_no_other_tokens():
    limits, body = BodyLimits(Settings(max_body_mb=2)), b" " * (2 << 20)

    async def receive():
        return {"type": "http.request", "body": body}

    def read(stack, token_id):
        headers = {b"content-length": str(len(body))}
        return stack.enter_async_context(limits.checked(receive, headers, limits.ordinary, token_id))

    async with contextlib.AsyncExitStack() as later:
        async with contextlib.AsyncExitStack() as first:
            await read(first, "a")
            await read(first, "a")
            third = asyncio.create_task(read(later, "a"))
            await asyncio.create_task(read(later, "b"))
            assert not third.done()
        assert (await (await third)())["body"] == body
