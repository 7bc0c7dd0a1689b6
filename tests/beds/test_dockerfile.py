"""The Dockerfile's images and the compose files, on a real engine."""

import contextlib
import os
import shlex
import shutil
import socket
import subprocess

import httpx2
import mcp
import pytest
from mcp.client.streamable_http import streamable_http_client

from ..support import conda
from ..support.beds import DEADLINE, eventually, need_programs, need_root
from ..support.builds import CHECKOUT, Builder
from ..support.server import QUIET_CHROMIUM, ok
from ..support.traefik import NAME, Traefik, resolve_to_loopback

pytestmark = [pytest.mark.timeout(1200), pytest.mark.xdist_group("deploy")]

TOKEN = "fig-and-pear"


@pytest.fixture(scope="module")
def engine():
    need_root()
    need_programs("dockerd", "docker", "iptables", "slirp4netns", "micromamba", "make")
    with Builder() as builder:
        builder.build("gateway", "toolbox", "desktop")
        yield builder


class Project:
    """The files that a user runs compose with, in a folder where the test may write .env."""

    def __init__(self, engine, folder):
        self.folder = folder
        shutil.copytree(CHECKOUT / "deploy", folder / "deploy", ignore=shutil.ignore_patterns(".env"))
        for name in ("Makefile", "compose.yaml", ".env.example"):
            shutil.copy(CHECKOUT / name, folder)
        self.env = {"PATH": f"{conda.program('docker-compose').parent}:{os.environ['PATH']}", **engine.env}

    def configure(self, where=".", **settings):
        example = (self.folder / where / ".env.example").read_text()
        (self.folder / where / ".env").write_text(example + "".join(f"{n}={v}\n" for n, v in settings.items()))

    def run(self, *argv, typing=""):
        done = subprocess.run(argv, cwd=self.folder, env=self.env, input=typing, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout


@pytest.fixture
def project(engine, tmp_path):
    yield Project(engine, tmp_path)
    if containers := engine.docker("ps", "-aq").split():
        engine.docker("rm", "-f", *containers)
    for volume in engine.docker("volume", "ls", "-q").split():
        engine.docker("volume", "rm", volume)


def agent_runs(engine, command, url="http://127.0.0.1:8080/mcp"):
    async def call():
        async with (
            httpx2.AsyncClient(headers={"Authorization": f"Bearer {TOKEN}"}, timeout=DEADLINE, trust_env=False) as http,
            mcp.Client(streamable_http_client(url, http_client=http)) as client,
        ):
            return await client.call_tool("ExecCommand", {"command": command, "timeoutSeconds": DEADLINE})

    result = engine.run_in_netns(call)
    assert (result.structured_content or {}).get("exitCode") == 0, result.content
    return result.structured_content["stdout"].strip()


def as_a_plain_image(engine, image, script):
    """Without its entry point or its server, as when it is another server's box."""
    return engine.docker("run", "--rm", "--network=none", "--entrypoint=bash", image, "-lec", script)


def test_butterboxs_run_line_works_with_only_the_image_changed(engine, project):
    workspace = project.folder / "workspace"
    workspace.mkdir()
    os.chown(workspace, 10001, 10001)
    flags = ("-p", "8080:8080", "-e", f"MCP_AUTH_TOKEN={TOKEN}", "-e", "GH_TOKEN=plum", "-v", f"{workspace}:/workspace")
    container = engine.docker("run", "-d", *flags, "deskbox-toolbox")
    engine.wait_until_healthy(container)
    assert agent_runs(engine, "echo $(id -un) $(id -u) $HOME $PWD $(sudo id -u) $(cat /proc/1/comm) | tee made") == (
        "butterbox 10001 /home/butterbox /workspace 0 tini"
    )
    assert (workspace / "made").exists()
    assert agent_runs(engine, "env | grep -E '^(GH_|MCP_|DESKBOX_|SANDBOX_)'") == "GH_TOKEN=plum"
    assert "can read its tokens and credentials" in engine.log_of(container)
    assert TOKEN not in engine.log_of(container)
    engine.docker("stop", container)
    assert engine.inspect(container, ".State.ExitCode") == "0"


def test_the_containers_own_settings_win_and_health_follows_the_server(engine, project):
    settings = (f"MCP_AUTH_TOKEN={TOKEN}", "MCP_ADDR=:9000", "BASE_PATH=/lab", "DESKBOX_PASS_ENV=", "GH_TOKEN=plum")
    flags = ("--user=4242", "-p", "9000:9000", "--health-interval=1s", *(f"--env={setting}" for setting in settings))
    container = engine.docker("run", "-d", *flags, "deskbox-toolbox")
    engine.wait_until_healthy(container)
    assert agent_runs(engine, "echo $(id -u) ${GH_TOKEN-unset}", "http://127.0.0.1:9000/lab/mcp") == "4242 unset"
    flags = ("--health-interval=1s", "--health-retries=1", "--health-start-period=1ms")
    serverless = engine.docker("run", "-d", *flags, "deskbox-toolbox", "sleep", "infinity")
    eventually(lambda: engine.inspect(serverless, ".State.Health.Status") == "unhealthy")


def test_the_toolchains_build_and_install_into_the_home(engine):
    said = as_a_plain_image(
        engine,
        "deskbox-toolbox",
        r"""
        node -p 'process.version.split(".")[0]'; python3 -V | cut -d. -f1,2; go env GOVERSION | cut -d. -f1,2
        printf 'package main\n// int six() { return 6; }\nimport "C"\nfunc main() { print(C.six()) }' > main.go
        go mod init from-go 2>/dev/null; go install; from-go 2>&1; echo " $(command -v from-go)"
        echo '{"name": "from-npm", "version": "1.0.0", "bin": "cli.js"}' > package.json; echo '#!/bin/sh' > cli.js
        npm install -g --offline . >/dev/null; command -v from-npm
        mkdir from_pip; echo 'def main(): pass' > from_pip/__init__.py
        printf '[project]\nname = "from-pip"\nversion = "1"\nscripts.from-pip = "from_pip:main"' > pyproject.toml
        pip install -q --no-index --no-build-isolation .; command -v from-pip
        python3 -m venv venv; sudo node -e ''; env | grep -cE '^(MCP_|DESKBOX_|SANDBOX_)' || true""",
    )
    assert said.splitlines() == [
        *("v22", "Python 3.12", "go1.26", "6 /home/butterbox/go/bin/from-go"),
        *("/home/butterbox/.npm-global/bin/from-npm", "/home/butterbox/.local/bin/from-pip", "0"),
    ]


def use_the_desktop(http, box=""):
    """Through Deskbox: the browser on the desktop, the fonts, and the editor."""

    def call(method, route, **body):
        return ok(http.request(method, f"/v1{box}{route}", json=body or None))

    assert all(call("GET", "/status")["services"].values())
    call("POST", "/browser/start", mode="desktop")
    call("POST", "/browser/navigate", url="data:text/html,<title>a page</title>")
    eventually(lambda: "a page" in str(call("GET", "/desktop/windows")))
    fonts = "id -un; fc-match -f '%{family[0]}\\n' :charset=4f60 | cut -d' ' -f1-3; fc-match -f '%{family[0]}' emoji"
    assert call("POST", "/shell/execute", cmd=fonts)["stdout"] == "butterbox\nNoto Sans CJK\nNoto Color Emoji"
    call("POST", "/vscode")
    assert call("GET", "/status")["running"] == ["vnc", "browser", "vscode"]


def test_the_desktop_image_serves_its_own_browser_desktop_and_editor(engine, project):
    quiet = f"DESKBOX_BROWSER_ARGS={' '.join(QUIET_CHROMIUM)}"
    flags = ("-p", "8080:8080", "-e", f"MCP_AUTH_TOKEN={TOKEN}", "-e", quiet, "--health-interval=1s")
    engine.wait_until_healthy(engine.docker("run", "-d", *flags, "deskbox-desktop"))

    async def use():
        options = {"headers": {"Authorization": f"Bearer {TOKEN}"}, "timeout": DEADLINE, "trust_env": False}
        with httpx2.Client(base_url="http://127.0.0.1:8080", **options) as http:
            use_the_desktop(http)

    engine.run_in_netns(use)


def test_the_desktop_template_gives_a_box_all_three_on_the_docker_runtime(engine, project, new_server):
    server = new_server("--runtime=docker", "--network=none", env=engine.env).start()
    use_the_desktop(server.owner, server.create(template="desktop").path.removeprefix("/v1"))
    server.stop()


def test_compose_serves_an_agent_and_keeps_the_home_over_down_and_up(engine, project):
    project.configure(MCP_AUTH_TOKEN=TOKEN, FRUIT="plum")
    project.run("make", "docker-up")
    assert agent_runs(engine, "echo $FRUIT | tee ~/kept kept /tmp/lost") == "plum"
    assert project.run("make", "-s", "docker-shell", typing="cat ~/kept") == "plum\n"
    argv = ["make", "docker-logs"]
    with subprocess.Popen(argv, cwd=project.folder, env=project.env, stdout=subprocess.PIPE, text=True) as logs:
        try:
            assert any("is running" in line for line in logs.stdout)
        finally:
            project.run("make", "docker-down")
            logs.terminate()
    assert engine.docker("ps", "-aq") == ""

    project.run("make", "docker-up")
    assert agent_runs(engine, "cat ~/kept kept; test ! -e /tmp/lost") == "plum\nplum"

    project.configure(MCP_AUTH_TOKEN=TOKEN, FRUIT="quince", BOX_TARGET="desktop")
    project.run("make", "docker-restart")
    assert agent_runs(engine, "cat ~/kept; echo $FRUIT") == "plum\nquince"
    assert "\nok      chromium " in project.run("make", "docker-test")


def test_the_documented_commands_save_and_restore_the_volumes(engine, project):
    manual = (CHECKOUT / "docs/guides/deploy/backup.md").read_text().replace("docker compose", "docker-compose")
    save, restore = (line for line in manual.splitlines() if "box.tar" in line and "sudo tar" in line)
    once = ("docker-compose", "run", "--rm", "-T", "deskbox", "sh", "-c")
    project.run(*once, "echo fig > ~/kept; echo pear > kept")
    project.run("sh", "-ec", f"{save}; docker-compose down --volumes; {restore}")
    assert project.run(*once, "cat ~/kept kept; stat -c %u kept") == "fig\npear\n10001\n"


def test_each_of_the_toolboxs_programs_runs_and_a_missing_one_is_named(engine):
    check = (CHECKOUT / "deploy/check-programs").read_text()
    said = as_a_plain_image(engine, "deskbox-toolbox", f"sudo rm /usr/bin/jq; ! sh -c {shlex.quote(check)}")
    assert [line.split()[1] for line in said.splitlines() if line.startswith("FAILED")] == ["jq"]
    assert "\nok      gcloud " in said


@contextlib.contextmanager
def recipe_behind_traefik(engine, project, **settings):
    """Call it in the engine's network."""
    project.configure("deploy/traefik", DOMAIN=NAME, MCP_AUTH_TOKEN=TOKEN, TRAEFIK_RESOLVER="", **settings)
    compose = ("docker-compose", "--file=deploy/traefik/compose.yaml", "--file=deploy/traefik/previews.yaml")
    engine.docker("network", "create", "traefik_default")
    try:
        project.run(*compose, "up", "--detach", "--wait")
        with socket.create_server(("127.0.0.1", 443)) as listener:
            traefik = Traefik(project.folder, listener)
            with traefik.running(f"--providers.docker.endpoint={engine.host}", "--providers.docker.exposedByDefault=0"):
                yield traefik
    finally:
        print(project.run(*compose, "logs"))
        project.run(*compose, "down")
        engine.docker("network", "rm", "traefik_default")


def test_the_traefik_recipe_keeps_the_gateway_outside_its_boxes(engine, project, monkeypatch):
    resolve_to_loopback(monkeypatch)
    url = f"https://{NAME}/team1"
    conda.program("traefik")  # the engine's network has no way out

    async def use():
        with recipe_behind_traefik(engine, project, ENGINE_SOCKET=engine.socket, PREVIEW_DOMAIN=f"p.{NAME}") as traefik:
            traefik.wait_for(url)
            await traefik.check_every_api(url, TOKEN)
            assert "->" not in engine.docker("ps", "--format={{.Ports}}")
            look = f"id -un; env | grep {TOKEN}; ls -d /var/run/docker.sock /var/lib/deskbox"
            with traefik.client(url, TOKEN) as agent:
                assert ok(agent.post("/v1/shell/execute", json={"cmd": look}))["stdout"] == "butterbox\n"
                serve = "echo fig > fruit; exec python3 -m http.server 3000"
                ok(agent.post("/v1/shell/execute", json={"cmd": f"({serve}) &"}))
                preview = ok(agent.post("/v1/ports", json={"port": 3000}))["url"]
            assert preview.startswith("https://3000-")
            with traefik.client(preview) as visitor:
                eventually(lambda: visitor.get("fruit").text == "fig\n")

    engine.run_in_netns(use)
