"""Templates and their setup commands."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from ..support.beds import DEADLINE, eventually
from ..support.server import Box, ok, refused, text_of
from ..support.templates import RANDOM, define


def test_a_template_supplies_defaults_and_allows_an_agent_its_settings(new_server):
    server = new_server("--network=none", "--processes=100").start()
    define(
        server,
        "roomy",
        env={"A": "template", "B": "template"},
        limits={"processes": 500},
        network="public",
        host_ports=[5432],
    )
    box = Box(server, ok(server.agent.post("/v1/boxes", json={"template": "roomy", "env": {"B": "box"}})))
    assert (box.output("echo $A $B"), box.info["limits"]["processes"], box.info["host_ports"]) == (
        "template box",
        500,
        [5432],
    )
    refused(server.agent.post("/v1/boxes", json={"template": "roomy", "limits": {"processes": 501}}), 403, "forbidden")
    refused(server.agent.put("/v1/templates/mine", json={}), 403, "forbidden")
    refused(server.agent.post("/v1/images/pull", json={"name": "public"}), 403, "forbidden")
    assert ok(server.agent.get("/v1/templates/roomy"))["template"] is None
    ok(server.owner.delete("/v1/templates/roomy"))
    server.stop()
    server.start().cli("start", box.name)
    assert box.output("echo $A") == "template"
    assert "base, python, node, go" in refused(
        server.agent.post("/v1/boxes", json={"template": "roomy"}), 404, "template_not_found"
    )


def test_set_up_installs_on_the_host_image_and_is_kept_across_restarts(new_server):
    server = new_server().start()
    setup = [f"echo echo $({RANDOM}) > /usr/local/bin/tool; chmod +x /usr/local/bin/tool"]
    define(server, "tooled", setup=setup, start=["sleep 600"])
    said = server.create(template="tooled").output("tool")
    server.stop()
    server.env["DESKBOX_TEMPLATE"] = "tooled"
    assert server.start().default.output("tool") == said
    refused(server.owner.delete("/v1/templates/tooled"), 409, "in_use")
    define(server, "tooled", setup=setup, start=["sleep 700"])
    server.stop()
    server.start()
    eventually(lambda: server.default.state == "running")


@pytest.mark.parametrize(
    ("command", "words"),
    [("seq 5000; echo broken >&2; exit 4", "exited with 4"), ("echo broken; sleep 600", "more than 1 s")],
)
def test_a_failed_set_up_shows_the_owner_its_last_output_and_leaves_nothing(server, command, words):
    define(server, "faulty", setup=["true", command], setup_timeout_seconds=1)
    said = refused(server.owner.post("/v1/boxes", json={"template": "faulty"}), 500, "setup_failed")
    assert (words in said, said.endswith("\nbroken"), len(said) < 3000) == (True, True, True)
    assert "broken" in server.cli("template", "build", "faulty").stderr.splitlines()
    # The commands and their output may hold secrets, and an image's own shell would be handed them.
    said = refused(server.agent.post("/v1/boxes", json={"template": "faulty"}), 500, "setup_failed")
    assert ("command 2" in said, "broken" in said + server.log) == (True, False)
    refused(server.agent.post("/v1/boxes", json={"template": "faulty", "image": "theirs"}), 403, "forbidden")
    assert (list(server.home.glob("boxes/*/*")), ok(server.owner.get("/v1/images"))["images"]) == ([], [])
    ok(server.owner.delete("/v1/templates/faulty"))


@pytest.mark.parametrize("command", ["echo TOKEN=plum (", "f() plum", f"echo {'plum ' * 600} ("], ids=len)
def test_a_syntax_error_in_a_setup_command_does_not_quote_the_command(server, command):
    define(server, "faulty", setup=[command])
    message = refused(server.agent.post("/v1/boxes", json={"template": "faulty"}), 500, "setup_failed")
    assert ("command 1 exited with 2" in message, "plum" in message) == (True, False)
    ok(server.owner.delete("/v1/templates/faulty"))


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
def test_an_interrupted_setup_does_not_count_as_complete(new_server, number):
    server = new_server().start()
    define(server, "slow", setup=["touch begun; sleep 600"])
    with ThreadPoolExecutor() as pool:
        pool.submit(server.owner.post, "/v1/boxes", json={"template": "slow"})
        eventually(lambda: list(server.home.glob("boxes/*/layer/root/upper/workspace/begun")))
        server.stop(number)
    server.start()
    assert [box["name"] for box in ok(server.owner.get("/v1/boxes"))["boxes"]] == ["default"]
    assert (list(server.home.glob("boxes/*/*")), ok(server.owner.get("/v1/images"))["images"]) == ([], [])


def test_a_box_that_waits_for_its_set_up_can_be_deleted_and_does_not_age(new_server):
    server = new_server().start()
    define(server, "endless", setup=["sleep 600"])
    define(server, "slow", setup=["sleep 1"])
    with ThreadPoolExecutor() as pool:
        creating = pool.submit(server.owner.post, "/v1/boxes", json={"name": "late", "template": "endless"})
        eventually(lambda: list(server.home.glob("boxes/*/instance.json")))
        ok(server.owner.delete("/v1/boxes/late"))
        refused(creating.result(), 404, "box_not_found")
    info = server.create(name="late", template="slow", lifetime_seconds=600).info
    assert info["expires_at"] - info["created_at"] > 601


def test_start_commands_run_once_at_each_start_and_come_back_with_the_server(new_server):
    server = new_server().start()
    define(server, "service", start=["echo started >> log; echo up; exec sleep 600"])
    box, stopped = server.create(template="service"), server.create(template="service")

    def starts():
        eventually(lambda: box.get("/processes/start-1").is_success)
        ok(box.get("/processes/start-1/output", wait=DEADLINE))
        return box.output("wc -l < log")

    assert starts() == "1"
    ok(stopped.post("/stop"))
    for number, expected in ((signal.SIGKILL, "1"), (signal.SIGTERM, "2")):
        server.stop(number)
        server.start()
        assert (starts(), stopped.state) == (expected, "stopped")
    for each in (box, stopped):  # as when the machine shuts down, and ends the boxes before the server
        ok(each.post("/start"))
        os.kill(each.outer_pid, signal.SIGKILL)
    eventually(lambda: box.state == stopped.state == "stopped")
    ok(stopped.post("/stop"))
    server.stop()
    server.start()
    eventually(lambda: box.state == "running")
    assert stopped.state == "stopped"
    idle = server.create(template="service", idle_timeout_seconds=0.2)
    eventually(lambda: idle.state == "stopped")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_the_command_line_reads_templates_as_people_save_them(server, tmp_path, encoding):
    file = tmp_path / "mine.toml"
    file.write_bytes('description = "Žluť"\r\nstart = ["true"]\r\n[env]\r\nA = "é"\r\n'.encode(encoding))
    assert server.cli("template", "add", "python", file).returncode == 0
    assert "Žluť" in server.cli("template", "ls").stdout
    assert (
        server.cli("template", "add", "copy", "-", input=server.cli("template", "show", "python").stdout).returncode
        == 0
    )
    assert server.create(template="copy").output("echo $A") == "é"
    assert server.cli("template", "rm", "python", "copy").returncode == 0
    assert "python:3.12" in server.cli("template", "ls").stdout
    assert server.cli("create", "--template=python", "--image=host").returncode == 0
    for name, text, words in (("a", "setpu = []", "setpu"), ("a", "= 1", "TOML"), ("A B", "", "small letters")):
        assert words in server.cli("template", "add", name, "-", input=text).stderr
    assert "built in" in server.cli("template", "rm", "python").stderr


@pytest.mark.anyio
async def test_an_agent_finds_and_uses_templates_over_mcp(server):
    async with server.mcp() as client:
        assert "templates: base, python" in text_of(await client.call_tool("ListBoxes", {}))
        await client.call_tool("ManageBox", {"action": "create", "box": "plain", "template": "base"})
    assert ok(server.owner.get("/v1/boxes/plain"))["template"] == "base"
