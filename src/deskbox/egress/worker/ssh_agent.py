"""Forwards the owner's ssh-agent to a box, which may list keys and request signatures, but change nothing."""

import asyncio
import contextlib

from ...transport import Stream
from ..policy import NO_NETWORK
from ..streams import send, with_timeout
from .firewall import Firewall

_MAX_MESSAGE_BYTES = 256 << 10
# Time for a person to confirm, or to touch a key.
_TIMEOUT = 120
_LIST_KEYS, _SIGN, _BIND_SESSION = b"\x0b", b"\x0d", b"\x1b\0\0\0\x18session-bind@openssh.com"
_FAILURE = b"\x05"


async def connect(firewall: Firewall) -> Stream:
    if firewall.policy.mode == "none":  # a box that had a network still has its listeners
        raise firewall.deny("ssh-agent", None, NO_NETWORK)
    if not firewall.policy.ssh_agent:
        raise firewall.deny("ssh-agent", None, "the owner has not enabled it for this box")
    firewall.require_while_open("ssh-agent", lambda: firewall.policy.ssh_agent)
    firewall.record_allowed("ssh-agent", None)
    return await with_timeout(asyncio.open_unix_connection(firewall.policy.ssh_agent), _TIMEOUT)


async def relay(inside: Stream, agent: Stream) -> None:
    with contextlib.closing(agent[1]), contextlib.suppress(asyncio.IncompleteReadError):
        while True:
            request, reply = await _message(inside[0]), _FAILURE
            if request.startswith((_LIST_KEYS, _SIGN, _BIND_SESSION)):
                await send(agent[1], len(request).to_bytes(4) + request)
                reply = await with_timeout(_message(agent[0]), _TIMEOUT)
            await send(inside[1], len(reply).to_bytes(4) + reply)


async def _message(reader: asyncio.StreamReader) -> bytes:
    size = int.from_bytes(await reader.readexactly(4))
    if size > _MAX_MESSAGE_BYTES:
        raise ConnectionResetError
    return await reader.readexactly(size)
