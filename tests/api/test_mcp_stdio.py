"""`deskbox mcp` and `deskbox connect --write`, and the progress and instructions that every transport carries."""

import contextlib
import json
import os
import pty
import signal
import subprocess
import tomllib

import anyio
import pytest

from tests.support.beds import eventually
from tests.support.cli import stdout_of
from tests.support.mcp_requests import initialize
from tests.support.server import DEADLINE, TRANSPORTS, ok, text_of


class Stdio:
    """`deskbox mcp`, driven line by line."""

    def __init__(self, process):
        self.process = process

    def send(self, **message):
        self.process.stdin.write(json.dumps({"jsonrpc": "2.0", **message}) + "\n")
        self.process.stdin.flush()

    def receive(self):
        return json.loads(self.process.stdout.readline())

    def start_command(self, number, command):
        self.send(id=number, method="tools/call", params={"name": "ExecCommand", "arguments": {"command": command}})


@contextlib.contextmanager
def stdio(server, *flags, cwd=None):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(
        [*server.program, "mcp", *flags], env=server.env, cwd=cwd or server.workspace, **pipes
    ) as run:
        yield Stdio(run)


def test_the_handshake_needs_no_server_and_bad_lines_end_nothing(server):
    with stdio(server, "--box", "default") as client:
        os.kill(server.process.pid, signal.SIGSTOP)
        try:
            client.send(**initialize("2025-03-26"))
            offer = client.receive()["result"]
        finally:
            os.kill(server.process.pid, signal.SIGCONT)
        assert (offer["protocolVersion"], "Deskbox box" in offer["instructions"]) == ("2025-03-26", True)
        for line, code in [("{", -32700), ("[]", -32600), ('{"id": 5, "method": "resources/list"}', -32601)]:
            client.process.stdin.write(line + "\n")
            client.send(id=6, method="ping")
            assert (client.receive()["error"]["code"], client.receive()["result"]) == (code, {})
        client.send(id=7, method="tools/call", params={"name": "Nö\n"})
        assert "unknown tool" in client.receive()["error"]["message"]
        client.send(id="list", method="tools/list")
        assert list(client.receive()["result"]) == ["tools"]


def test_it_imports_no_sdk(server):
    done = server.cli("mcp", "--box", "default", env={"PYTHONPROFILEIMPORTTIME": "1"})
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "argparse" in imported
    assert not imported & {"asyncio", "anyio", "pydantic", "mcp", "httpx2", "tomlkit"}


def test_a_cancelled_call_ends_its_command_and_gets_no_response(box):
    with stdio(box.server, "--box", box.name) as client:
        client.start_command(1, "sleep 600")
        eventually(lambda: box.succeeds("pgrep -x sleep"))
        client.send(method="notifications/cancelled", params={"requestId": 1})
        eventually(lambda: not box.succeeds("pgrep -x sleep"))
        client.start_command(2, "true")
        assert client.receive()["id"] == 2


@pytest.mark.parametrize("is_home", [False, True])
def test_the_client_can_name_the_project_but_not_share_the_home(server, is_home):
    (project := server.workspace / "my project").mkdir()
    with stdio(server, "--client-root", cwd="/") as client:
        request = initialize()
        request["params"]["capabilities"] = {"roots": {}}
        client.send(**request)
        client.receive()
        client.send(method="notifications/initialized")
        question = client.receive()
        assert question["method"] == "roots/list"
        client.start_command(2, "pwd")
        client.send(id=question["id"], result={"roots": [{"uri": (server.user_home if is_home else project).as_uri()}]})
        result = client.receive()["result"]["structuredContent"]
        assert result["stdout"] == ("/workspace\n" if is_home else f"{project}\n")
        assert ("Tell your user:" in result.get("note", "")) == is_home
        client.start_command(3, "true")
        assert "note" not in client.receive()["result"]["structuredContent"]


