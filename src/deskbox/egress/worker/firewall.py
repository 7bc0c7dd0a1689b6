"""One box's firewall, which checks and logs every DNS query and connection."""

import asyncio
import collections
import contextlib
import functools
import ipaddress
import json
import logging
import re
import socket
import time
from collections.abc import Callable, Hashable
from typing import Any

import psutil

from ...transport import Stream
from ..policy import NO_NETWORK, NOT_LISTED, Address, Attempt, Network, NetworkPolicy, rule_for
from . import connections
from .lookups import Lookups
from .names import Names
from .sniff import UNREADABLE

CONNECT_TIMEOUT = 20
_MAX_CONDITIONS = 64
# Reports to the server are rate-limited, so that a box cannot flood it.
_MAX_IMMEDIATE, _MAX_PENDING, _PERIOD = 40, 40, 1

log = logging.getLogger("deskbox.egress")


class DeniedError(Exception):
    def __init__(self, box: str, attempt: Attempt) -> None:
        port = f":{attempt.port}" if attempt.port else ""
        self.explanation = f"Deskbox blocked {attempt.host}{port}: {attempt.reason}."
        if attempt.rule:
            self.explanation += f" If you need it, ask the owner to run: deskbox network allow -b {box} {attempt.rule}"


class ReportThrottle:
    """Sends attempts at once, to precede the command's result, and batches those that exceed a token bucket.

    The bucket refills steadily, so a command that follows a flood is reported at once too.
    """

    def __init__(self, deliver: Callable[[Attempt, int], None]) -> None:
        self._deliver = deliver
        self._buckets = {allowed: (float(_MAX_IMMEDIATE), time.monotonic()) for allowed in (True, False)}
        self._pending: collections.Counter[Attempt] = collections.Counter()

    def add(self, attempt: Attempt) -> None:
        if self._take_token(attempt.allowed):
            self._deliver(attempt, 1)
        elif attempt in self._pending or len(self._pending) < _MAX_PENDING:
            if not self._pending:
                asyncio.get_running_loop().call_later(_PERIOD, self._flush)
            self._pending[attempt] += 1

    def _take_token(self, allowed: bool) -> bool:
        (tokens, counted_at), now = self._buckets[allowed], time.monotonic()
        tokens = min(_MAX_IMMEDIATE, tokens + (now - counted_at) * _MAX_IMMEDIATE / _PERIOD)
        self._buckets[allowed] = tokens - 1 if tokens >= 1 else tokens, now
        return tokens >= 1

    def _flush(self) -> None:
        for attempt, count in self._pending.items():
            self._deliver(attempt, count)
        self._pending.clear()


