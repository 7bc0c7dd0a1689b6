"""The command line, against a running server."""

import http.server
import json
import os
import shlex
import signal
import subprocess
import sys
import threading
import tomllib

import mcp
import pytest

from deskbox.cli.commands.mcp import CLIENTS

from ..support.beds import DEADLINE
from ..support.cli import stdout_of
from ..support.server import ok, text_of


def test_a_boxs_whole_life(server):
    (server.workspace / "given").write_text("fig")
    flags = ["-v", ".:/data:ro", "-e", "A=b=c", "-l", "team=x", "--network", "none", "--processes", "99"]
    assert stdout_of(server.cli("create", "web", *flags)) == "web\n"
    assert stdout_of(server.cli("exec", "web", "cat /data/given; echo $A; touch /data/x; true")) == "figb=c\n"
    assert json.loads(stdout_of(server.cli("inspect", "web")))["limits"]["processes"] == 99
    for action, state in (("pause", "paused"), ("resume", "running"), ("stop", "stopped"), ("start", "running")):
        assert stdout_of(server.cli(action, "web")) == f"web is {state}\n"
        _, row = stdout_of(server.cli("ls", "-l", "team=x")).splitlines()
        assert row.split()[::2] == ["web", state, "host", "/workspace"]
        assert " none " in row
    removed = server.cli("rm", "--json", "nobody", "web")
    assert (removed.returncode, json.loads(removed.stdout)["errors"][0]["code"]) == (1, "box_not_found")
    assert [box["name"] for box in json.loads(stdout_of(server.cli("ls", "--json")))["boxes"]] == ["default"]
    assert os.listdir(server.workspace) == ["given"]


@pytest.mark.parametrize(
    ("args", "status"),
    [
        (["default", "exit 42"], 42),
        (["default", "--", "sh", "-c", "kill $$"], 143),
        (["--timeout", "0.1", "default", "sleep 600"], 124),
        (["nobody", "true"], 125),
        (["default"], 125),
    ],
)
def test_exec_passes_the_exit_code_through(server, args, status):
    assert server.cli("exec", *args).returncode == status


def test_exec_pipes_exact_bytes_both_ways(server):
    data = os.urandom(5_000_000)
    done = server.cli("exec", "default", "cat; printf oops >&2", input=data, text=False)
    assert (done.stdout == data, done.stderr) == (True, b"oops")
    result = json.loads(server.cli("exec", "--json", "default", "echo hi; exit 2").stdout)
    assert (result["stdout"], result["exit_code"]) == ("hi\n", 2)


def test_ctrl_c_ends_the_command_in_the_box(server):
    argv = [*server.program, "exec", "default", "echo up; sleep 600"]
    with subprocess.Popen(argv, env=server.env, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE) as running:
        running.stdout.readline()
        running.send_signal(signal.SIGINT)
        assert running.wait(DEADLINE) == 130
    assert server.default.finish(server.default.processes()[0])["process"]["exit_code"] == -signal.SIGINT


def test_cp_copies_files_and_folders_both_ways(box, tmp_path):
    (tree := tmp_path / "tree é").mkdir()
    (tree / "run").write_bytes(os.urandom(3_000_000))
    (tree / "run").chmod(0o755)
    (tree / "link").symlink_to("/etc/hostname")
    for source, target in (
        (tree, f"{box.name}:"),
        (tree / "run", f"{box.name}:new/renamed"),
        (f"{box.name}:tree é", tmp_path / "back"),
    ):
        stdout_of(box.server.cli("cp", source, target))
    stdout_of(box.server.cli("cp", f"{box.name}:new/renamed", tmp_path))
    assert subprocess.run(["diff", "-r", "--no-dereference", tree, tmp_path / "back"]).returncode == 0
    assert (
        (tmp_path / "renamed").read_bytes() == (tree / "run").read_bytes(),
        os.access(tmp_path / "renamed", os.X_OK),
    ) == (True, True)
    for args, words in (
        ([tmp_path / "absent", f"{box.name}:"], "No such file"),
        (["a", "b"], "BOX:PATH"),
        ([f"{box.name}:absent", "."], "not found"),
    ):
        failed = box.server.cli("cp", *args)
        assert (failed.returncode, words in failed.stderr) == (1, True), failed.stderr


@pytest.mark.anyio
@pytest.mark.parametrize("name", [name for name in CLIENTS if name != "e2b"])
@pytest.mark.parametrize("flags", [(), ("--stdio",)])
async def test_each_printed_configuration_works_and_is_not_the_owners(server, name, flags):
    printed = stdout_of(server.cli("connect", name, *flags))
    assert server.owner_token not in printed
    if name == "claude-code":
        words = shlex.split(printed)
        entry = (
            {"command": words[words.index("--") + 1], "args": words[words.index("--") + 2 :]}
            if flags
            else {"url": words[6], "headers": dict([words[8].split(": ")])}
        )
    else:
        (servers,) = (tomllib if name == "codex" else json).loads(printed).values()
        entry = servers["deskbox"]
    if name == "opencode" and flags:
        entry = {"command": entry["command"][0], "args": entry["command"][1:]}
    if "command" in entry:
        args = [arg.replace("${workspaceFolder}", str(server.workspace)) for arg in entry["args"]]
        connection = mcp.Client(mcp.StdioServerParameters(command=entry["command"], args=args, cwd=server.workspace))
    else:
        token = (entry.get("headers") or entry["http_headers"])["Authorization"].removeprefix("Bearer ")
        connection = server.mcp(path=(entry.get("url") or entry["httpUrl"]).removeprefix(server.url), token=token)
    async with connection as client:
        assert (await client.call_tool("ExecCommand", {"command": "true"})).structured_content["cwd"] == str(
            server.workspace
        )


