"""Reaching a host by name: directly, or through the machine's own proxy, whose password stays outside the box."""

import asyncio
import base64
import socket
from urllib.parse import SplitResult, unquote, urlsplit
from urllib.request import proxy_bypass_environment  # type: ignore[attr-defined]

import h11

from ..transport import Stream
from .firewall import CONNECT_TIMEOUT, Gate
from .policy import is_name
from .streams import within

_HEAD_TIMEOUT = 60


class ProxyRefusedError(OSError):
    def __init__(self, status: str) -> None:
        super().__init__(0, "the machine's proxy refused")
        self.status = status


def proxy_for(gate: Gate, scheme: str, host: str) -> SplitResult | None:
    configured = gate.proxies.get(scheme)
    return urlsplit(configured) if configured and not proxy_bypass_environment(host, gate.proxies) else None


async def connect(gate: Gate, host: str, port: int, proxy: SplitResult | None) -> Stream:
    """To the host, or else to `proxy`, once the host has passed the gate."""
    if is_name(host):
        gate.hold("listed", lambda: gate.policy.lists(host, port))
    if proxy is None:
        return await gate.connect(await gate.resolve(host, port), port, host)
    try:
        addresses = await gate.resolve(host, port)
    except socket.gaierror:
        # Behind a proxy, outside names often do not resolve. Names that can only mean the inside stay closed.
        # So does what is no name, in which the proxy might read another.
        last = host.rpartition(".")[2]
        if not is_name(host) or last in (host, "localhost") or not last[:1].isalpha():
            raise
        addresses = []
    gate.admit_through_proxy(addresses, port, host)
    secure = proxy.scheme == "https"
    opening = asyncio.open_connection(proxy.hostname, proxy.port or (443 if secure else 80), ssl=secure or None)
    return await within(opening, CONNECT_TIMEOUT)


async def tunnel(gate: Gate, host: str, port: int) -> Stream:
    proxy = proxy_for(gate, "https", host)
    reader, writer = await connect(gate, host, port, proxy)
    if proxy:
        target = authority(host, port)
        request = h11.Request(method="CONNECT", target=target, headers=[(b"Host", target.encode()), *login(proxy)])
        try:
            writer.write(h11.Connection(h11.CLIENT).send(request) or b"")
            head = await within(reader.readuntil(b"\r\n\r\n"), _HEAD_TIMEOUT)
            status = head.partition(b"\r\n")[0].partition(b" ")[2].decode("latin-1")
            # After a refusal the proxy would take further requests, unchecked, so the box gets only the status.
            if not status.startswith("2"):
                raise ProxyRefusedError(status)
        except BaseException:
            writer.close()
            raise
    return reader, writer


def authority(host: str, port: int | None) -> str:
    return (f"[{host}]" if ":" in host else host) + (f":{port}" if port else "")


def login(proxy: SplitResult | None) -> list[tuple[bytes, bytes]]:
    if not (proxy and proxy.username):
        return []
    pair = f"{unquote(proxy.username)}:{unquote(proxy.password or '')}"
    return [(b"Proxy-Authorization", b"Basic " + base64.b64encode(pair.encode()))]
