"""Relays one connection unchanged, or intercepts it if it is TLS to a host that one of the box's secrets is for."""

import asyncio
import contextlib

from ...transport import Stream
from ..policy import Address, is_name
from ..streams import copy, run_together
from . import upstream
from .firewall import Firewall
from .sniff import Sniffer

HELLO_TIMEOUT = 10
_BRIEF_TIMEOUT = 1
_WEB_PORTS = (80, 443)


class Redirected:
    """A connection that a box made to an address. It is recorded once, and at the latest by `record`."""

    def __init__(self, firewall: Firewall, address: Address, port: int) -> None:
        self._firewall, self._address, self._port = firewall, firewall.names.real_address(address), port
        self._outside: Stream | None = None
        self._is_unrecorded = False

    async def dial_early(self) -> None:
        """Connects while the box's handshake is held, unless only the name in its first bytes can decide how."""
        firewall, port = self._firewall, self._port
        if any(
            firewall.policy.secrets_for(name or None, port) and upstream.proxy_for(firewall, "https", name)
            for name in firewall.names.of(self._address) or [""]
        ):
            return
        # A program can have an address from elsewhere, such as /etc/hosts or a look-up that an earlier worker served.
        may_name_host = port in _WEB_PORTS or not firewall.names.is_complete
        if not (may_name_host and self._may_be_allowed_by_name()):
            await self._dial()

    async def serve(self, inside: Stream) -> None:
        firewall, port = self._firewall, self._port
        sniffer, policy, name = Sniffer(inside[0]), firewall.policy, None
        known = firewall.names.of(self._address)
        if any(policy.secrets_for(each, port) for each in known):
            name = await sniffer.peek(HELLO_TIMEOUT)
        elif (not known and policy.secrets_for(None, port)) or self._may_be_allowed_by_name():
            name = await sniffer.peek(_BRIEF_TIMEOUT)
        has_secret = bool(name and sniffer.is_tls and policy.secrets_for(name, port))
        # A box can cache an address for longer than the firewall does, as when this worker is new.
        if name and name not in known and is_name(name) and (has_secret or firewall.is_strict()):
            with contextlib.suppress(OSError):
                for address in await firewall.resolve_for_box(name, port):
                    if firewall.names.as_ipv4(address) == self._address:
                        self._address = address
        address = self._address
        if name and has_secret:
            if name not in firewall.names.of(address):
                raise firewall.deny(name, port, f"{address} is not an address of that host")
            self.record(name)
            return await intercept(firewall, sniffer, inside, name, port, address, self._outside)
        outside = self._outside or await self._dial(name)
        if not self._is_unrecorded:
            return await relay(firewall, sniffer, inside, outside, address, port)
        sniffer.on_name = self.record
        timer = asyncio.get_running_loop().call_later(_BRIEF_TIMEOUT, self.record)  # the host may speak first
        try:
            return await relay(firewall, sniffer, inside, outside, address, port)
        finally:
            timer.cancel()

    def record(self, requested: str | None = None) -> None:
        if self._is_unrecorded:
            self._is_unrecorded, firewall = False, self._firewall
            # A name that is about to be denied was not reached, whatever else is at its address.
            is_denied = requested and not firewall.policy.allows_name(requested, self._port)
            host = str(self._address) if is_denied else firewall.names.host_at(self._address, requested)
            firewall.record_connection(self._address, self._port, host)

    def _may_be_allowed_by_name(self) -> bool:
        firewall, address = self._firewall, self._address
        return (
            firewall.is_strict()
            and not firewall.names.of(address)
            and bool(firewall.denial_reason(address, self._port))
        )

    async def _dial(self, requested: str | None = None) -> Stream:
        firewall, address, port = self._firewall, self._address, self._port
        host = firewall.names.host_at(address, requested)
        firewall.permitted([address], port, host)
        self._is_unrecorded = True
        # Where several names share the address, the first bytes tell which one is meant.
        if requested or len(firewall.names.of(address)) <= 1:
            self.record(requested)
        try:
            self._outside = await firewall.open(address, port, host)
        except OSError:
            self.record()  # before the box hears of it
            raise
        return self._outside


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
        # A host closes a connection that stays silent, as a browser's spare ones do.
        if unused and not ((stream := unused.pop())[0].at_eof() or stream[1].is_closing()):
            return stream
        if address is None or upstream.proxy_for(firewall, "https", name):
            return await upstream.tunnel(firewall, name, port)
        return await firewall.connect([address], port, name)

    if address:
        firewall.permitted([address], port, name)
    firewall.name_checker(address, port)(name)
    firewall.require_while_open("secret", lambda: firewall.policy.secrets_for(name, port))
    await interception.serve(firewall, sniffer, inside[1], name, port, connect)