def test_tools_are_listed_and_progress_is_sent_while_the_box_is_being_set_up(server, tmp_path):
    (tmp_path / "deskbox.toml").write_text('setup = ["until [ -e gate ]; do sleep 0.05; done"]')
    stdout_of(server.cli("trust", "--yes", cwd=tmp_path))
    with stdio(server, cwd=tmp_path) as client:
        try:
            client.send(id=1, method="tools/list")
            early = client.receive()["result"]
            params = {"name": "ExecCommand", "arguments": {"command": "true"}, "_meta": {"progressToken": "t"}}
            client.send(id=2, method="tools/call", params=params)
            assert client.receive()["params"]["message"] == "Preparing the box"
        finally:
            (tmp_path / "gate").touch()
        while "result" not in (message := client.receive()):
            pass
        assert message["result"]["structuredContent"]["exitCode"] == 0
        client.send(id=3, method="tools/list")
        assert client.receive()["result"] == early


def test_a_call_works_with_a_template_that_is_for_the_project_alone(server, monkeypatch):
    monkeypatch.setitem(server.env, "DESKBOX_TEMPLATE", "plain")
    ok(server.owner.put("/v1/templates/plain", json={"env": {"FRUIT": "fig"}}))
    try:
        with stdio(server) as client:
            client.start_command(1, "echo $FRUIT")
            assert "fig" in client.receive()["result"]["content"][0]["text"]
    finally:
        ok(server.owner.delete("/v1/templates/plain"))


@pytest.mark.anyio
async def test_every_transport_has_instructions_and_reports_progress(server):
    async def check(transport):
        async def on_progress(progress, total, message):
            assert progress > 0
            (server.workspace / transport).touch()

        async with server.mcp(transport) as client:
            assert "Deskbox box" in client.instructions
            arguments = {
                "command": f"until [ -e {transport} ]; do sleep 0.05; done; echo told",
                "timeoutSeconds": DEADLINE,
            }
            result = await client.call_tool("ExecCommand", arguments, progress_callback=on_progress)
            assert "told" in text_of(result)

    async with anyio.create_task_group() as clients:
        for transport in TRANSPORTS:
            clients.start_soon(check, transport)


def test_writing_twice_makes_one_token_and_a_broken_file_none(box, tmp_path):
    def connect(*flags):
        return box.server.cli("connect", "codex", *flags, env={"CODEX_HOME": str(tmp_path)})

    def tokens():
        return [token for token in ok(box.server.owner.get("/v1/tokens"))["tokens"] if token["box_id"] == box.id]

    (path := tmp_path / "config.toml").write_text("model = \n")
    refusal = connect("--write", "--box", box.name)
    assert (refusal.returncode, "line 1" in refusal.stderr, tokens()) == (1, True, [])
    path.write_text("# mine\n")
    assert "Add --write" in connect("--own-tools", "off").stderr
    first = connect("--write", "--box", box.name)
    assert (first.stdout, "--own-tools off" in first.stderr) == (f"Wrote {path}\n", True)
    assert stdout_of(connect("--write", "--box", box.name)).startswith("Nothing had to change")
    path.write_text(path.read_text().replace('/mcp"', '/mcp?tools=core"'))
    assert stdout_of(connect("--write", "--box", box.name)).startswith("Nothing had to change")
    assert len(tokens()) == 1
    assert list(tomllib.loads(path.read_text())) == ["mcp_servers"]
    stdout_of(connect("--own-tools", "off"))
    assert tomllib.loads(path.read_text())["features"]["shell_tool"] is False
    stdout_of(connect("--remove"))
    assert path.read_text().strip() == "# mine"


@pytest.mark.parametrize("answer", ["y", ""])
def test_on_a_terminal_the_rules_are_offered(server, tmp_path, answer):
    keyboard, terminal = pty.openpty()
    os.write(keyboard, f"{answer}\n".encode())
    (path := tmp_path / "config.toml").write_text("# mine\n")
    argv, env = [*server.program, "connect", "codex", "--stdio", "--write"], server.env | {"CODEX_HOME": str(tmp_path)}
    subprocess.run(argv, env=env, stdin=terminal, stdout=terminal, stderr=terminal, check=True)
    os.close(terminal)
    os.close(keyboard)
    written = tomllib.loads(path.read_text())
    assert ("deskbox" in written["mcp_servers"], "features" in written) == (True, answer == "y")
    assert (server.home / "codex.config.toml.backup").read_text() == "# mine\n"
