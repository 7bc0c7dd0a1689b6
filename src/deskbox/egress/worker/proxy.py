"""The HTTP proxy that a box's proxy environment variables point to.

It is used where the kernel cannot redirect connections, and where the machine is itself behind a proxy, whose address
and password then stay outside the box. It also serves the aliases of package mirrors.
"""

import asyncio
import contextlib
import ipaddress
from urllib.parse import SplitResult, urlsplit

import h11

from ...guest.shared.locations import SSH_AGENT_HOST
from ...transport import Stream
from ..mask import Mask
from ..policy import host_and_port
from ..streams import copy, send, with_timeout
from . import mirror_gateway, relay, ssh_agent, upstream
from .firewall import DeniedError, Firewall
from .messages import next_event, send_body
from .sniff import Sniffer

_HOP_HEADERS = (b"connection", b"proxy-connection", b"proxy-authorization", b"keep-alive", b"host")
_HEAD_TIMEOUT = 60


async def serve(firewall: Firewall, inside: Stream) -> None:
    """Serves one request for each connection, so that a pipelined request cannot bypass the check."""
    parser = h11.Connection(h11.SERVER)
    try:
        request = await with_timeout(next_event(parser, inside[0]), _HEAD_TIMEOUT)
        if not isinstance(request, h11.Request):
            return None
        if mirror := mirror_gateway.find(firewall, request):
            return await mirror_gateway.serve(firewall, mirror, parser, inside, request)
        is_tunnel = request.method == b"CONNECT"
        url = urlsplit(("//" if is_tunnel else "") + request.target.decode())
        host, port = (url.hostname or "").rstrip("."), url.port or 80
        if not host or url.scheme not in ("", "http"):
            raise ValueError("the target is not a host and port, or an http URL")
        proxy = upstream.proxy_for(firewall, "http", host)
        if not is_tunnel:
            outside = await upstream.connect(firewall, host, port, proxy)
        elif host == SSH_AGENT_HOST:
            outside = await ssh_agent.connect(firewall)
        else:
            outside = await upstream.tunnel(firewall, host, port)
    except (h11.ProtocolError, ValueError) as error:
        return _send_error(inside, "400 Bad Request", f"This is not a proxy request: {error}.")
    except DeniedError as denial:
        return _send_error(inside, "403 Forbidden", denial.explanation)
    except upstream.ProxyRefusedError as error:
        return _send_error(inside, error.status, "The machine's proxy refused this.")
    except OSError as error:
        return _send_error(inside, "502 Bad Gateway", f"Deskbox could not connect: {error.strerror or 'no answer'}.")
    with contextlib.closing(outside[1]):
        if is_tunnel:
            return await _tunnel(firewall, Sniffer(inside[0], parser.trailing_data[0]), inside, outside, host, port)
        sender = h11.Connection(h11.CLIENT)
        outside[1].write(sender.send(_upstream_request(request, url, proxy)) or b"")
        body = asyncio.create_task(send_body(parser, inside[0], sender, outside[1]))
        try:
            for _, credentials in upstream.auth_headers(proxy):
                await _mask_proxy_password(credentials, request, outside[0], inside[1])
            await copy(outside[0], inside[1])
        finally:
            body.cancel()


async def _mask_proxy_password(
    credentials: bytes, request: h11.Request, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
) -> None:
    """Masks the upstream proxy's password in error pages and TRACE replies, which quote the request."""
    data = await reader.readexactly(len(b"HTTP/1.1 2"))
    if data.endswith(b" 2") and request.method.upper() != b"TRACE":
        return await send(writer, data)
    mask = Mask([credentials.removeprefix(b"Basic ").decode()])
    while data:
        await send(writer, mask.feed(data))
        data = await reader.read(1 << 16)
    return await send(writer, mask.finish())


async def _tunnel(firewall: Firewall, sniffer: Sniffer, inside: Stream, outside: Stream, host: str, port: int) -> None:
    inside[1].write(b"HTTP/1.1 200 OK\r\n\r\n")
    if host == SSH_AGENT_HOST:
        return await ssh_agent.relay(inside, outside)
    if firewall.policy.secrets_for(host, port):
        name = await sniffer.peek(relay.HELLO_TIMEOUT)
        if sniffer.is_tls and name not in (None, host):
            raise firewall.deny(host, port, "the TLS hello names another host than its tunnel")
        if sniffer.is_tls:
            return await relay.intercept(firewall, sniffer, inside, host, port, connected=outside)
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        address = None
    return await relay.relay(firewall, sniffer, inside, outside, address, port)


def _upstream_request(request: h11.Request, url: SplitResult, proxy: SplitResult | None) -> h11.Request:
    """Rebuilds the request from the checked host, so that the next hop cannot parse another out of it."""
    authority = host_and_port(str(url.hostname), url.port)
    target = (f"http://{authority}" if proxy else "") + (url.path or "/") + (url.query and f"?{url.query}")
    end_to_end = [(name, value) for name, value in request.headers.raw_items() if name.lower() not in _HOP_HEADERS]
    headers = [(b"Host", authority.encode()), *end_to_end, (b"Connection", b"close"), *upstream.auth_headers(proxy)]
    return h11.Request(method=request.method, target=target, headers=headers)


def _send_error(inside: Stream, status: str, explanation: str) -> None:
    body = explanation.encode() + b"\n"
    head = f"HTTP/1.1 {status}\r\nContent-Type: text/plain\r\nContent-Length: {len(body)}\r\nConnection: close\r\n\r\n"
    inside[1].write(head.encode("latin-1") + body)