def test_a_configuration_for_one_box_carries_a_box_token(box):
    entry = json.loads(stdout_of(box.server.cli("connect", "cursor", "--box", box.name)))["mcpServers"]["deskbox"]
    remote = {"DESKBOX_URL": box.server.url, "DESKBOX_TOKEN": entry["headers"]["Authorization"].split()[1]}
    assert [row.split()[0] for row in stdout_of(box.server.cli("ls", env=remote)).splitlines()] == ["NAME", box.name]
    assert "DESKBOX_TOKEN" in box.server.cli("ls", env={"DESKBOX_URL": box.server.url}).stderr


def test_a_project_does_not_take_a_box_that_an_agent_put_under_its_name(server):
    stdout_of(server.cli("mcp"))
    (name,) = (box["name"] for box in ok(server.owner.get("/v1/boxes"))["boxes"] if box["name"] != "default")
    ok(server.owner.delete(f"/v1/boxes/{name}"))
    ok(server.agent.post("/v1/boxes", json={"name": name}))
    assert f"deskbox rm {name}" in server.cli("mcp").stderr


def test_an_explicit_home_overrides_the_url_and_a_malformed_token_is_a_clear_error(server):
    assert "default" in server.cli("ls", "--home", server.home, env={"DESKBOX_URL": "http://127.0.0.1:1"}).stdout
    assert "default" in server.cli("ls", env={"DESKBOX_HOME": f'"{server.home}"'}).stdout
    assert server.cli("ls", env={"DESKBOX_TOKEN": "dbx_ab…"}).stderr.endswith("Copy it again.\n")


def test_ls_imports_nothing_heavy(server):
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "deskbox", "ls"], env=server.env, capture_output=True, text=True
    )
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "argparse" in imported
    assert not imported & {"asyncio", "pydantic", "mcp", "fastapi", "rich", "psutil"}


def test_exec_fails_when_output_was_lost(server):
    process = {"exit_code": 0, "out_of_memory": False, "timed_out": False}
    events = [
        {"type": "start", "process": {"id": "1"}},
        {"type": "gap", "stream": "stdout", "bytes": 5},
        {"type": "exit", "process": process},
    ]

    class Lossy(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            self.wfile.write(b"HTTP/1.0 200 OK\r\n\r\n" + "\n".join(map(json.dumps, events)).encode())

    with http.server.HTTPServer(("127.0.0.1", 0), Lossy) as lossy:
        threading.Thread(target=lossy.handle_request, daemon=True).start()
        # With no settings to compare, the command is the only request.
        env = {"DESKBOX_URL": f"http://127.0.0.1:{lossy.server_port}", "DESKBOX_BROWSER_ARGS": ""}
        done = server.cli("exec", "default", "true", env=env)
    assert (done.returncode, "5 bytes of stdout were lost" in done.stderr) == (125, True)


def test_cp_keeps_the_dots_in_a_name(box, tmp_path):
    (tmp_path / "back").mkdir()
    (tmp_path / "v1..v2.diff").write_text("fig")
    stdout_of(box.server.cli("cp", tmp_path / "v1..v2.diff", f"{box.id}:"))
    stdout_of(box.server.cli("cp", f"{box.id}:v1..v2.diff", tmp_path / "back"))
    assert os.listdir(tmp_path / "back") == ["v1..v2.diff"]
    stdout_of(box.server.cli("cp", f"{tmp_path}/back/..", f"{box.id}:up/"))
    assert box.output("ls up") == "back\nv1..v2.diff"


@pytest.mark.anyio
async def test_a_connected_project_does_not_move_to_a_box_that_an_agent_put_in_its_place(server):
    async with server.mcp("stdio", stdio_flags=()) as client:
        await client.call_tool("ExecCommand", {"command": "true"})
        (box,) = (box for box in ok(server.owner.get("/v1/boxes"))["boxes"] if box["name"] != "default")
        ok(server.owner.delete(f"/v1/boxes/{box['id']}"))
        ok(server.agent.post("/v1/boxes", json={"name": box["name"]}))
        assert "like a box's id" in server.agent.post("/v1/boxes", json={"name": box["id"]}).text
        assert "An agent made" in text_of(await client.call_tool("ExecCommand", {"command": "true"}))


@pytest.mark.parametrize("command", ["diff", "apply", "discard"])
def test_a_boxs_name_given_as_a_path_is_not_taken_for_no_changes(box, command):
    done = box.server.cli(command, box.name)
    assert (done.returncode, f"-b {box.name}" in done.stderr) == (1, True)


def test_a_secret_for_localhost_is_refused_since_it_would_never_be_inserted(server):
    done = server.cli("secret", "add", "shop", "--host", "LOCALHOST:8443", input="a-long-enough-value")
    assert (done.returncode, "host port" in done.stderr) == (1, True)
    assert "shop" not in server.cli("secret", "ls").stdout


@pytest.mark.anyio
async def test_the_containers_setting_reaches_a_project_box_that_exists(server, monkeypatch):
    for setting, exit_code in (("false", 1), ("true", 0)):
        monkeypatch.setitem(server.env, "DESKBOX_CONTAINERS", setting)
        async with server.mcp("stdio", stdio_flags=()) as client:
            result = await client.call_tool("ExecCommand", {"command": "unshare --user true"})
        assert result.structured_content["exitCode"] == exit_code
