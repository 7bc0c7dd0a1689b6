"""The MCP server: its tools, schemas, errors and transports."""

import base64
import json
import re

import anyio
import mcp
import pytest

from deskbox.api.mcp.serving.transports import MAX_SESSIONS_PER_TOKEN
from deskbox.base.json_size import json_size

from ..support.beds import eventually
from ..support.mcp_requests import ACCEPT, initialize, rpc_result
from ..support.server import TRANSPORTS, ok, refused, text_of

pytestmark = pytest.mark.anyio

PNG = b"\x89PNG\r\n\x1a\n" + bytes(50)


@pytest.fixture
async def client(server):
    async with server.mcp() as connected:
        yield connected


@pytest.fixture
async def core_client(server):
    async with server.mcp(path="/mcp?tools=core") as connected:
        yield connected


@pytest.mark.parametrize("transport", TRANSPORTS)
async def test_butterboxs_tools_answer_in_its_shapes(server, transport):
    path = f"{server.workspace}/notes/a.txt"
    async with server.mcp(transport) as client:
        written = await client.call_tool("WriteFile", {"path": "notes/a.txt", "content": "é\n", "createDirs": True})
        read = await client.call_tool("ReadFile", {"path": path})
        ran = await client.call_tool(
            "ExecCommand", {"command": "cat; cat a.txt; exit $N", "cwd": "notes", "env": {"N": "3"}}
        )
        with pytest.raises(mcp.MCPError) as unknown:
            await client.call_tool("Teleport", {})
    assert (text_of(written), written.structured_content) == (
        f"wrote 3 bytes to {path}",
        {"path": path, "bytes": 3, "created": True},
    )
    assert (text_of(read), read.structured_content) == ("é\n", {"path": path, "content": "é\n"})
    assert (text_of(ran), ran.is_error) == ("exitCode=3\nstdout:\né\n\nstderr:\n(empty)\nerror: exit status 3", False)
    assert ran.structured_content == {"cwd": f"{server.workspace}/notes", "exitCode": 3, "stdout": "é\n", "stderr": ""}
    assert unknown.value.code == -32602


@pytest.mark.parametrize(
    ("tool", "arguments", "start"),
    [
        ("ReadFile", {"path": " "}, "path is required"),
        ("ExecCommand", {"command": ""}, "command is required"),
        ("ReadFile", {"path": "../x"}, 'path "../x" escapes workspace root "'),
        ("ExecCommand", {"command": "true", "cwd": "/etc"}, 'path "/etc" escapes workspace root "'),
        ("ReadFile", {"path": "missing"}, "read file: "),
        ("WriteFile", {"path": "no/folder", "content": ""}, "write file: "),
        ("WriteFile", {"path": "file/below", "content": "", "createDirs": True}, "create parent dirs: "),
        ("ReadFile", {"path": "file", "colour": 1}, 'validating "arguments": colour'),
        ("ExecCommand", {"command": "true", "timeoutSeconds": "soon"}, 'validating "arguments": timeoutSeconds'),
        ("ExecCommand", {"command": "true", "box": "nobody"}, "There is no box 'nobody'"),
    ],
)
async def test_errors_begin_with_butterboxs_words(server, core_client, tool, arguments, start):
    (server.workspace / "file").touch()
    result = await core_client.call_tool(tool, arguments)
    assert result.is_error
    assert text_of(result).startswith(start)
    assert result.meta["deskbox/code"]


async def test_timeouts_and_signals_are_results(client):
    late = await client.call_tool("ExecCommand", {"command": "echo so far; sleep 600", "timeoutSeconds": 1})
    assert text_of(late) == "exitCode=-1\nstdout:\nso far\n\nstderr:\n(empty)\nerror: command timed out after 1s"
    assert late.structured_content["error"] == "command timed out after 1s"
    killed = await client.call_tool("ExecCommand", {"command": "kill -9 $$"})
    assert (text_of(killed).endswith("\nerror: signal: killed"), killed.structured_content["exitCode"]) == (True, -1)


async def test_arguments_may_arrive_as_strings_or_nulls(client):
    arguments = {
        "command": "echo $COLOR",
        "timeoutSeconds": "5",
        "background": "false",
        "env": '{"COLOR":"teal"}',
        "cwd": None,
    }
    assert (await client.call_tool("ExecCommand", arguments)).structured_content["stdout"] == "teal\n"


