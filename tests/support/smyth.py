"""A caller of Smyth's tools."""

import json

from .server import text_of


class Smyth:
    def __init__(self, client):
        self.client = client

    async def __call__(self, name, **arguments):
        result = await self.client.call_tool(name, arguments)
        assert (result.is_error, result.structured_content) == (False, None), text_of(result)
        return json.loads(text_of(result))

    async def type(self, text, wait="50"):
        return await self("SendTTYInput", ttyInput=text, wait_seconds=wait)
