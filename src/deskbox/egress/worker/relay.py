"""Relays one connection unchanged, or intercepts it if it is TLS to a host that one of the box's secrets is for."""

import contextlib

from ...transport import Stream
from ..policy import Address, is_name
from ..streams import copy, run_together
from . import upstream
from .firewall import Firewall
from .sniff import Sniffer

HELLO_TIMEOUT = 10
_BRIEF_TIMEOUT = 1


async def serve_redirected(firewall: Firewall, inside: Stream, address: Address, port: int) -> None:
    sniffer, policy, is_strict = Sniffer(inside[0]), firewall.policy, firewall.is_strict
    known, name = firewall.names_of(address), None
    if any(policy.secrets_for(each, port) for each in known):
        name = await sniffer.peek(HELLO_TIMEOUT)
    elif not known and (policy.secrets_for(None, port) or (is_strict() and firewall.denial_reason(address, port))):
        name = await sniffer.peek(_BRIEF_TIMEOUT)
    has_secret = bool(name and sniffer.is_tls and policy.secrets_for(name, port))
    # A box can cache an address for longer than the firewall does, as when this worker is new.
    if name and name not in known and is_name(name) and (has_secret or is_strict()):
        with contextlib.suppress(OSError):
            await firewall.resolve(name, port)
    known = firewall.names_of(address)
    if name and has_secret:
        if name not in known:
            raise firewall.deny(name, port, f"{address} is not an address of that host")
        await intercept(firewall, sniffer, inside, name, port, address)
    else:
        requested = name if name and name in known else known[-1] if known else str(address)
        await relay(firewall, sniffer, inside, await firewall.connect([address], port, requested), address, port)


async def relay(
    firewall: Firewall, sniffer: Sniffer, inside: Stream, outside: Stream, to: Address | None, port: int
) -> None:
    """Copies both ways until both have ended. A broken side raises OSError."""
    try:
        check = firewall.name_checker(to, port)
        await run_together(sniffer.forward(outside[1], check, firewall.is_strict), copy(outside[0], inside[1]))
    except BaseException:
        outside[1].transport.abort()
        raise
    finally:
        outside[1].close()


async def intercept(
    firewall: Firewall,
    sniffer: Sniffer,
    inside: Stream,
    name: str,
    port: int,
    address: Address | None = None,
    connected: Stream | None = None,
) -> None:
    from . import interception  # most workers never need its libraries

    unused = [connected] if connected else []

    async def connect() -> Stream:
        if unused:
            return unused.pop()
        if address is None or upstream.proxy_for(firewall, "https", name):
            return await upstream.tunnel(firewall, name, port)
        return await firewall.connect([address], port, name)

    if address:
        firewall.permitted([address], port, name)
    firewall.name_checker(address, port)(name)
    firewall.require_while_open("secret", lambda: firewall.policy.secrets_for(name, port))
    await interception.serve(firewall, sniffer, inside[1], name, port, connect)
