"""What makes the MCP tools work well for a model: results that clients keep whole, slow commands, and short lists."""

import json
import re

import anyio
import pytest

from ..support.server import ok, refused, text_of

pytestmark = pytest.mark.anyio

CORE = "/mcp?tools=core"
BAR = r"""for i in $(seq 3000); do printf '\r\033[32m%s/3000\033[0m %080d' $i 0; done; echo; echo installed"""


@pytest.fixture
async def client(server):
    async with server.mcp() as connected:
        yield connected


async def call(client, tool, **arguments):
    """Calls a tool, and checks that its result is within the lowest limits of the clients."""
    result = await client.call_tool(tool, arguments)
    assert len(result.model_dump_json(by_alias=True, exclude_none=True).encode()) <= 40_000
    assert sum(block.text.count("\n") + 1 for block in result.content) <= 2000
    return result


@pytest.mark.parametrize(
    "whole",
    [
        "".join(f'    value_{number} = "what is on line {number}"\n' for number in range(4500)),
        "1\n" * 5000,
        "漢字\x01" * 20_000 + "\nthe end\n",
        "short\n" + "x" * 1_100_000 + "\n",
    ],
    ids=["source", "short lines", "one wide line", "a line over the first read"],
)
async def test_following_the_notes_reads_any_file_whole(server, client, whole):
    (server.workspace / "file").write_text(whole)
    read, position = "", {"startLine": 1}
    while position:
        page = (await call(client, "ReadFile", path="file", **position)).structured_content
        read, position = read + page["content"], dict(re.findall(r"(start\w+)=(\d+)", page.get("note", "")))
    assert read == whole


@pytest.mark.parametrize("command", ["seq 100000", "seq -f '漢字漢字漢字漢字漢字漢字漢字漢字漢字漢字\"%g' 5000"])
async def test_every_tool_fits_long_output(server, client, command):
    await call(client, "Snapshot", action="take", snapshot="before")
    ran = await call(client, "ExecCommand", command=f"{command} | tee out; cat out >&2")
    results = [
        ran,
        await call(client, "ReadProcess", processId=ran.structured_content["processId"]),
        await call(client, "SearchFiles", pattern=".", limit=2000, context=1),
        await call(client, "ReadChanges", snapshot="before", patch=True, paths=["out"]),
        await call(client, "SendTerminal", text="head -n 5000 out\n"),
        await call(client, "ReadTerminal", since=0),
        await call(client, "ReadTerminal", view="scrollback"),
    ]
    for result in results:
        assert not result.is_error
        assert re.search(r"output truncated|there is more|\(cut: ", text_of(result))
        assert "Ask for less" not in text_of(result)  # each tool has its own way to go on


async def test_a_progress_bar_is_one_line_and_its_exact_text_can_be_read(server, client):
    result = await call(client, "ExecCommand", command=BAR)
    shown, handle = f"3000/3000 {'0' * 80}\ninstalled\n", result.structured_content["processId"]
    assert (result.structured_content["stdout"], shown in text_of(result)) == (shown, True)
    assert f"processId={handle}, raw=true" in result.structured_content["note"]
    assert (await call(client, "ReadProcess", processId=handle)).structured_content["stdout"] == shown
    raw = (await call(client, "ReadProcess", processId=handle, raw=True)).structured_content
    assert (raw["stdout"].startswith("\r\x1b[32m1/3000\x1b[0m"), raw["more"]) == (True, True)
    async with server.mcp(path=CORE) as core:
        result = await call(core, "ExecCommand", command=r"printf '1\r\033[1m2'")
    assert (text_of(result), result.structured_content["stdout"]) == (
        "exitCode=0\nstdout:\n2\nstderr:\n(empty)",
        "1\r\x1b[1m2",
    )


async def test_a_slow_command_goes_on_in_the_background_unless_it_has_a_timeout(new_server):
    server = new_server("--background-after-seconds=1", "--spare-boxes=0").start()
    async with server.mcp() as client:
        await call(client, "ExecCommand", command="mkfifo go", timeoutSeconds=60)
        slow = (await call(client, "ExecCommand", command="echo begun; cat go; exit 4")).structured_content
        assert "exitCode" not in slow
        await call(client, "ExecCommand", command="echo finished > go", timeoutSeconds=60)
        rest = (await call(client, "ReadProcess", **dict(re.findall(r"(\w+)=(\w+)", slow["note"])))).structured_content
        assert (slow["stdout"] + rest["stdout"], rest["exitCode"]) == ("begun\nfinished\n", 4)
        ended = (await call(client, "ExecCommand", command="sleep 600", timeoutSeconds=2)).structured_content
        assert ended["error"] == "command timed out after 2s"
    async with server.mcp(path=CORE) as core:
        assert (await call(core, "ExecCommand", command="sleep 1.5")).structured_content["exitCode"] == 0


