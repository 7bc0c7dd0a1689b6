"""A real server in a process of its own, and real clients for it."""

import contextlib
import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import httpx2
import mcp
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client

from .beds import DEADLINE

DESKBOX = [sys.executable, "-m", "deskbox"]
SYSTEM_PATH = "/usr/local/bin:/usr/bin:/bin:/usr/sbin:/sbin"
# It must not try the world outside, whatever page it is on.
QUIET_CHROMIUM = (
    *("--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"),
    "'--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE localhost, EXCLUDE *.localhost, EXCLUDE 127.0.0.1'",
)
TRANSPORTS = ("2026-07-28", "handshake", "sse", "stdio")


class Server:
    """A `deskbox serve` process. `owner` and `agent` are HTTP clients that carry those tokens.

    `folder` holds its HOME, DESKBOX_HOME and workspace. `prefix` is a command to run it under, such as `unshare`.
    """

    seeds = None
    """The `Seeds` for new homes, which only pytest sets."""

    def __init__(self, folder: Path, *flags, env=None, prefix=(), program=DESKBOX):
        self.folder, self.flags, self.prefix, self.program = folder, flags, prefix, program
        self.user_home, self.home, self.workspace = folder / "user", folder / "state", folder / "project"
        for path in (self.user_home, self.workspace):
            path.mkdir(parents=True, exist_ok=True)
        self.env = {"PATH": SYSTEM_PATH, "HOME": str(self.user_home), "DESKBOX_HOME": str(self.home), **(env or {})}
        self.env.setdefault("MCP_ADDR", "127.0.0.1:0")
        self.env.setdefault("DESKBOX_BROWSER_ARGS", " ".join(QUIET_CHROMIUM))
        self.set_hub("127.0.0.1:1")  # a closed port, so that no test reaches the real one
        self.process = self.agent_token = None
        self._clients = contextlib.ExitStack()

    def set_hub(self, address):
        """Redirects skopeo's requests for Docker Hub to `address`."""
        path = self.user_home / ".config/containers/registries.conf"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f'[[registry]]\nprefix = "docker.io"\nlocation = "{address}"\ninsecure = true\n')

    def start(self):
        home = Path(self.env["DESKBOX_HOME"])
        is_seeded = self.seeds and self._is_plain() and not home.exists()
        if is_seeded:
            self.seeds.plant(home)
        with (self.folder / "server.log").open("ab") as log:
            argv = [*self.prefix, *self.program, "serve", "--json", *self.flags]
            self.process = subprocess.Popen(argv, cwd=self.workspace, env=self.env, stdout=subprocess.PIPE, stderr=log)
        with self.process.stdout:
            line = self.process.stdout.readline()
        assert line, self.log
        self.facts = json.loads(line)
        if is_seeded:
            self.seeds.collect(home)
        tokens = json.loads((home / "run/tokens.json").read_text())
        self.url, self.agent_token, self.owner_token = self.facts["url"], tokens["agent"], tokens["owner"]
        self.owner, self.agent = self.client(self.owner_token), self.client(self.agent_token)
        return self

    def _is_plain(self):
        """Whether this checkout runs `namespaces` as this user. Every other server starts from an empty home."""
        is_usual = (self.program, self.env["PATH"]) == (DESKBOX, SYSTEM_PATH) and not self.prefix
        has_runtime_flag = any("--runtime" in str(flag) for flag in self.flags)
        return is_usual and self.env.get("DESKBOX_RUNTIME", "namespaces") == "namespaces" and not has_runtime_flag

    def client(self, token):
        """Returns an HTTP client that sends `token`, or no token if it is None."""
        client = self._connect(token)
        self._clients.callback(client.close)
        return client

    def _connect(self, token):
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        if self.prefix:  # it may be in another network
            transport = httpx2.HTTPTransport(uds=f"{self.env['DESKBOX_HOME']}/run/api.sock", verify=False)
            return httpx2.Client(base_url="http://localhost", transport=transport, headers=headers, timeout=DEADLINE)
        return httpx2.Client(base_url=self.url, headers=headers, timeout=DEADLINE, trust_env=False, verify=False)

    def stop(self, number=signal.SIGTERM):
        self.process.send_signal(number)
        return self.process.wait(DEADLINE)

    def close(self):
        """Stops the server and all of its boxes, whatever state the test left them in."""
        with self._clients:
            self._end_boxes()
        shutil.rmtree(self.home / "ballast", ignore_errors=True)  # pytest keeps the homes of its last three runs

    def _end_boxes(self):
        if self.process is None:
            return
        if "--keep-boxes" in self.flags or self.process.poll() is not None:
            self.stop()
            if not any(Path(self.env["DESKBOX_HOME"]).glob("boxes/*/instance.json")):
                return
            self.flags = [flag for flag in self.flags if flag != "--keep-boxes"]
            self.start()
        self.stop()

    @property
    def log(self):
        return (self.folder / "server.log").read_text()

    def create(self, **spec):
        """Creates a box as the owner. It is shared, so that a test of an agent's rights does not end at a 404."""
        sharing = {"shared": True} if spec.pop("shared", spec.get("name") != "accounts") else {}
        return Box(self, ok(self.owner.post("/v1/boxes", json=spec | sharing)))

    def outer_pid(self, box_id):
        """Returns the pid that the runtime stored for the box, as the host sees it."""
        return json.loads((self.home / "boxes" / box_id / "instance.json").read_text())["pid"]

    @property
    def default(self):
        return Box(self, ok(self.owner.get("/v1/boxes/default")))

    def cli(self, *args, env=None, **options):
        """Runs `deskbox ARGS` against this server and returns the completed process."""
        options.setdefault("cwd", self.workspace)
        if "input" not in options:
            options.setdefault("stdin", subprocess.DEVNULL)
        argv, text = [*self.program, *map(str, args)], options.pop("text", True)
        return subprocess.run(
            argv, env=self.env | (env or {}), capture_output=True, text=text, timeout=DEADLINE, **options
        )

    @contextlib.asynccontextmanager
    async def mcp(self, transport="2026-07-28", path=None, token=None, stdio_flags=("--box", "default"), cwd=None):
        """Yields an MCP client on one of `TRANSPORTS`, with the agent's token by default."""
        headers = {"Authorization": f"Bearer {token or self.agent_token}"}
        async with httpx2.AsyncClient(headers=headers, timeout=DEADLINE, trust_env=False) as http:
            if transport == "stdio":
                command, *args = [*self.program, "mcp", *stdio_flags]
                way = mcp.StdioServerParameters(command=command, args=args, env=self.env, cwd=cwd or self.workspace)
            elif transport == "sse":
                way = sse_client(self.url + (path or "/sse"), headers=headers)
            else:
                way = streamable_http_client(self.url + (path or "/mcp"), http_client=http)
            async with mcp.Client(way, mode="auto" if transport == "2026-07-28" else "legacy") as client:
                yield client