async def test_schemas_are_flat_and_the_list_is_small(client):
    listed = await client.list_tools()
    assert len(listed.tools) <= 20
    assert len(listed.model_dump_json(by_alias=True, exclude_none=True)) <= 14_000
    for tool in listed.tools:
        assert re.fullmatch(r"\w{1,30}", tool.name)
        assert tool.annotations.read_only_hint == tool.name.startswith(("Read", "List", "Search"))
        for schema in filter(None, (tool.input_schema, tool.output_schema)):
            assert schema["type"] == "object"
            assert not re.search(r"\$ref|anyOf|oneOf|allOf", json.dumps(schema))
            for part in schema["properties"].values():
                assert part["type"] in ("string", "integer", "number", "boolean", "object") or "items" in part


async def test_truncated_output_says_how_to_get_the_rest_and_the_rest_fits(client):
    whole = "".join(f"é{number}€\n" for number in range(1, 20001))
    cut = (await client.call_tool("ExecCommand", {"command": "seq -f 'é%g€' 20000; echo oops >&2"})).structured_content
    head, hint, tail = re.fullmatch(
        r"(.*)\n\.\.\. output truncated \.\.\.\n(\[.*?\])\n(.*)", cut["stdout"], re.DOTALL
    ).groups()
    assert (cut["stderr"], whole.endswith(tail), 17_500 < json_size(head + tail) <= 18_000) == ("oops\n", True, True)
    page = {"more": True, "stdoutOffset": int(re.search(r"stdoutOffset=(\d+)", hint)[1]), "stderrOffset": 0}
    while page["more"]:
        offsets = {name: page[name] for name in ("stdoutOffset", "stderrOffset")}
        page = (await client.call_tool("ReadProcess", {"processId": cut["processId"], **offsets})).structured_content
        head += page["stdout"]
    assert head == whole


async def test_a_background_command_is_polled_fed_and_listed(client):
    arguments = {"command": "echo one; read word; echo $word", "background": True, "keepStdinOpen": True}
    handle = {"processId": (await client.call_tool("ExecCommand", arguments)).structured_content["processId"]}
    first = await client.call_tool("ReadProcess", {**handle, "waitSeconds": 600, "untilOutput": True})
    assert text_of(first) == "running\nstdout:\none\n\nstderr:\n(empty)\nnext: stdoutOffset=4 stderrOffset=0"
    assert text_of(await client.call_tool("ReadProcess", {})).startswith(f"{handle['processId']} running")
    await client.call_tool("ControlProcess", {**handle, "stdin": "two\n"})
    last = (await client.call_tool("ReadProcess", {**handle, "waitSeconds": 50, "stdoutOffset": 4})).structured_content
    assert (last["stdout"], last["exitCode"], last["running"]) == ("two\n", 0, False)


@pytest.mark.parametrize("transport", TRANSPORTS)
async def test_cancelling_a_call_ends_its_command_and_not_the_session(server, transport):
    async with server.mcp(transport) as client:
        async with anyio.create_task_group() as calls:
            calls.start_soon(
                client.call_tool, "ExecCommand", {"command": "sleep 600; touch late", "timeoutSeconds": 600}
            )
            (process,) = await anyio.to_thread.run_sync(eventually, server.default.processes)
            calls.cancel_scope.cancel()
        assert (await client.list_tools()).tools
        assert (await anyio.to_thread.run_sync(server.default.finish, process))["process"]["cancelled"]
    assert not (server.workspace / "late").exists()


async def test_an_image_is_an_image_and_other_binaries_are_refused(server, client):
    (server.workspace / "picture").write_bytes(PNG)
    (server.workspace / "program").write_bytes(b"\x7fELF" + bytes(50))
    result = await client.call_tool("ReadFile", {"path": "picture"})
    (image,) = result.content
    assert (image.mime_type, base64.b64decode(image.data), result.structured_content) == ("image/png", PNG, None)
    assert "is binary" in text_of(await client.call_tool("ReadFile", {"path": "program"}))


