"""Lending the owner's ssh-agent to a box: it may list the keys and have things signed, and change nothing."""

import asyncio
import contextlib

from ..transport import Stream
from .firewall import Gate
from .policy import NO_NETWORK
from .streams import send, within

_LONGEST_MESSAGE = 256 << 10
# Time for a person to confirm, or to touch a key.
_TIMEOUT = 120
_LIST_KEYS, _SIGN, _BIND_SESSION = b"\x0b", b"\x0d", b"\x1b\0\0\0\x18session-bind@openssh.com"
_FAILURE = b"\x05"


async def connect(gate: Gate) -> Stream:
    if gate.policy.mode == "none":  # a box that had a network still has its listeners
        raise gate.deny("ssh-agent", None, NO_NETWORK)
    if not gate.policy.ssh_agent:
        raise gate.deny("ssh-agent", None, "the owner has not lent it to this box")
    gate.hold("ssh-agent", lambda: gate.policy.ssh_agent)
    gate.allow("ssh-agent", None)
    return await within(asyncio.open_unix_connection(gate.policy.ssh_agent), _TIMEOUT)


async def relay(inside: Stream, agent: Stream) -> None:
    with contextlib.closing(agent[1]), contextlib.suppress(asyncio.IncompleteReadError):
        while True:
            request, reply = await _message(inside[0]), _FAILURE
            if request.startswith((_LIST_KEYS, _SIGN, _BIND_SESSION)):
                await send(agent[1], len(request).to_bytes(4) + request)
                reply = await within(_message(agent[0]), _TIMEOUT)
            await send(inside[1], len(reply).to_bytes(4) + reply)


async def _message(reader: asyncio.StreamReader) -> bytes:
    size = int.from_bytes(await reader.readexactly(4))
    if size > _LONGEST_MESSAGE:
        raise ConnectionResetError
    return await reader.readexactly(size)
