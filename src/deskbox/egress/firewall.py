"""One box's passage through the egress worker: every look-up and connection is checked and logged here."""

import asyncio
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

from ..transport import Stream
from .policy import NO_NETWORK, NOT_LISTED, Address, Network, NetworkPolicy, rule_for
from .reports import Attempt, Reports
from .sniff import UNREADABLE
from .streams import within

CONNECT_TIMEOUT = 20
_LOOKUPS_AT_ONCE = 8
_ADDRESSES_KEPT, _NAMES_FOR_EACH = 4096, 64
_MOST_CONDITIONS = 64

log = logging.getLogger("deskbox.egress")


class DeniedError(Exception):
    def __init__(self, box: str, attempt: Attempt) -> None:
        self.explanation = (
            f"Deskbox blocked {attempt.host}{f':{attempt.port}' if attempt.port else ''}: {attempt.reason}."
        )
        if attempt.rule:
            self.explanation += f" If you need it, ask the owner to run: deskbox network allow -b {box} {attempt.rule}"


class Gate:
    """Each connection is served by a task of its own, and is cut by cancelling that."""

    def __init__(self, box: str) -> None:
        self.box = box
        self.policy = NetworkPolicy("none")
        self.proxies: dict[str, str] = {}
        """The machine's own proxy for each scheme, credentials included."""
        self.deliver: Callable[[Attempt, int], None] = lambda *_: None
        self._reports = Reports(lambda attempt, count: self.deliver(attempt, count))
        self._names: dict[Address, dict[str, None]] = {}
        self._conditions: dict[asyncio.Task[Any], dict[Hashable, Callable[[], object]]] = {}
        # Look-ups share one pool of threads, which a single box must not fill.
        self._lookups = asyncio.Semaphore(_LOOKUPS_AT_ONCE)

    def enforce(self, policy: NetworkPolicy) -> None:
        self.policy = policy
        for task, conditions in self._conditions.items():
            if policy.mode == "none" or not all(holds() for holds in conditions.values()):
                task.cancel()

    def hold(self, key: Hashable, condition: Callable[[], object]) -> None:
        """The current task goes on only for as long as each new policy meets `condition`."""
        task = asyncio.current_task()
        assert task is not None
        if task not in self._conditions:
            task.add_done_callback(self._conditions.pop)
        conditions = self._conditions.setdefault(task, {})
        conditions[key] = condition
        if len(conditions) > _MOST_CONDITIONS:
            raise ConnectionResetError

    def is_strict(self) -> bool:
        return self.policy.mode != "public"

    def require_listed(self, name: str, port: int | None) -> None:
        """A look-up carries its name to whoever runs that domain, so it comes only after this."""
        if not self.policy.lists(name, port):
            raise self.deny(name, port, NO_NETWORK if self.policy.mode == "none" else NOT_LISTED)

    async def resolve(self, name: str, port: int | None, family: int = socket.AF_UNSPEC) -> list[Address]:
        """As the machine would, so its hosts file and a VPN's names count. Raises OSError for an unknown name."""
        with contextlib.suppress(ValueError):
            if (literal := ipaddress.ip_address(name)).version == 4 or (family != socket.AF_INET and "%" not in name):
                return [literal]
        async with self._lookups:
            self.require_listed(name, port)
            try:
                found = await asyncio.to_thread(socket.getaddrinfo, name, None, family, socket.SOCK_STREAM)
            except ValueError:
                raise socket.gaierror(socket.EAI_NONAME, "not a host name") from None
        addresses = list(dict.fromkeys(ipaddress.ip_address(entry[4][0]) for entry in found))
        for address in addresses:
            names = self._names[address] = self._names.pop(address, {})
            names[name] = names.pop(name, None)
            _trim(names, _NAMES_FOR_EACH)
        _trim(self._names, _ADDRESSES_KEPT)
        return addresses

    def names_of(self, address: Address) -> list[str]:
        """The latest last."""
        return list(self._names.get(address, ()))

    def objection(self, address: Address, port: int | None) -> str | None:
        return self.policy.objection(address, port, self.names_of(address), _own_networks())

    def permitted(self, addresses: list[Address], port: int | None, asked: str) -> list[Address]:
        """Those of `addresses` that the box may reach. Raises DeniedError if that is none."""
        objections = {address: self.objection(address, port) for address in addresses}
        permitted = [address for address, objection in objections.items() if objection is None]
        if not permitted:
            raise self.deny(asked, port, str(objections[addresses[0]]))
        return permitted

    async def connect(self, addresses: list[Address], port: int, asked: str) -> Stream:
        *others, last = permitted = self.permitted(addresses, port, asked)
        self.allow(asked, port, names=self.names_of(permitted[0])[-3:])
        for address in others:
            with contextlib.suppress(OSError):
                return await self._open(address, port, asked, CONNECT_TIMEOUT / 4)
        return await self._open(last, port, asked, CONNECT_TIMEOUT)

    async def _open(self, address: Address, port: int, asked: str, timeout: float) -> Stream:
        self.permitted([address], port, asked)  # the policy may have changed while another address was tried
        self.hold("address", lambda: self.objection(address, port) is None)
        return await within(asyncio.open_connection(str(address), port), timeout)

    def admit_through_proxy(self, addresses: list[Address], port: int, name: str) -> None:
        """The machine's proxy picks the address, so every one must pass. There are none if only it knows the name."""
        if not addresses:
            self.require_listed(name, port)
        for address in addresses:
            self.permitted([address], port, name)
        self.hold("address", lambda: not any(self.objection(address, port) for address in addresses))
        self.hold("proxied", lambda: addresses or self.policy.lists(name, port))
        self.allow(name, port, through="proxy")

    def name_check(self, address: Address | None, port: int) -> Callable[[str], None]:
        """For the names that the current task's connection asks for, as one address can serve many.

        An address that a rule opens by itself is open under any name.
        """
        asked: set[str] = set()

        def is_allowed(name: str) -> bool:
            return self.policy.lists(name, port) or bool(address and not self.policy.objection(address, port))

        def check(name: str) -> None:
            if not is_allowed(name):
                raise self.deny(
                    name, port, "a malformed TLS hello or HTTP request" if name == UNREADABLE else NOT_LISTED
                )
            asked.add(name)
            if len(asked) > _MOST_CONDITIONS:
                raise ConnectionResetError

        self.hold("names", lambda: all(map(is_allowed, asked)))
        return check

    async def connect_to_host_port(self, port: int) -> Stream:
        if port not in self.policy.host_ports:
            raise self.deny("localhost", port, "not among the box's host ports")
        self.hold("host port", lambda: port in self.policy.host_ports)
        self.allow("localhost", port)
        with contextlib.suppress(OSError):
            return await within(asyncio.open_connection("127.0.0.1", port), CONNECT_TIMEOUT / 4)
        return await within(asyncio.open_connection("::1", port), CONNECT_TIMEOUT)

    def allow(self, host: str, port: int | None, **details: object) -> None:
        self._record(Attempt(_shown(host), port, True), details)

    def deny(self, host: str, port: int | None, reason: str) -> DeniedError:
        rule = rule_for(host, port, reason) if host == _shown(host) else None
        attempt = Attempt(_shown(host), port, False, reason, rule)
        self._record(attempt, {"reason": reason})
        return DeniedError(self.box, attempt)

    def _record(self, attempt: Attempt, details: dict[str, object]) -> None:
        verdict = "allowed" if attempt.allowed else "denied"
        entry = {"time": round(time.time(), 3), "box": self.box, "verdict": verdict}
        log.info(json.dumps(entry | {"host": attempt.host, "port": attempt.port} | details))
        self._reports.add(attempt)


def _shown(host: str) -> str:
    """The box chose it, and people and agents will read it."""
    return host if host == UNREADABLE else re.sub(r"[^a-z0-9_.:-]", "?", host[:253])


def _trim(entries: dict[Any, Any], most: int) -> None:
    while len(entries) > most:
        del entries[next(iter(entries))]


def _own_networks() -> list[Network]:
    return _own_networks_at(int(time.monotonic()))


@functools.lru_cache(1)
def _own_networks_at(_second: int) -> list[Network]:
    """The machine's addresses. For IPv6 also its neighbours, which have public addresses even at home."""
    return [
        ipaddress.ip_network(entry.address.partition("%")[0] + ("/64" if ":" in entry.address else ""), strict=False)
        for entries in psutil.net_if_addrs().values()
        for entry in entries
        if entry.family in (socket.AF_INET, socket.AF_INET6)
    ]