@pytest.mark.parametrize("body", [b"\0\xff", b"1 0 obj"])
async def test_reading_a_pdf_points_to_the_browser(server, client, body):
    (server.workspace / "a #1.pdf").write_bytes(b"%PDF-1.4\n" + body)
    result = await client.call_tool("ReadFile", {"path": "a #1.pdf"})
    assert re.search(r"browser to file:///\S+/a%20%231\.pdf", result.content[-1].text)


async def test_a_long_file_is_read_in_parts_that_join_up(server, client):
    whole = "".join(f"line {number} é\r\n" for number in range(1500))
    (server.workspace / "long").write_bytes(whole.encode("latin-1"))
    long = {"path": "long", "encoding": "latin-1"}
    first = (await client.call_tool("ReadFile", long)).structured_content
    line = int(re.search(r"startLine=(\d+)", first["note"])[1])
    assert first["content"] + text_of(await client.call_tool("ReadFile", long | {"startLine": line})) == whole
    assert text_of(await client.call_tool("ReadFile", long | {"startLine": 3, "lineCount": 1})) == "line 2 é\r\n"


async def test_edits_of_one_file_sent_at_once_all_land(server, client):
    (server.workspace / "a.py").write_text("".join(f"v{number} = 0\n" for number in range(8)))
    async with anyio.create_task_group() as calls:
        for number in range(8):
            calls.start_soon(
                client.call_tool, "EditFile", {"path": "a.py", "oldText": f"v{number} = 0", "newText": f"v{number} = 1"}
            )
    found = text_of(await client.call_tool("SearchFiles", {"pattern": "= 1", "glob": "*.py"}))
    assert found == "\n".join(f"a.py:{number + 1}:v{number} = 1" for number in range(8))


async def test_a_link_cannot_lead_the_core_tools_out_of_the_workspace(server, core_client, tmp_path):
    client, canary = core_client, tmp_path / "canary"
    canary.write_text("pear")
    (server.workspace / "real").write_text("fig")
    for name, target in (("out", canary), ("etc", "/etc"), ("in", "real")):
        (server.workspace / name).symlink_to(target)
    for tool, arguments in (
        ("ReadFile", {"path": "out"}),
        ("WriteFile", {"path": "out", "content": "x"}),
        ("ReadFile", {"path": "etc/passwd"}),
    ):
        assert "escapes workspace root" in text_of(await client.call_tool(tool, arguments))
    assert (canary.read_text(), text_of(await client.call_tool("ReadFile", {"path": "in"}))) == ("pear", "fig")


async def test_an_agent_makes_uses_and_deletes_a_box(server, client):
    await client.call_tool("ManageBox", {"action": "create", "box": "web", "network": "none", "labels": {"a": "b"}})
    assert (await client.call_tool("ExecCommand", {"box": "web", "command": "hostname"})).structured_content[
        "stdout"
    ] == "web\n"
    assert text_of(await client.call_tool("ManageBox", {"action": "pause", "box": "web"})) == "box web is paused"
    assert 'web paused /workspace host {"a": "b"}' in text_of(await client.call_tool("ListBoxes", {}))
    assert "Resume it" in text_of(await client.call_tool("ReadFile", {"box": "web", "path": "x"}))
    assert "memoryMb cannot" in text_of(
        await client.call_tool("ManageBox", {"action": "start", "box": "web", "memoryMb": 99})
    )
    assert text_of(await client.call_tool("ManageBox", {"action": "delete", "box": "web"})) == "box web is gone"


async def test_a_bound_endpoint_reaches_one_box_with_the_chosen_tools(server, box):
    async with server.mcp(path=f"{box.path}/mcp?tools=core", token=server.owner_token) as client:
        assert [tool.name for tool in (await client.list_tools()).tools] == ["ReadFile", "WriteFile", "ExecCommand"]
        assert (await client.call_tool("ExecCommand", {"command": "hostname"})).structured_content[
            "stdout"
        ] == f"{box.name}\n"
        assert (await client.call_tool("ExecCommand", {"command": "true", "box": "default"})).is_error
    assert "core, files" in refused(
        server.agent.post("/mcp?tools=croe", json=initialize(), headers=ACCEPT), 400, "invalid_request"
    )


