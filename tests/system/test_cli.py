"""The command line as it starts, finds and configures servers."""

import json
import os
import re
import shutil
import signal
import socket

import anyio
import pytest

from ..support.beds import eventually, need_root
from ..support.cli import stdout_of
from ..support.server import SYSTEM_PATH, is_running, refused, stop_detached_server, text_of


@pytest.fixture
def unstarted(new_server):
    server = new_server()
    yield server
    stop_detached_server(server)


@pytest.mark.anyio
async def test_each_project_has_a_lasting_box_on_one_detached_server(unstarted):
    (other := unstarted.folder / "other project").mkdir()
    results = {}

    async def work(folder, **arguments):
        async with unstarted.mcp("stdio", stdio_flags=(), cwd=folder) as client:
            results[folder] = (await client.call_tool("ExecCommand", arguments)).structured_content

    async with anyio.create_task_group() as clients:
        for folder in (unstarted.workspace, other):
            clients.start_soon(
                lambda folder=folder: work(folder, command="pwd > ~/mark; touch made; sleep 600 >/dev/null 2>&1 &")
            )
    for folder in (unstarted.workspace, other):
        await work(folder, command=f"cat ~/mark; pgrep -cx sleep; ls '{unstarted.folder}'; sudo stat -c %U made")
        assert results[folder]["stdout"] == f"{folder}\n1\n{folder.name}\nuser\n"
        assert (folder / "made").stat().st_uid == folder.stat().st_uid


@pytest.mark.anyio
async def test_a_stdio_client_carries_on_after_the_server_is_killed_or_its_box_deleted(unstarted):
    async with unstarted.mcp("stdio", stdio_flags=()) as client:
        name = (await client.call_tool("ExecCommand", {"command": "hostname; touch ~/mark"})).structured_content[
            "stdout"
        ]
        pid = json.loads((unstarted.home / "run/server.json").read_text())["pid"]
        os.kill(pid, signal.SIGKILL)
        eventually(lambda: not is_running(pid))
        assert "mark" in text_of(await client.call_tool("ExecCommand", {"command": "ls ~"}))
        stdout_of(unstarted.cli("rm", name.strip()))
        assert (await client.call_tool("ExecCommand", {"command": "ls ~"})).structured_content["stdout"] == ""


def test_a_detached_server_that_cannot_start_says_why(unstarted):
    failed = unstarted.cli("mcp", env={"DESKBOX_RUNTIME": "quantum"})
    assert (failed.returncode, "no runtime named 'quantum'" in failed.stderr) == (1, True)
    assert "deskbox serve" in unstarted.cli("ls").stderr


def test_doctor_passes_here_and_names_a_missing_bubblewrap(new_server):
    server = new_server()
    said = stdout_of(server.cli("doctor"))
    findings = {subject: label for label, subject in re.findall(r"^(\w+) +([\w ]+):", said, re.M)}
    tried = "a trial box,chown,tar,another user,sudo,terminal,snapshot,mounted folder,network redirect,limits,browser"
    assert [subject for subject in (*tried.split(","), "desktop") if findings.get(subject) != "ok"] == [], said
    assert findings["forks"] == ("ok" if os.geteuid() == 0 else "warn")
    assert findings["VS Code"] == "warn"
    assert not any(server.home.glob("doctor-*"))
    for command in ("doctor", "serve"):
        failed = server.cli(command, env={"PATH": str(server.folder)})
        assert (failed.returncode, "apt-get install bubblewrap" in failed.stdout + failed.stderr) == (1, True)


def write_bubblewrap(server, *, without):
    """Gives the server a `bwrap` that withholds one capability from boxes."""
    replace = f'for word; do shift; [ "$word" = {without} ] && word=CAP_KILL; set -- "$@" "$word"; done'
    (stub := server.folder / "bwrap").write_text(f'#!/bin/sh\n{replace}\nexec {shutil.which("bwrap")} "$@"')
    stub.chmod(0o755)
    server.env["PATH"] = f"{server.folder}:{SYSTEM_PATH}"


def test_no_box_is_handed_out_once_the_machine_denies_capabilities(new_server):
    server = new_server()
    write_bubblewrap(server, without="none")
    server.start().create()
    write_bubblewrap(server, without="CAP_SYS_CHROOT")
    said = refused(server.owner.post("/v1/boxes"), 503, "runtime_unavailable")
    assert ("denied its capabilities" in said, "scripts/install-apparmor" in said) == (True, True), said


def test_doctor_fails_with_the_cause_when_boxes_run_commands_but_not_chown_or_the_browser(new_server):
    server = new_server(env={"DESKBOX_BROWSER_ARGS": "--version"})  # with which it exits at once
    write_bubblewrap(server, without="CAP_CHOWN")
    done = server.cli("doctor", "--json")
    findings = {each["subject"]: each for each in json.loads(done.stdout)["findings"]}
    assert (done.returncode, findings["a trial box"]["status"], findings["chown"]["status"]) == (1, "ok", "failed")
    assert ("not permitted" in findings["chown"]["detail"], "dmesg" in findings["chown"]["fix"]) == (True, True)
    assert (findings["browser"]["status"], "exited with 0" in findings["browser"]["detail"]) == ("failed", True)


