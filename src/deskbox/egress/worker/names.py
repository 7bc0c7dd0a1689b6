"""The names that a box has looked up, by address."""

import hashlib
import ipaddress
import time
from collections.abc import Iterable
from typing import Any

from ..policy import Address

TTL = 30
"""The seconds for which a box may cache an address."""

_MAX_ADDRESSES, _MAX_NAMES_PER_ADDRESS = 4096, 64
# Reserved, so no host has such an address, and the policy refuses one that stands for nothing.
_STAND_INS = ipaddress.IPv4Network("240.0.0.0/5")


class Names:
    def __init__(self) -> None:
        self.is_complete = True
        """Whether it has every look-up since the box started."""
        self._names: dict[Address, dict[str, float]] = {}
        self._stand_ins: dict[Address, Address] = {}

    def add(self, name: str, addresses: Iterable[Address]) -> None:
        for address in addresses:
            names = self._names[address] = self._names.pop(address, {})
            names.pop(name, None)
            names[name] = time.monotonic()
            _trim(names, _MAX_NAMES_PER_ADDRESS)
        self.is_complete &= len(self._names) <= _MAX_ADDRESSES
        _trim(self._names, _MAX_ADDRESSES)

    def of(self, address: Address) -> list[str]:
        """Returns the names that resolved to `address`, the most recent last."""
        return list(self._names.get(address, ()))

    def host_at(self, address: Address, requested: str | None = None) -> str:
        """Returns the name by which the box means `address`, or the address itself if that cannot be told."""
        names = self._names.get(address, {})
        if requested and requested in names:
            return requested
        candidates = [name for name, at in names.items() if time.monotonic() - at <= TTL] or list(names)
        return candidates[0] if len(candidates) == 1 else str(address)

    def as_ipv4(self, address: Address) -> Address:
        """Returns an address for a box, which has only IPv4. A later worker gives an IPv6 host the same stand-in."""
        if address.version == 4:
            return address
        stand_in = _STAND_INS[int.from_bytes(hashlib.sha256(address.packed).digest()) % _STAND_INS.num_addresses]
        self._stand_ins.pop(stand_in, None)
        self._stand_ins[stand_in] = address
        _trim(self._stand_ins, _MAX_ADDRESSES)
        return stand_in

    def real_address(self, address: Address) -> Address:
        return self._stand_ins.get(address, address)


def _trim(entries: dict[Any, Any], limit: int) -> None:
    while len(entries) > limit:
        del entries[next(iter(entries))]
