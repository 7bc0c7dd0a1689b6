"""What changes in a request on its way into a box, and in the response on its way out."""

import dataclasses
import re
from collections.abc import Callable, Iterable
from typing import Literal

from ..http.forwarded import PROXY_HEADERS
from .keys import EDITOR, Target

Headers = list[tuple[bytes, bytes]]

COOKIE = b"deskbox-preview-"
_TOKEN_PROTOCOL = b"deskbox.token."
_OF_ONE_HOP = frozenset((b"connection", b"keep-alive", b"proxy-connection", b"te", b"trailer", b"transfer-encoding"))
_NOT_SENT_IN = _OF_ONE_HOP | PROXY_HEADERS | {b"proxy-authorization", b"host", b"expect", b"upgrade", b"http2-settings"}
# These would speak for the whole host, or give orders to a proxy in front of us.
_NOT_SENT_OUT = _OF_ONE_HOP | {b"upgrade", b"date", b"alt-svc", b"strict-transport-security", b"x-accel-redirect"}
_DOMAIN = re.compile(rb";\s*domain\s*=[^;]*", re.IGNORECASE)
_HTTP_ONLY = re.compile(rb";\s*httponly\s*(;|$)", re.IGNORECASE)
_LOOPBACK = re.compile(rb"https?://(?:localhost|127\.0\.0\.1|\[::1\]|0\.0\.0\.0)(?::(\d+))?(?=[/?#]|$)")
_RESOURCE_POLICY = b"cross-origin-resource-policy"


@dataclasses.dataclass(slots=True)
class Rewriter:
    target: Target
    origin: bytes
    """As the client knows the preview."""
    prefix: bytes
    """What comes before each path, for a client that keeps the key in its URLs."""
    cookies: Literal["own", "shared", "none"]
    """Whether the host's cookies are this preview's alone, are shared with other ports, or are not its business."""
    is_token: Callable[[str], object]
    credential_header: bytes
    """A further header that holds a credential, and so must not reach the box."""

    def inward(self, headers: Iterable[tuple[bytes, bytes]]) -> Headers:
        """The program is addressed as on its own machine, since many accept nothing else."""
        host = b"localhost" if self.target.port == EDITOR else b"localhost:" + self.target.port.encode()
        sent = [(b"host", host)]
        for name, value in headers:
            if name in _NOT_SENT_IN or name == self.credential_header or name.startswith(b"x-forwarded-"):
                continue
            if name == b"cookie":
                value = self._cookies_in(value)
            elif name in (b"origin", b"referer"):
                if (value + b"/").startswith(self.origin + b"/"):
                    value = b"http://" + host + value.removeprefix(self.origin).removeprefix(self.prefix)
                value = b"" if b"/.deskbox/" in value else value
            elif name == b"authorization":
                token = value.rpartition(b" ")[2].decode("latin-1")
                value = b"" if token.startswith("dbx_") or self.is_token(token) else value
            elif name == b"sec-websocket-protocol":
                value = b",".join(each for each in value.split(b",") if _TOKEN_PROTOCOL not in each).strip()
            elif not value:
                sent.append((name, value))
            if value:
                sent.append((name, value))
        return sent

    def outward(self, headers: Headers) -> Headers:
        sent, has_policy = [], False
        for name, value in headers:
            if name in _NOT_SENT_OUT:
                continue
            if name == b"set-cookie":
                if not (value := self._cookie_out(value)):
                    continue
            elif name == b"location":
                value = self._location(value)
            has_policy |= name == _RESOURCE_POLICY
            sent.append((name, value))
        if self.prefix:  # it may be on the API's own origin, where it must never be a page or a script
            sent += [(b"content-security-policy", b"sandbox"), (b"x-content-type-options", b"nosniff")]
        elif not has_policy:  # or another preview could load it from the browser's cache, or over plain HTTP
            sent += [(_RESOURCE_POLICY, b"same-origin"), (b"vary", b"Origin")]
        return sent

    @property
    def _mark(self) -> bytes:
        return COOKIE + self.target.label.encode() + b"."

    def _cookies_in(self, value: bytes) -> bytes:
        if self.cookies == "none":
            return b""
        pairs = (pair.strip().removeprefix(self._mark) for pair in value.split(b";"))
        return b"; ".join(pair for pair in pairs if not pair.startswith(COOKIE))

    def _cookie_out(self, value: bytes) -> bytes:
        # A browser sends a cookie with no name as its value alone, which could pass for one of ours.
        if self.cookies == "none" or value.lstrip(b"= \t").startswith(COOKIE):
            return b""
        # No script reads such a cookie, so it can take a name that keeps it from the other ports.
        is_marked = self.cookies == "shared" and _HTTP_ONLY.search(value)
        return (self._mark if is_marked else b"") + _DOMAIN.sub(b"", value)

    def _location(self, value: bytes) -> bytes:
        inner = _LOOPBACK.match(value)
        if inner and (inner[1] or b"80").decode() == self.target.port.replace(EDITOR, "80"):
            return self.origin + self.prefix + value[inner.end() :]
        return self.prefix + value if value.startswith(b"/") and not value.startswith(b"//") else value
