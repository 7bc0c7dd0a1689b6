"""Smyth's tools with settings of their own."""

import pytest

from ..support.smyth import Smyth

pytestmark = pytest.mark.anyio


async def test_the_buffer_is_halved_when_it_outgrows_its_setting_and_a_restart_keeps_the_files(new_server):
    server = new_server("--smyth-buffer-chars=1000").start()
    async with server.mcp("sse", "/mcp") as client:
        await Smyth(client)("SpawnContainer")
        assert len(await Smyth(client).type("touch kept; seq -f é%g 1000\\r")) == 500
        assert 500 < len(await Smyth(client).type("true\\r")) < 1000
    server.stop()
    async with server.start().mcp("sse", "/mcp") as client:
        await client.call_tool("SpawnContainer", {"image": "localhost/misspelt"})
        await Smyth(client)("SpawnContainer")
        assert "kept" in await Smyth(client).type("ls\\r")
