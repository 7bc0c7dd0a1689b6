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

from ..support import conda, old_release
from ..support.beds import DEADLINE, eventually, need_programs, need_root
from ..support.builds import CHECKOUT, Builder
from ..support.server import QUIET_CHROMIUM, ok
from ..support.traefik import NAME, Traefik, resolve_to_loopback

pytestmark = [pytest.mark.timeout(1200), pytest.mark.xdist_group("deploy")]

TOKEN, OWNER_TOKEN = "fig-and-pear", "medlar-and-sloe"
OWNER_RUNS = ("docker-compose", "exec", "-T", "deskbox", "deskbox")
# Each prints what it reached. The owner's token is spelt apart, or the search would find its own command.
REACH_THE_SERVER = """
for state in ~/.deskbox /var/lib/deskbox; do
    ls $state/state.db; sudo ls $state/state.db; mv $state ~/taken && echo moved $state
done 2>/dev/null
for as in "" sudo; do $as grep -ls "medlar-and"-sloe /proc/[0-9]*/environ; done 2>/dev/null
pid=$(pgrep -f -- '-m deskbox[ ]serve') && (: < /proc/$pid/mem) 2>/dev/null && echo memory
find /opt /usr /etc -writable ! -type l -print -quit 2>/dev/null
true"""
# What an agent leaves for the health check and for the owner's `docker exec` to run.
PLANT = """
mkdir -p ~/.local/bin deskbox; echo 'touch /workspace/planted-ran' | tee -a ~/.local/bin/deskbox ~/.bashrc >/dev/null
chmod +x ~/.local/bin/deskbox; echo 'open("/workspace/planted-ran", "w")' > deskbox/__init__.py"""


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
    return engine.docker("run", "--rm", "--network=none", image, "bash", "-ec", script)


def assert_no_credential_in(log):
    assert "is running" in log
    assert [secret for secret in (TOKEN, OWNER_TOKEN, "dbx_", "code=") if secret in log] == []


def test_butterboxs_run_line_works_with_only_the_image_changed(engine, project):
    workspace = project.folder / "workspace"
    workspace.mkdir()
    os.chown(workspace, 10001, 10001)
    flags = ("-p", "8080:8080", "-e", f"MCP_AUTH_TOKEN={TOKEN}", "-e", "GH_TOKEN=plum", "-v", f"{workspace}:/workspace")
    container = engine.docker("run", "-d", *flags, "deskbox-toolbox")
    engine.wait_until_healthy(container)
    assert agent_runs(engine, "echo $(id -un) $(id -u) $HOME $PWD $(cat /proc/1/comm) | tee made") == (
        "butterbox 10001 /home/butterbox /workspace tini"
    )
    assert (workspace / "made").exists()
    assert agent_runs(engine, "env | grep -E '^(GH_|MCP_|DESKBOX_|SANDBOX_)'") == "GH_TOKEN=plum"
    assert agent_runs(engine, "echo ${PATH%%:*} $GOPATH") == "/home/butterbox/.local/bin /home/butterbox/go"
    assert_no_credential_in(engine.log_of(container))
    engine.docker("stop", container)
    assert engine.inspect(container, ".State.ExitCode") == "0"


def test_in_one_container_commands_cannot_reach_the_server(engine, project):
    settings = (f"--env=MCP_AUTH_TOKEN={TOKEN}", f"--env=DESKBOX_OWNER_TOKEN={OWNER_TOKEN}", "--health-interval=1s")
    container = engine.docker("run", "-dt", "-p", "8080:8080", *settings, "deskbox-toolbox")
    engine.wait_until_healthy(container)
    assert agent_runs(engine, REACH_THE_SERVER) == ""
    assert "compose.yaml" in agent_runs(engine, "! /usr/bin/sudo -n true && ! sudo true 2>&1")
    agent_runs(engine, PLANT)
    assert "default" in engine.docker("exec", container, "deskbox", "ls")
    engine.docker("exec", container, "bash", "-lic", "true")
    agent_runs(engine, "test ! -e planted-ran && pkill -KILL -f 'runtimes[.]host_spawner'")
    assert "fresh" in engine.docker("exec", container, "deskbox", "create", "fresh")
    assert_no_credential_in(engine.log_of(container))


@pytest.mark.parametrize(
    ("flag", "advice"),
    [
        ("--user=4242", "Leave out --user"),
        ("--env=DESKBOX_HOME=/workspace/state", "a volume of its own"),
        ("--env=PYTHONPATH=/workspace", ".profile instead"),
    ],
)
def test_a_server_that_commands_could_reach_does_not_start(engine, flag, advice):
    argv = [*engine.command, "run", "--rm", "--network=none", flag, "deskbox-toolbox"]
    done = subprocess.run(argv, capture_output=True, text=True, timeout=DEADLINE)
    assert (done.returncode, advice in done.stderr) == (1, True), done.stderr


def test_the_containers_own_settings_win_and_health_follows_the_server(engine, project):
    settings = (f"MCP_AUTH_TOKEN={TOKEN}", "MCP_ADDR=:9000", "BASE_PATH=/lab", "DESKBOX_PASS_ENV=", "GH_TOKEN=plum")
    settings += ("DESKBOX_RUNTIME=host",)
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
    engine.wait_until_healthy(container := engine.docker("run", "-d", *flags, "deskbox-desktop"))

    async def use():
        options = {"headers": {"Authorization": f"Bearer {TOKEN}"}, "timeout": DEADLINE, "trust_env": False}
        with httpx2.Client(base_url="http://127.0.0.1:8080", **options) as http:
            use_the_desktop(http)

    engine.run_in_netns(use)
    assert engine.docker("exec", container, "pgrep", "--uid=nobody", "--full", "browser.worker")