class Box:
    """One box's REST routes, called as the owner. A `route` is relative to /v1/boxes/ID."""

    def __init__(self, server, info):
        self.server, self.info, self.id, self.name = server, info, info["id"], info["name"]
        self.path = f"/v1/boxes/{self.id}"

    def request(self, method, route="", **options):
        return self.server.owner.request(method, self.path + route, **options)

    def get(self, route="", **params):
        return self.request("GET", route, params=params)

    def post(self, route, **body):
        return self.request("POST", route, json=body)

    def run(self, cmd, **options):
        """Runs a shell command and returns the result, whatever its exit code."""
        return ok(self.post("/shell/execute", cmd=cmd, **options))

    def output(self, cmd, **options):
        """Runs a shell command, asserts that it succeeded, and returns its stripped stdout."""
        result = self.run(cmd, **options)
        assert result["exit_code"] == 0, result
        return result["stdout"].strip()

    def succeeds(self, cmd):
        return self.run(cmd)["exit_code"] == 0

    def start(self, cmd, **options):
        """Starts a background command and waits for its first output."""
        process = ok(self.post("/processes", cmd=cmd, **options))
        return ok(self.get(f"/processes/{process['id']}/output", wait=DEADLINE))["process"]

    def finish(self, process):
        """Waits for a background command to exit and returns its output."""
        ok(self.get(f"/processes/{process['id']}", wait=DEADLINE))
        return ok(self.get(f"/processes/{process['id']}/output"))

    def processes(self):
        return ok(self.get("/processes"))["processes"]

    def upload(self, path, content):
        return ok(self.request("PUT", "/files/upload", params={"path": path}, content=content))

    def download(self, path):
        return self.get("/files/download", path=path).raise_for_status().content

    @property
    def state(self):
        return next(box["state"] for box in ok(self.server.owner.get("/v1/boxes"))["boxes"] if box["id"] == self.id)

    @property
    def outer_pid(self):
        return self.server.outer_pid(self.id)


def ok(response):
    """Asserts that the response is a 2xx and returns its JSON body, if it has one."""
    assert response.is_success, (response.status_code, response.text)
    return response.json() if response.content else None


def refused(response, status, code):
    """Asserts the response's status and error code, and returns the error message."""
    assert (response.status_code, response.json().get("code")) == (status, code), response.text
    return response.json()["detail"]


def text_of(result):
    """Returns the text of an MCP tool result that has exactly one block."""
    (block,) = result.content
    return block.text


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


def stop_detached_server(server):
    """Stops the background server that a test started in this server's home, if there is one."""
    with contextlib.suppress(FileNotFoundError):
        pid = json.loads((server.home / "run/server.json").read_text())["pid"]
        if server.cli("shutdown").returncode and is_running(pid):
            os.kill(pid, signal.SIGTERM)