@pytest.mark.parametrize("transport", ["handshake", "stdio"])
async def test_the_prompt_lists_the_installed_software(server, transport):
    server.default.output("printf '#!/bin/sh' > /usr/local/bin/glab; chmod +x /usr/local/bin/glab")
    async with server.mcp(transport) as client:
        (message,) = (await client.get_prompt("exec_task", {"task": " fix it "})).messages
    installed = re.search(r"Installed: (.*)\.", message.content.text)[1].split(", ")
    assert "glab" in installed
    assert ("rclone" in installed) == server.default.succeeds("command -v rclone")
    assert message.content.text.endswith("\n\nYour task:\nfix it")


@pytest.mark.parametrize("revision", ["2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25"])
@pytest.mark.parametrize("path", ["/mcp", "/mcp/"])
def test_every_earlier_revision_initializes_with_no_redirect(server, revision, path):
    assert rpc_result(server.agent.post(path, json=initialize(revision), headers=ACCEPT))["protocolVersion"] == revision


def test_a_long_call_is_kept_alive_with_pings_and_then_answered(server):
    headers = {
        **ACCEPT,
        "Mcp-Session-Id": server.agent.post("/mcp", json=initialize(), headers=ACCEPT).headers["mcp-session-id"],
    }
    server.agent.post("/mcp", json={"jsonrpc": "2.0", "method": "notifications/initialized"}, headers=headers)
    params = {"name": "ExecCommand", "arguments": {"command": "mkfifo go; cat go", "timeoutSeconds": 600}}
    call = {"jsonrpc": "2.0", "id": 2, "method": "tools/call", "params": params}
    with server.agent.stream("POST", "/mcp", json=call, headers=headers) as response:
        lines = response.iter_lines()
        assert (next(lines), response.headers["content-type"]) == (": ping", "text/event-stream")
        server.default.output("echo done > go", cwd=str(server.workspace))
        (data,) = (line for line in lines if line.startswith("data: "))
    assert json.loads(data[6:])["result"]["structuredContent"]["stdout"] == "done\n"


def test_abandoned_sessions_make_way_and_cost_no_other_token_its_own(server):
    def session_of(client):
        return {
            **ACCEPT,
            "Mcp-Session-Id": client.post("/mcp", json=initialize(), headers=ACCEPT).headers["mcp-session-id"],
        }

    def ping(client, headers):
        return client.post("/mcp", json={"jsonrpc": "2.0", "id": 2, "method": "ping"}, headers=headers).status_code

    careless = server.client(ok(server.owner.post("/v1/tokens", json={}))["token"])
    other, abandoned, used = session_of(server.agent), session_of(careless), session_of(careless)
    for number in range(MAX_SESSIONS_PER_TOKEN):
        session_of(careless)
        assert number % 100 or ping(careless, used) == 200
    assert [ping(server.agent, other), ping(careless, abandoned), ping(careless, used)] == [200, 404, 200]


def test_a_session_belongs_to_the_token_that_opened_it(server):
    session = server.owner.post("/mcp", json=initialize(), headers=ACCEPT).headers["mcp-session-id"]
    ping, headers = {"jsonrpc": "2.0", "id": 2, "method": "ping"}, {**ACCEPT, "Mcp-Session-Id": session}
    assert server.agent.post("/mcp", json=ping, headers=headers).status_code == 404
    assert server.owner.post("/mcp", json=ping, headers=headers).status_code == 200


async def test_create_dirs_is_suggested_only_where_it_helps(server, client):
    assert "createDirs" in text_of(await client.call_tool("WriteFile", {"path": "new/file", "content": ""}))
    assert "createDirs" not in server.default.post("/files/write", path="/proc/file", content="").text


async def test_a_read_notes_another_encoding_and_a_start_past_the_end(server, client):
    (server.workspace / "old").write_bytes(b"caf\xe9\n")
    read = await client.call_tool("ReadFile", {"path": "old"})
    assert [block.text for block in read.content] == ["café\n", read.structured_content["note"]]
    assert "cp1252, which is a guess" in read.structured_content["note"]
    for content, start in (("a\nb\n", 3), ("a\nb", 3), ("a\nb\n", 99)):
        (server.workspace / "two").write_text(content)
        read = await client.call_tool("ReadFile", {"path": "two", "startLine": start})
        assert (read.structured_content["content"], "has 2 lines" in text_of(read)) == ("", True)
