"""Connects to a host by name: directly, or through the machine's own proxy, whose password stays outside the box."""

import base64
import socket
from urllib.parse import SplitResult, unquote, urlsplit
from urllib.request import proxy_bypass_environment  # type: ignore[attr-defined]

import h11

from ...transport import Stream
from ..policy import host_and_port, is_name
from ..streams import with_timeout
from . import connections
from .firewall import CONNECT_TIMEOUT, Firewall

_HEAD_TIMEOUT = 60


class ProxyRefusedError(OSError):
    def __init__(self, status: str) -> None:
        super().__init__(0, "the machine's proxy refused")
        self.status = status


def proxy_for(firewall: Firewall, scheme: str, host: str) -> SplitResult | None:
    configured = firewall.proxies.get(scheme)
    return urlsplit(configured) if configured and not proxy_bypass_environment(host, firewall.proxies) else None


async def connect(firewall: Firewall, host: str, port: int, proxy: SplitResult | None) -> Stream:
    """Checks the host against the firewall, then connects to it, or to `proxy` if there is one."""
    if is_name(host):
        firewall.require_while_open("listed", lambda: firewall.policy.allows_name(host, port))
    if proxy is None:
        return await firewall.connect(await firewall.resolve(host, port), port, host)
    try:
        addresses = await firewall.resolve(host, port)
    except socket.gaierror:
        # Behind a proxy, public names often do not resolve. Names that can only be internal stay blocked,
        # and so does malformed text, which the proxy might parse as another name.
        last = host.rpartition(".")[2]
        if not is_name(host) or last in (host, "localhost") or not last[:1].isalpha():
            raise
        addresses = []
    firewall.authorize_proxied(addresses, port, host)
    secure = proxy.scheme == "https"
    return await connections.connect(proxy.hostname, proxy.port or (443 if secure else 80), CONNECT_TIMEOUT, tls=secure)


async def tunnel(firewall: Firewall, host: str, port: int) -> Stream:
    proxy = proxy_for(firewall, "https", host)
    reader, writer = await connect(firewall, host, port, proxy)
    if proxy:
        target = host_and_port(host, port)
        headers = [(b"Host", target.encode()), *auth_headers(proxy)]
        request = h11.Request(method="CONNECT", target=target, headers=headers)
        try:
            writer.write(h11.Connection(h11.CLIENT).send(request) or b"")
            head = await with_timeout(reader.readuntil(b"\r\n\r\n"), _HEAD_TIMEOUT)
            status = head.partition(b"\r\n")[0].partition(b" ")[2].decode("latin-1")
            # After a refusal the proxy would take further requests, unchecked, so the box gets only the status.
            if not status.startswith("2"):
                raise ProxyRefusedError(status)
        except BaseException:
            writer.close()
            raise
    return reader, writer


def auth_headers(proxy: SplitResult | None) -> list[tuple[bytes, bytes]]:
    if not (proxy and proxy.username):
        return []
    pair = f"{unquote(proxy.username)}:{unquote(proxy.password or '')}"
    return [(b"Proxy-Authorization", b"Basic " + base64.b64encode(pair.encode()))]
