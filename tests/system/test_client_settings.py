"""A setting that is given to a client is applied to the server that it starts or joins, or refused."""

import json
import stat
import tomllib

import mcp
import pytest

from ..support.sdk import run_script
from ..support.server import Server, ok, stop_detached_server, text_of

NO_NETWORK = {"DESKBOX_NETWORK": "none"}
PROXY = {"HTTPS_PROXY": "http://ana:pear@127.0.0.1:1"}
SHOW_NETWORK = """
import deskbox
try:
    with deskbox.Box() as box:
        print(box.info.network)
except deskbox.InvalidRequestError as error:
    print(error)
"""


@pytest.fixture
def unstarted(tmp_path):
    server = Server(tmp_path, env={"DESKBOX_SPARE_BOXES": "0"})
    yield server
    stop_detached_server(server)


@pytest.mark.anyio
async def test_a_printed_configuration_carries_the_shells_settings_and_shows_no_password(unstarted):
    shell = NO_NETWORK | PROXY | {"DESKBOX_PASS_ENV": "FRUIT", "FRUIT": "plum"}
    printed = unstarted.cli("connect", "codex", "--stdio", env=shell).stdout
    assert "pear" not in printed
    assert "plum" not in printed
    assert stat.S_IMODE((unstarted.home / "codex.env.json").stat().st_mode) == 0o600

    entry = tomllib.loads(printed)["mcp_servers"]["deskbox"]
    entry["env"] = {name: unstarted.env[name] for name in ("HOME", "PATH")} | entry["env"]
    async with mcp.Client(mcp.StdioServerParameters(**entry, cwd=unstarted.workspace)) as client:
        assert "plum" in text_of(await client.call_tool("ExecCommand", {"command": "echo $FRUIT"}))
        listed = unstarted.cli("ls", "--json", env=shell)
        assert (listed.stderr, {box["network"] for box in json.loads(listed.stdout)["boxes"]}) == ("", {"none"})
        assert unstarted.cli("create").returncode == 0, "a shell with fewer settings is served"
        assert "HTTP_PROXY" in unstarted.cli("create", env={"HTTP_PROXY": "http://127.0.0.1:2"}).stderr


def test_an_automatic_server_is_replaced_if_nobody_uses_it(unstarted):
    assert run_script(unstarted, SHOW_NETWORK) == "public\n"
    assert run_script(unstarted, SHOW_NETWORK, env=NO_NETWORK) == "none\n"
    name = unstarted.cli("create").stdout.strip()
    assert "DESKBOX_NETWORK" in run_script(unstarted, SHOW_NETWORK, env={"DESKBOX_NETWORK": "allowlist"})
    assert unstarted.cli("exec", name, "true").returncode == 0


def test_every_way_to_join_refuses_a_setting_that_the_server_lacks(server):
    remote = {"DESKBOX_URL": server.url, "DESKBOX_TOKEN": server.agent_token}
    for words, env in [(["mcp"], {}), (["create"], {}), (["create"], remote), (["connect", "cursor"], {})]:
        done = server.cli(*words, env=env | NO_NETWORK)
        assert (done.returncode, "DESKBOX_NETWORK" in done.stderr) == (1, True), words
    assert "DESKBOX_NETWORK" in run_script(server, SHOW_NETWORK, env=NO_NETWORK)
    assert "DESKBOX_REVIEW" in server.cli("mcp", "--box", "default", env={"DESKBOX_REVIEW": "1"}).stderr
    assert "--root" in server.cli("mcp", "--box", "default", "--root", ".").stderr
    assert len(ok(server.owner.get("/v1/boxes"))["boxes"]) == 1

    harmless = PROXY | {"DESKBOX_NETWORK": "Public", "DESKBOX_REVIEW": "1", "MCP_AUTH_TOKEN": server.agent_token}
    harmless["MCP_ADDR"] = server.url.removeprefix("http://")
    name = server.cli("create", env=harmless).stdout.strip()
    stopped = server.cli("stop", name, env=NO_NETWORK)
    assert (stopped.returncode, "DESKBOX_NETWORK" in stopped.stderr) == (0, True)


def test_a_setting_stops_work_in_an_existing_box_only_if_it_confines_boxes(server, box):
    script = f"import deskbox, sys; sys.stderr = sys.stdout; print(deskbox.Box.connect({box.name!r}).run('id').stdout)"
    warning, output = run_script(server, script, env={"DESKBOX_MEMORY_MB": "2048"}).strip().splitlines()
    assert ("DESKBOX_MEMORY_MB" in warning, output.startswith("uid=")) == (True, True)
    ran = server.cli("exec", box.name, "echo hi", env={"DESKBOX_LOG_LEVEL": "debug"})
    assert (ran.stdout, ran.stderr.count("Warning: "), "DESKBOX_LOG_LEVEL" in ran.stderr) == ("hi\n", 1, True)
    stopped = server.cli("exec", box.name, "echo hi", env=NO_NETWORK)
    assert (stopped.returncode, stopped.stdout, "Nothing was done" in stopped.stderr) == (125, "", True)
    for command in ("take", "release", "unshare"):
        assert server.cli(command, box.name, env=NO_NETWORK).returncode == 0
    assert not ok(box.get())["shared"]


@pytest.mark.anyio
async def test_an_mcp_client_is_told_why_its_settings_are_refused(server):
    command, *args = [*server.program, "mcp"]
    stdio = mcp.StdioServerParameters(command=command, args=args, env=server.env | NO_NETWORK, cwd=server.workspace)
    async with mcp.Client(stdio) as client:
        with pytest.raises(mcp.MCPError, match="DESKBOX_NETWORK"):
            await client.list_tools()


def test_an_agent_cannot_guess_tokens_by_comparing_settings(server):
    body = {"variables": {"DESKBOX_OWNER_TOKEN": "guess"}}
    assert ok(server.agent.post("/v1/server/compare-settings", json=body))["lacking"] == []
    assert ok(server.owner.post("/v1/server/compare-settings", json=body))["lacking"] == ["DESKBOX_OWNER_TOKEN"]
