"""A real Traefik that ends TLS for the name box.test, and real clients that go through it."""

import contextlib
import json
import os
import socket
import ssl
import subprocess

import httpx2
import mcp
import trustme
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client
from websockets.asyncio.client import connect

from . import conda
from .beds import DEADLINE, eventually
from .server import ok

NAME = "box.test"


def resolve_to_loopback(monkeypatch):
    real = socket.getaddrinfo

    def getaddrinfo(host, *args, **options):
        return real("127.0.0.1" if os.fsdecode(host or "").endswith(NAME) else host, *args, **options)

    monkeypatch.setattr(socket, "getaddrinfo", getaddrinfo)


class Traefik:
    """A Traefik process. It inherits `listener`, so its port is known before it starts and cannot be taken."""

    def __init__(self, folder, listener):
        self._program, self._folder, self._listener = conda.program("traefik"), folder, listener
        self.origin = f"https://{NAME}:{listener.getsockname()[1]}".removesuffix(":443")
        authority, self.trust = trustme.CA(), ssl.create_default_context()
        authority.configure_trust(self.trust)
        authority.issue_cert(NAME, f"*.p.{NAME}").private_key_and_cert_chain_pem.write_to_path(folder / "box.pem")

    @contextlib.contextmanager
    def running(self, *flags, backend=None, prefix=()):
        pem = str(self._folder / "box.pem")
        routes = {"tls": {"certificates": [{"certFile": pem, "keyFile": pem}]}}
        if backend:
            routes["http"] = {
                "routers": {"box": {"rule": f"Host(`{NAME}`)", "service": "box", "tls": {}}},
                "services": {"box": {"loadBalancer": backend}},
            }
        (self._folder / "routes.yaml").write_text(json.dumps(routes, indent=1))
        argv = [*prefix, "sh", "-c", 'LISTEN_PID=$$ exec "$@" 3<&0 </dev/null', "sh", self._program, *flags]
        argv += [f"--entrypoints.websecure.address=127.0.0.1:{self._listener.getsockname()[1]}"]
        argv += [f"--providers.file.filename={self._folder}/routes.yaml", "--providers.providersThrottleDuration=10ms"]
        argv += ["--global.checkNewVersion=false", "--global.sendAnonymousUsage=false"]
        env = {"LISTEN_FDS": "1", "LISTEN_FDNAMES": "websecure"}
        process = subprocess.Popen(argv, stdin=self._listener, env=env, cwd=self._folder)
        try:
            yield
        finally:
            process.kill()
            process.wait(DEADLINE)

    def client(self, url, token=None):
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        return httpx2.Client(base_url=url, headers=headers, verify=self.trust, trust_env=False, timeout=DEADLINE)

    def wait_for(self, url):
        def answers():
            with contextlib.suppress(httpx2.TransportError), self.client(url) as client:
                return client.get("/healthz").is_success

        eventually(answers)

    async def check_every_api(self, url, token):
        headers = {"Authorization": f"Bearer {token}", "Origin": self.origin}
        with self.client(url) as client:
            assert client.get("/v1/boxes").status_code == 401
            assert "<title>Deskbox</title>" in client.get("/").text
            assert (
                ok(client.post("/v1/shell/execute", json={"cmd": "echo rest"}, headers=headers))["stdout"] == "rest\n"
            )

        def http(**options):
            return httpx2.AsyncClient(headers=headers, verify=self.trust, trust_env=False, timeout=DEADLINE)

        async with http() as shared:
            for way, mode in (
                (streamable_http_client(f"{url}/mcp", http_client=shared), "auto"),
                (streamable_http_client(f"{url}/mcp", http_client=shared), "legacy"),
                (sse_client(f"{url}/sse", httpx_client_factory=http), "legacy"),
            ):
                async with mcp.Client(way, mode=mode) as agent:
                    result = await agent.call_tool("ExecCommand", {"command": "echo mcp"})
                    assert result.structured_content["stdout"] == "mcp\n"

        address = f"wss{url.removeprefix('https')}/v1/terminals/main/attach?cols=80&rows=24"
        async with connect(address, additional_headers=headers, ssl=self.trust, proxy=None) as terminal:
            await terminal.send(b"echo socket-$((6 * 7))\r")
            screen = b""
            while b"socket-42" not in screen:
                screen += message if isinstance(message := await terminal.recv(), bytes) else b""
