"""Points a box's programs at its secrets' placeholders and the owner's ssh-agent. No secret value reaches the guest.

The files are in memory, so no snapshot or diff has them.
"""

from __future__ import annotations

import _socket
import os

from ..shared.locations import PROXY_PORT, SOCKETS, SSH_AGENT_HOST
from . import loop, users
from .paths import read_small

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ..shared.requests import Credentials

_BUNDLE, _AGENT_SOCKET = f"{SOCKETS}/certificates.pem", f"{SOCKETS}/ssh-agent.sock"
_TRUST_VARIABLES = (
    *("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "PIP_CERT", "GIT_SSL_CAINFO", "CARGO_HTTP_CAINFO"),
    *("NODE_EXTRA_CA_CERTS", "NPM_CONFIG_CAFILE", "AWS_CA_BUNDLE", "DENO_CERT", "CONDA_SSL_VERIFY"),
)
_USUAL_BUNDLES = (
    *("/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/ca-bundle.pem"),
    *("/etc/ssl/cert.pem", "/etc/ssl/carried-over/pip.pem", "/etc/ssl/carried-over/npm.pem"),
)
_BEGIN, _END = b"-----BEGIN CERTIFICATE-----", b"-----END CERTIFICATE-----"
_MAX_BUNDLE_BYTES = 2 << 20

_agent_listener: _socket.socket | None = None


def variables(credentials: Credentials, base: dict[str, str]) -> dict[str, str]:
    """Returns the environment variables to add to `base`. Those whose files cannot be written are left out."""
    env: dict[str, str] = {name: value for name, value in credentials.get("defaults", {}).items() if name not in base}
    env |= credentials.get("env", {})
    if settings := credentials.get("git"):
        first = int(count) if (count := base.get("GIT_CONFIG_COUNT", "")).isdecimal() else 0
        for number, (key, value) in enumerate(settings, first):
            env |= {f"GIT_CONFIG_KEY_{number}": key, f"GIT_CONFIG_VALUE_{number}": value}
        env["GIT_CONFIG_COUNT"] = str(first + len(settings))
    try:
        if credentials.get("certificates"):
            _write_bundle(credentials["certificates"].encode(), base)
            env |= dict.fromkeys(_TRUST_VARIABLES, _BUNDLE)
        if credentials.get("ssh_agent"):
            _listen_for_ssh()
            env["SSH_AUTH_SOCK"] = _AGENT_SOCKET
    except OSError:
        pass
    return env


def _write_bundle(certificates: bytes, base: dict[str, str]) -> None:
    """Writes the CA bundle. Most variables replace a program's own list, so it includes all that the box trusted."""
    trusted = {*_USUAL_BUNDLES, *(base[name] for name in _TRUST_VARIABLES if name in base)}
    texts = [certificates, *(read_small(path, _MAX_BUNDLE_BYTES) for path in trusted)]
    bodies = (b"\n".join(part.partition(_END)[0].split()) for text in texts for part in text.split(_BEGIN)[1:])
    with users.ActingAs(users.ROOT):
        os.makedirs(SOCKETS, 0o755, exist_ok=True)
        with open(f"{_BUNDLE}.new", "wb") as file:
            file.writelines(b"%s\n%s\n%s\n" % (_BEGIN, body, _END) for body in dict.fromkeys(bodies))
        os.replace(f"{_BUNDLE}.new", _BUNDLE)


def _listen_for_ssh() -> None:
    global _agent_listener
    if _agent_listener:
        return
    with users.ActingAs(users.ROOT):
        os.makedirs(SOCKETS, 0o755, exist_ok=True)
        _agent_listener = loop.listen_at(_AGENT_SOCKET, 0o666)
    loop.on_connection(_agent_listener, lambda client: loop.Task(_relay_to_agent(client)))


async def _relay_to_agent(client: int) -> None:
    """Relays ssh-agent messages through the proxy, which decides whether the box may use the agent."""
    proxy = _socket.socket()
    try:
        os.set_blocking(client, False)
        proxy.setblocking(False)
        proxy.connect_ex(("127.0.0.1", PROXY_PORT))
        await loop.writable(proxy.fileno(), 10)
        await loop.write(proxy.fileno(), f"CONNECT {SSH_AGENT_HOST}:1 HTTP/1.0\r\n\r\n".encode())
        if (await loop.read(proxy.fileno(), 4096)).startswith(b"HTTP/1.1 200"):
            while await _pass_message(client, proxy.fileno()) and await _pass_message(proxy.fileno(), client):
                pass
    except OSError:
        pass
    finally:
        loop.close(client)
        loop.close(proxy.detach())


async def _pass_message(source: int, target: int) -> bool:
    head, passed = b"", 0
    while (left := 4 + (int.from_bytes(head) if len(head) == 4 else 0) - passed) > 0:
        if not (data := await loop.read(source, min(left, 1 << 16))):
            return False
        head, passed = (head + data)[:4], passed + len(data)
        await loop.write(target, data)
    return True
