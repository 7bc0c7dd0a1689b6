"""Carrying one connection: untouched, unless it is TLS to a host that one of the box's secrets is for."""

import contextlib

from ..transport import Stream
from . import upstream
from .firewall import Gate
from .policy import Address, is_name
from .sniff import Opening
from .streams import copy, together

HELLO_TIMEOUT = 10
_BRIEF_TIMEOUT = 1


async def redirected(gate: Gate, inside: Stream, address: Address, port: int) -> None:
    opening, policy = Opening(inside[0]), gate.policy
    known, name = gate.names_of(address), None
    if any(policy.secrets_for(each, port) for each in known):
        name = await opening.peek(HELLO_TIMEOUT)
    elif not known and (policy.secrets_for(None, port) or (gate.is_strict() and gate.objection(address, port))):
        name = await opening.peek(_BRIEF_TIMEOUT)
    has_secret = bool(name and opening.is_tls and policy.secrets_for(name, port))
    # A box can remember an address for longer than we do, as when this worker is new.
    if name and name not in known and is_name(name) and (has_secret or gate.is_strict()):
        with contextlib.suppress(OSError):
            await gate.resolve(name, port)
    known = gate.names_of(address)
    if name and has_secret:
        if name not in known:
            raise gate.deny(name, port, f"{address} is not an address of that host")
        await intercept(gate, opening, inside, name, port, address)
    else:
        asked = name if name and name in known else known[-1] if known else str(address)
        await relay(gate, opening, inside, await gate.connect([address], port, asked), address, port)


async def relay(gate: Gate, opening: Opening, inside: Stream, outside: Stream, to: Address | None, port: int) -> None:
    """Copies both ways until both have ended. A broken side raises OSError."""
    try:
        check = gate.name_check(to, port)
        await together(opening.pass_on(outside[1], check, gate.is_strict), copy(outside[0], inside[1]))
    except BaseException:
        outside[1].transport.abort()
        raise
    finally:
        outside[1].close()


async def intercept(
    gate: Gate,
    opening: Opening,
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
        if address is None or upstream.proxy_for(gate, "https", name):
            return await upstream.tunnel(gate, name, port)
        return await gate.connect([address], port, name)

    if address:
        gate.permitted([address], port, name)
    gate.name_check(address, port)(name)
    gate.hold("secret", lambda: gate.policy.secrets_for(name, port))
    await interception.serve(gate, opening, inside[1], name, port, connect)