def test_a_home_that_cannot_hold_an_overlay_gets_no_banner(new_server, tmp_path):
    need_root()
    server = new_server()
    for name in ("lower", "upper", "work", "home"):
        (tmp_path / name).mkdir()
    mount = 'mount -t overlay -o lowerdir=lower,upperdir=upper,workdir=work none home && exec "$@"'
    server.program = ["unshare", "--mount", "sh", "-c", mount, "sh", *server.program]
    failed = server.cli("serve", env={"DESKBOX_HOME": str(tmp_path / "home")}, cwd=tmp_path)
    assert (failed.returncode, failed.stdout, "Set DESKBOX_HOME" in failed.stderr) == (1, "", True), failed.stderr


@pytest.mark.parametrize(
    "words", ["loopback: Failed RTM_NEWADDR: Operation not permitted", "setting up uid map: Permission denied"]
)
def test_a_machine_that_refuses_namespaces_gets_one_error_naming_apparmor_and_no_banner(new_server, words):
    server = new_server()
    (stub := server.folder / "bwrap").write_text(f"#!/bin/sh\necho 'bwrap: {words}' >&2; exit 1")
    stub.chmod(0o755)
    server.env["PATH"] = f"{server.folder}:{SYSTEM_PATH}"
    for failed in (server.cli("serve"), server.cli("doctor")):
        said = failed.stderr + failed.stdout
        assert (failed.returncode, "is running" in said) == (1, False), said
        assert (words in said, said.count("AppArmor"), "scripts/install-apparmor" in said) == (True, 1, True), said


@pytest.mark.parametrize(
    ("env", "config", "flags", "words"),
    [
        ({"DESKBOX_NETWROK": "none"}, b"", [], "DESKBOX_NETWROK is not a setting. Did you mean DESKBOX_NETWORK?"),
        ({"MCP_AUTH_TOKNE": "x"}, b"", [], "Did you mean MCP_AUTH_TOKEN?"),
        ({}, b"memmory_mb = 5", [], "Did you mean memory_mb?"),
        ({}, b"network = none", [], "not valid TOML"),
        ({}, b"", ["--max-boxes=many"], "--max-boxes must be a whole number"),
        ({}, b"", ["--netwrok=none"], "--netwrok"),
        ({"DESKBOX_MEMORY_MB": "2"}, b"", [], "DESKBOX_MEMORY_MB: a box needs at least 16"),
        ({"DESKBOX_ALLOW": "a b"}, b"", [], "DESKBOX_ALLOW"),
        ({"MCP_HTTP_PATH": "mcp"}, b"", [], "MCP_HTTP_PATH must be a URL path"),
        ({"MCP_ADDR": ":0"}, b"no_auth = true", [], "loopback only"),
        ({"MCP_AUTH_TOKEN": "same", "DESKBOX_OWNER_TOKEN": "same"}, b"", [], "are the same"),
        ({"DESKBOX_TLS_CERT": "/dev/null"}, b"", [], "DESKBOX_TLS_CERT"),
        ({"DESKBOX_RUNTIME": "host"}, b"memory_mb = 500", [], "Cannot enforce memory_mb"),
    ],
)
def test_a_bad_setting_stops_start_up_and_is_named(new_server, env, config, flags, words):
    server = new_server(env=env)
    server.home.mkdir()
    (server.home / "config.toml").write_bytes(config)
    failed = server.cli("serve", *flags)
    assert (failed.returncode != 0, words in failed.stderr, "Traceback" in failed.stderr) == (True, True, False), (
        failed.stderr
    )


def test_a_taken_port_is_named(new_server):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        failed = new_server().cli("serve", f"--addr=127.0.0.1:{taken.getsockname()[1]}")
    assert "Address already in use. Set MCP_ADDR" in failed.stderr


def test_a_flag_beats_a_variable_which_beats_a_file_saved_on_windows(new_server):
    server = new_server("--processes=33", env={"DESKBOX_PROCESSES": "22", "DESKBOX_NETWORK": "public"})
    server.home.mkdir()
    (server.home / "config.toml").write_text('processes = 11\r\nnetwork = "none"\r\nhost_ports = [5432]\r\n', "utf-16")
    info = server.start().default.info
    assert (info["limits"]["processes"], info["network"], info["host_ports"]) == (33, "public", [5432])


def test_a_deep_and_oddly_named_home_works_under_a_strict_umask(new_server):
    server = new_server(prefix=["sh", "-c", 'umask 077; exec "$@"', "sh"])
    server.env["DESKBOX_HOME"] = str(server.folder / ("a, b: é " * 20) / "state")
    assert (
        stdout_of(server.start().cli("exec", "default", "stat -c %a / /etc /etc/passwd /usr/local"))
        == "755\n755\n644\n755\n"
    )


@pytest.mark.anyio
async def test_a_root_in_the_config_file_does_not_capture_every_project(unstarted):
    unstarted.home.mkdir(mode=0o700)
    (unstarted.home / "config.toml").write_text(f'root = "{unstarted.folder}/for-default"')
    async with unstarted.mcp("stdio", stdio_flags=()) as client:
        result = await client.call_tool("ExecCommand", {"command": "pwd"})
    assert result.structured_content["stdout"] == f"{unstarted.workspace}\n"
