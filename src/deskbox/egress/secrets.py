"""A secret as the egress worker knows it: which hosts it is for, and where its value goes in a request."""

import base64
import binascii
import dataclasses
import re
from collections.abc import Sequence

HTTPS_PORT = 443

# Hosts keep and show other headers, such as User-Agent, Cookie and Idempotency-Key, as they do URLs and bodies.
_FOR_CREDENTIALS = re.compile(rb"^(?!.*meta-).*(authorization|\bauth\b|(api|access|subscription)-?key|token|secret)")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Secret:
    value: str = dataclasses.field(repr=False)
    placeholder: str
    hosts: Sequence[str]
    """Names or `*.name`, with `:port` unless that is 443."""
    headers: Sequence[str] = ()
    """Those that take the value, in small letters. With none, any that is named like a credential."""

    def is_for(self, name: str | None, port: int) -> bool:
        """With no `name`, whether any of its hosts has that port."""
        return any(
            int(its_port or HTTPS_PORT) == port and (name is None or matches(pattern, name))
            for pattern, _, its_port in (host.partition(":") for host in self.hosts)
        )

    def put_into(self, header: bytes, text: bytes) -> bytes:
        if not (header.decode() in self.headers if self.headers else _FOR_CREDENTIALS.search(header)):
            return text
        placeholder, value = self.placeholder.encode(), self.value.encode()
        scheme, _, encoded = text.partition(b" ")
        if scheme.lower() == b"basic":
            try:
                pair = base64.b64decode(encoded.strip(), validate=True)
            except binascii.Error:
                pair = b""
            if placeholder in pair:
                return b"Basic " + base64.b64encode(pair.replace(placeholder, value))
        return text.replace(placeholder, value)


def matches(pattern: str, name: str) -> bool:
    return name.endswith(pattern[1:]) if pattern.startswith("*.") else name == pattern
