"""A secret as the egress worker knows it: its hosts, and the request headers that get its value."""

import base64
import binascii
import dataclasses
import re
from collections.abc import Sequence
from typing import Any, Self

from .sign_in import SignInRules

HTTPS_PORT = 443

# Only these get a value: hosts store and display other headers (User-Agent, Cookie), as they do URLs and bodies.
_CREDENTIAL_HEADER = re.compile(rb"^(?!.*meta-).*(authorization|\bauth\b|(api|access|subscription)-?key|token|secret)")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Secret:
    value: str = dataclasses.field(repr=False)
    placeholder: str
    hosts: Sequence[str]
    """Names or `*.name`, with `:port` unless that is 443."""
    headers: Sequence[str] = ()
    """The lowercase names of the headers that get the value. If empty, any that is named like a credential."""
    sign_in: SignInRules | None = None

    @classmethod
    def from_fields(cls, fields: dict[str, Any]) -> Self:
        parsed: dict[str, Any] = {"sign_in": fields["sign_in"] and SignInRules(**fields["sign_in"])}
        return cls(**fields | parsed)

    def applies_to(self, name: str | None, port: int) -> bool:
        """Returns whether the secret is for this host and port or, without `name`, for any host on the port."""
        return any(
            int(host_port or HTTPS_PORT) == port and (name is None or matches(pattern, name))
            for pattern, _, host_port in (host.partition(":") for host in self.hosts)
        )

    def substitute(self, header: bytes, text: bytes) -> bytes:
        if not (header.decode() in self.headers if self.headers else _CREDENTIAL_HEADER.search(header)):
            return text
        placeholder, value = self.placeholder.encode(), self.value.encode()
        if self.sign_in:  # its placeholder is only a part of what the box has for the token
            return b"Bearer " + value if placeholder in text else text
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