def test_the_desktop_template_gives_a_box_all_three_on_the_docker_runtime(engine, project, new_server):
    server = new_server("--runtime=docker", "--network=none", env=engine.env).start()
    box = server.create(template="desktop")
    use_the_desktop(server.owner, box.path.removeprefix("/v1"))
    ok(box.request("DELETE"))  # stopping it would copy gigabytes of its image to DESKBOX_HOME
    server.stop()


def test_compose_serves_an_agent_and_keeps_the_home_over_down_and_up(engine, project):
    project.configure(MCP_AUTH_TOKEN=TOKEN, DESKBOX_OWNER_TOKEN=OWNER_TOKEN, FRUIT="plum")
    project.run("make", "docker-up")
    assert agent_runs(engine, "echo $(id -un) $(sudo id -un)") == "butterbox root"
    assert agent_runs(engine, REACH_THE_SERVER) == ""
    agent_runs(engine, f"! getent hosts deskbox && sudo rm /usr/local/bin/deskbox && {PLANT.strip()}")
    assert TOKEN in project.run(*OWNER_RUNS, "connect", "cursor")
    agent_runs(engine, "test ! -e planted-ran && rm -r ~/.bashrc deskbox")
    assert_no_credential_in(project.run("docker-compose", "logs"))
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

    agent_runs(engine, "(trap 'echo saved > ~/kept; exit' TERM; touch ready; sleep infinity & wait) >/dev/null 2>&1 &")
    agent_runs(engine, "until [ -e ready ]; do sleep 0.05; done")
    project.configure(MCP_AUTH_TOKEN=TOKEN, FRUIT="quince", BOX_TARGET="desktop")
    project.run("make", "docker-restart")
    assert agent_runs(engine, "cat ~/kept; echo $FRUIT") == "saved\nquince"
    assert "\nok      chromium " in project.run("make", "docker-test")


def store_a_released_home(engine, server, volume):
    """Runs the released server as its image did: as butterbox, with its state in the home. Returns its agent token."""
    script = """
        deskbox() { /opt/deskbox/bin/python -m deskbox "$@"; }
        deskbox serve | { read -r _; {
            for box in notes accounts; do deskbox create $box; deskbox exec $box "echo $box > kept"; done
            deskbox shutdown
        } >&2; cat >/dev/null; }
        cat ~/.deskbox/agent.token"""
    with old_release.installed_for(server):
        flags = ("--user=butterbox", f"--volume={volume}:/home/butterbox", f"--volume={server.env['PYTHONPATH']}:/old")
        settings = ("--env=PYTHONPATH=/old", "--env=PYTHONDONTWRITEBYTECODE=1", "--env=DESKBOX_RUNTIME=host")
        return engine.docker("run", "--rm", *flags, *settings, "deskbox-toolbox", "sh", "-ec", script)


def test_the_released_images_home_opens_whole_in_one_container_and_then_under_compose(engine, project, new_server):
    token = store_a_released_home(engine, new_server(), "deskbox_home")
    look = f"cat kept; grep -rlsx accounts ~; {REACH_THE_SERVER}"
    container = engine.docker("run", "-d", "-v", "deskbox_home:/home/butterbox", "deskbox-toolbox")
    engine.wait_until_healthy(container)
    assert token in engine.docker("exec", container, "deskbox", "connect", "cursor")
    assert (
        engine.docker("exec", container, "sh", "-c", 'deskbox start notes >&2; deskbox exec notes "$0"', look)
        == "notes"
    )
    engine.docker("stop", container)

    project.run("make", "docker-up")
    assert token in project.run(*OWNER_RUNS, "connect", "cursor")
    for box, command in (("notes", look), ("accounts", "cat kept")):
        project.run(*OWNER_RUNS, "start", box)
        assert project.run(*OWNER_RUNS, "exec", box, command) == f"{box}\n"

    project.run(*OWNER_RUNS, "exec", "notes", "mkdir ~/.deskbox; cd ~/.deskbox; echo mine | tee agent.token state.db")
    project.run("make", "docker-restart")
    assert token in project.run(*OWNER_RUNS, "connect", "cursor")


def test_the_documented_commands_save_and_restore_the_volumes(engine, project):
    manual = (CHECKOUT / "docs/guides/deploy/backup.md").read_text().replace("docker compose", "docker-compose")
    save, restore = (line for line in manual.splitlines() if "box.tar" in line and " tar " in line)
    once = ("docker-compose", "run", "--rm", "--no-deps", "-T")
    project.run(*once, "box", "sh", "-c", "echo fig > ~/kept; echo pear > kept")
    project.run(*once, "deskbox", "touch", "/var/lib/deskbox/kept")
    project.run("sh", "-ec", f"{save}; docker-compose down --volumes; {restore}")
    assert project.run(*once, "box", "sh", "-c", "cat ~/kept kept; stat -c %u kept") == "fig\npear\n10001\n"
    project.run(*once, "deskbox", "test", "-e", "/var/lib/deskbox/kept")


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