class Firewall:
    """Enforces a box's policy. Each connection has a task of its own, and is closed by cancelling that task."""

    def __init__(self, box: str) -> None:
        self.box = box
        self.policy = NetworkPolicy("none")
        self.proxies: dict[str, str] = {}
        """The machine's own proxy for each scheme, credentials included."""
        self.deliver: Callable[[Attempt, int], None] = lambda *_: None
        self._reports = ReportThrottle(lambda attempt, count: self.deliver(attempt, count))
        self.names = Names()
        self._conditions: dict[asyncio.Task[Any], dict[Hashable, Callable[[], object]]] = {}
        self._lookups = Lookups(self.report_limit)

    def close_denied(self) -> None:
        """Closes the connections that a new `policy` does not allow."""
        for task, conditions in self._conditions.items():
            if self.policy.mode == "none" or not all(holds() for holds in conditions.values()):
                task.cancel()

    def require_while_open(self, key: Hashable, condition: Callable[[], object]) -> None:
        """Cancels the current task as soon as a new policy fails `condition`."""
        task = asyncio.current_task()
        assert task is not None
        if task not in self._conditions:
            task.add_done_callback(self._conditions.pop)
        conditions = self._conditions.setdefault(task, {})
        conditions[key] = condition
        if len(conditions) > _MAX_CONDITIONS:
            raise ConnectionResetError

    def is_strict(self) -> bool:
        return self.policy.mode != "public"

    def require_allowed_name(self, name: str, port: int | None) -> None:
        """Raises DeniedError for an unlisted name. Call it before a DNS query, which leaks the name."""
        if not self.policy.allows_name(name, port):
            raise self.deny(name, port, NO_NETWORK if self.policy.mode == "none" else NOT_LISTED)

    async def resolve(self, name: str, port: int | None, family: int = socket.AF_UNSPEC) -> list[Address]:
        """Resolves with the system's resolver, so /etc/hosts and VPNs count. Raises OSError if that fails."""
        with contextlib.suppress(ValueError):
            if (literal := ipaddress.ip_address(name)).version == 4 or (family != socket.AF_INET and "%" not in name):
                return [literal]
        self.require_allowed_name(name, port)
        addresses = await self._lookups.resolve(name, family, lambda: self.require_allowed_name(name, port))
        self.names.add(name, addresses)
        return addresses

    async def resolve_for_box(self, name: str, port: int | None) -> list[Address]:
        """Returns a name's IPv4 addresses or, if it has none, its IPv6 addresses."""
        try:
            return await self.resolve(name, port, socket.AF_INET)
        except socket.gaierror as error:
            if error.errno == socket.EAI_AGAIN:
                raise
        return await self.resolve(name, port, socket.AF_INET6)

    def denial_reason(self, address: Address, port: int | None) -> str | None:
        return self.policy.denial_reason(address, port, self.names.of(address), _own_networks_at(int(time.monotonic())))

    def permitted(self, addresses: list[Address], port: int | None, requested: str) -> list[Address]:
        """Returns the addresses that the box may reach. Raises DeniedError if there are none."""
        reasons = {address: self.denial_reason(address, port) for address in addresses}
        permitted = [address for address, reason in reasons.items() if reason is None]
        if not permitted:
            raise self.deny(requested, port, str(reasons[addresses[0]]))
        return permitted

    async def connect(self, addresses: list[Address], port: int, requested: str) -> Stream:
        *others, last = permitted = self.permitted(addresses, port, requested)
        self.record_connection(permitted[0], port, requested)
        for address in others:
            with contextlib.suppress(OSError):
                return await self.open(address, port, requested, CONNECT_TIMEOUT / 4)
        return await self.open(last, port, requested)

    async def open(self, address: Address, port: int, requested: str, timeout: float = CONNECT_TIMEOUT) -> Stream:
        """Checks an address and connects to it. The caller records the connection."""
        self.permitted([address], port, requested)  # the policy may have changed while another address was tried
        self.require_while_open("address", lambda: self.denial_reason(address, port) is None)
        return await connections.connect(str(address), port, timeout)

    def authorize_proxied(self, addresses: list[Address], port: int, name: str) -> None:
        """Checks every address, since the upstream proxy picks one. There are none if only it knows the name."""
        if not addresses:
            self.require_allowed_name(name, port)
        for address in addresses:
            self.permitted([address], port, name)
        self.require_while_open("address", lambda: not any(self.denial_reason(address, port) for address in addresses))
        self.require_while_open("proxied", lambda: addresses or self.policy.allows_name(name, port))
        self.record_allowed(name, port, through="proxy")

    def name_checker(self, address: Address | None, port: int) -> Callable[[str], None]:
        """Returns a check for each host name that the current connection requests: an address can serve many.

        An address that a rule allows by itself is allowed under any name.
        """
        requested: set[str] = set()

        def is_allowed(name: str) -> bool:
            return self.policy.allows_name(name, port) or bool(address and not self.policy.denial_reason(address, port))

        def check(name: str) -> None:
            if not is_allowed(name):
                reason = "a malformed TLS hello or HTTP request" if name == UNREADABLE else NOT_LISTED
                raise self.deny(name, port, reason)
            requested.add(name)
            if len(requested) > _MAX_CONDITIONS:
                raise ConnectionResetError

        self.require_while_open("names", lambda: all(map(is_allowed, requested)))
        return check

    async def connect_to_host_port(self, port: int) -> Stream:
        if port not in self.policy.host_ports:
            raise self.deny("localhost", port, "not among the box's host ports")
        self.require_while_open("host port", lambda: port in self.policy.host_ports)
        self.record_allowed("localhost", port)
        try:
            return await connections.connect("127.0.0.1", port, CONNECT_TIMEOUT / 4)
        except OSError:
            with contextlib.suppress(OSError):  # the first error says more, as the machine may have no IPv6
                return await connections.connect("::1", port, CONNECT_TIMEOUT)
            raise

    def record_connection(self, address: Address, port: int, requested: str) -> None:
        self.record_allowed(requested, port, names=self.names.of(address)[-3:])

    def record_allowed(self, host: str, port: int | None, **details: object) -> None:
        self._record(Attempt(_printable(host), port, True), details)

    def deny(self, host: str, port: int | None, reason: str) -> DeniedError:
        rule = rule_for(host, port, reason) if host == _printable(host) else None
        attempt = Attempt(_printable(host), port, False, reason, rule)
        self._record(attempt, {"reason": reason})
        return DeniedError(self.box, attempt)

    def report_limit(self, refused: str, reason: str) -> None:
        self._record(Attempt(refused, None, False, reason), {"reason": reason})

    def _record(self, attempt: Attempt, details: dict[str, object]) -> None:
        verdict = "allowed" if attempt.allowed else "denied"
        entry = {"time": round(time.time(), 3), "box": self.box, "verdict": verdict}
        log.info(json.dumps(entry | {"host": attempt.host, "port": attempt.port} | details))
        self._reports.add(attempt)


def _printable(host: str) -> str:
    """Sanitizes a host name, which the box chose and which people and agents will read."""
    return host if host == UNREADABLE else re.sub(r"[^a-z0-9_.:-]", "?", host[:253])


@functools.lru_cache(1)
def _own_networks_at(_second: int) -> list[Network]:
    """Returns the machine's addresses and its IPv6 subnets, whose hosts have public addresses even at home."""
    return [
        ipaddress.ip_network(entry.address.partition("%")[0] + ("/64" if ":" in entry.address else ""), strict=False)
        for entries in psutil.net_if_addrs().values()
        for entry in entries
        if entry.family in (socket.AF_INET, socket.AF_INET6)
    ]
