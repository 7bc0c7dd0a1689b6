"""The tools that are compatible with Smyth Docker Commander."""

import json

import pytest

from ..support.server import ok, text_of
from ..support.smyth import Smyth

pytestmark = pytest.mark.anyio


@pytest.fixture
async def smyth(server):
    async with server.mcp("sse", "/mcp") as client:
        yield Smyth(client)


async def test_a_bare_get_has_its_five_tools_with_string_arguments(smyth):
    tools = {tool.name: tool.input_schema for tool in (await smyth.client.list_tools()).tools}
    assert list(tools) == [
        "SpawnContainer",
        "SendTTYInput",
        "SendTTYInputWithEscapeSequences",
        "GetScreenContent",
        "StopAndDestroyContainer",
    ]
    schema = tools["SendTTYInput"]
    assert {name: schema["properties"][name]["type"] for name in schema["required"]} == {
        "ttyInput": "string",
        "wait_seconds": "string",
    }


async def test_a_containers_whole_life(server, smyth):
    assert await smyth("GetScreenContent") == ""
    assert text_of(await smyth.client.call_tool("SendTTYInput", {"ttyInput": "ls", "wait_seconds": 1})).startswith(
        "Error processing request: "
    )
    assert await smyth("SpawnContainer") == "Container spawned successfully with the image host, not ubuntu:latest"
    assert json.loads(text_of(await smyth.client.call_tool("SpawnContainer", {}))).startswith(
        "Error spawning container"
    )
    # With a bound of an hour, only returning at the prompt lets this test end.
    buffer = await smyth.type("touch mine; printf '\\e[31m%s\\n' $((6 * 7))\\r", 3600)
    assert ("touch mine" in buffer, "\x1b[31m42\r\n" in buffer) == (True, True)
    assert await smyth("GetScreenContent") == await smyth.type("  \n", "none") == buffer
    async with server.mcp("sse", "/mcp") as other:
        assert await Smyth(other)("GetScreenContent") == buffer
    for _ in range(2):
        assert await smyth("StopAndDestroyContainer") == "Container stopped successfully"
    assert [box["name"] for box in ok(server.agent.get("/v1/boxes"))["boxes"]] == ["default"]
    await smyth("SpawnContainer")
    assert "mine" not in await smyth.type("ls\\r")


async def test_escapes_interrupt_and_recall(smyth):
    async def escaped(text):
        return await smyth("SendTTYInputWithEscapeSequences", ttyInput=text, wait_seconds=50)

    await smyth("SpawnContainer")
    assert "\r\nok\r\n" not in await smyth.type("echo $((N += 1))x; sleep 600; echo ok\\r", 0)
    assert "^C" in await escaped(r"\x03")
    assert "2x" in await escaped(r"\033[A\001\005" + r"\b" * 20 + r"\r")
    assert "never" not in await smyth.type("sleep 600; echo nev''er\\r", "soon")


async def test_empty_input_at_a_prompt_waits_for_a_background_job(smyth):
    await smyth("SpawnContainer")
    await smyth.type("(sleep 1; echo $((6 * 7))x) &\r")
    assert "42x" in await smyth.type("")


async def test_an_exited_shell_ends_the_container(smyth):
    await smyth("SpawnContainer")
    assert "exit" in await smyth.type("touch old; exit\\r")
    assert await smyth("GetScreenContent") == ""
    assert "nothing:latest" in text_of(await smyth.client.call_tool("SpawnContainer", {"image": "nothing:latest"}))
    await smyth("SpawnContainer", image="host")
    assert "old" not in await smyth.type("ls\\r")


async def test_a_box_token_gets_a_terminal_in_its_own_box_and_deletes_nothing(server, box):
    async with server.mcp("sse", "/mcp", ok(server.owner.post("/v1/tokens", json={"box": box.id}))["token"]) as client:
        await Smyth(client)("SpawnContainer")
        assert f"root@{box.name}" in await Smyth(client)("GetScreenContent")
        await Smyth(client)("StopAndDestroyContainer")
    assert ok(box.get("/terminals")) == {"terminals": []}