async def test_file_tools_and_cwd_reach_the_whole_box_but_nothing_that_is_protected(server, tmp_path):
    project, outside = tmp_path / "project", tmp_path / "outside"
    project.mkdir()
    outside.write_text("on the machine")
    (project / ".env").write_text("API_TOKEN=ghp_0123456789abcdefghijklmnopqrstuvwxyz\n")
    (project / ".envrc").write_text("true\n")
    box = server.create(workspace=str(project), mounts=[{"source": str(project)}])
    async with server.mcp(path=f"{box.path}/mcp", token=server.owner_token) as client:
        await call(client, "WriteFile", path="/tmp/note", content="fig")
        await call(client, "EditFile", path="/tmp/note", oldText="fig", newText="pear")
        assert (await call(client, "ExecCommand", command="cat note", cwd="/tmp")).structured_content[
            "stdout"
        ] == "pear"
        assert "/etc/passwd:1:root" in text_of(await call(client, "SearchFiles", path="/etc/passwd", pattern="^root"))
        for root in ("", "/proc/self/root", "/proc/1/root"):
            secret = (await call(client, "ReadFile", path=f"{root}{project}/.env")).structured_content["content"]
            assert ("API_TOKEN=" in secret, "0123456789" in secret) == (True, False)
            assert (await call(client, "ReadFile", path=f"{root}{outside}")).is_error
            await call(client, "WriteFile", path=f"{root}{project}/.envrc", content="false\n")
    assert (project / ".envrc").read_text() == "true\n"


async def test_the_host_runtime_keeps_the_file_tools_in_the_workspace(new_server, tmp_path):
    (tmp_path / "outside").write_text("on the machine")
    async with new_server("--runtime=host", "--spare-boxes=0").start().mcp() as client:
        assert "escapes workspace root" in text_of(await call(client, "ReadFile", path=str(tmp_path / "outside")))


async def test_a_search_shows_context_as_grep_does_and_names_what_it_skipped(server, client):
    for name in ("app/[id]/page.tsx", "node_modules/page.tsx"):
        (server.workspace / name).parent.mkdir(parents=True)
        (server.workspace / name).write_text("a\nhit\nhit\nd\ne\nf\nhit\n")
    assert text_of(await call(client, "SearchFiles", glob="app/[id]/*.tsx")) == "app/[id]/page.tsx"
    found = text_of(await call(client, "SearchFiles", pattern="hit", context=1)).replace("app/[id]/page.tsx", "P")
    assert found.splitlines() == [
        *("P-1-a", "P:2:hit", "P:3:hit", "P-4-d", "--", "P-6-f", "P:7:hit"),
        "[Skipped generated folders: node_modules. Set includeGenerated to look inside.]",
    ]
    answer = ok(server.default.get("/files/search", pattern="^a", context=1))
    assert (answer["matches"][0]["after"], answer["skipped"][0]["reason"]) == (["hit"], "generated")


async def test_several_edits_are_made_in_order_or_not_at_all(server, client):
    file, before = server.workspace / "a.py", "\ufeffé = 1\r\nb = é\r\nc = 3\r\n".encode()
    file.write_bytes(before)
    edits = [{"oldText": "é", "newText": "x", "replaceAll": True}, {"oldText": "b = x\nc = 3\n", "newText": ""}]
    failed = await call(client, "EditFile", path="a.py", edits=[*edits, {"oldText": "c = 3", "newText": "c = 4"}])
    assert ("edit 3 of 3 failed, so none was made" in text_of(failed), file.read_bytes()) == (True, before)
    for mistake in ({}, {"edits": []}, {"oldText": "c"}, {"edits": edits, "oldText": "c", "newText": "d"}):
        assert "give either" in text_of(await call(client, "EditFile", path="a.py", **mistake))
    made = await call(client, "EditFile", path="a.py", edits=json.dumps(edits))
    assert (text_of(made).startswith("made 3 replacements"), file.read_bytes()) == (True, "\ufeffx = 1\r\n".encode())
    swap = [{"old_text": "x", "new_text": "y"}, {"old_text": "1", "new_text": "2"}]
    assert ok(server.default.post("/files/edit", path="a.py", edits=swap))["replacements"] == 2
    assert "edit 1 of 2" in refused(server.default.post("/files/edit", path="a.py", edits=swap), 409, "edit_failed")


async def test_a_connection_is_offered_only_what_works_on_it(server, box):
    async with server.mcp(path=f"{box.path}/mcp?tools=core,snapshots,desktop,boxes") as client:
        tools = {tool.name: tool for tool in (await client.list_tools()).tools}
        assert json.loads(text_of(await call(client, "ListBoxes")))["name"] == box.name
        assert text_of(await call(client, "ManageBox", action="pause")) == f"box {box.name} is paused"
    offered = json.dumps([tool.model_dump(by_alias=True) for tool in tools.values()])
    assert not re.findall(r'"box"|fork|"create"|"image"|ReadProcess|ControlProcess|EditFile', offered)
    assert tools["Snapshot"].input_schema["properties"]["action"]["enum"] == ["take", "rollback", "delete", "undo"]


async def test_a_slow_call_reports_its_latest_line_as_progress(client):
    async with anyio.create_task_group() as calls:

        async def on_progress(progress, total, message):
            if message == "step 2":
                calls.cancel_scope.cancel()

        arguments = {"command": r"printf 'first\nstep 1\rstep 2'; sleep 600", "timeoutSeconds": 60}
        await client.call_tool("ExecCommand", arguments, progress_callback=on_progress)
    assert calls.cancel_scope.cancel_called
