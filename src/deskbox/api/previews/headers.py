"""Rewriting a request's headers on their way into a box, and a response's on their way out."""

import dataclasses
import re
from collections.abc import Callable, Iterable
from typing import Literal

from ..http.forwarded import PROXY_HEADERS
from .keys import EDITOR, Target

Headers = list[tuple[bytes, bytes]]

COOKIE_PREFIX = b"deskbox-preview-"
_TOKEN_PROTOCOL = b"deskbox.token."
_HOP_BY_HOP = {b"connection", b"keep-alive", b"proxy-connection", b"te", b"trailer", b"transfer-encoding", b"upgrade"}
_DROPPED_FROM_REQUEST = {*_HOP_BY_HOP, *PROXY_HEADERS, b"proxy-authorization", b"host", b"expect", b"http2-settings"}
# These would affect the whole host name, or instruct a proxy in front of us.
_DROPPED_FROM_RESPONSE = {*_HOP_BY_HOP, b"date", b"alt-svc", b"strict-transport-security", b"x-accel-redirect"}
_DOMAIN = re.compile(rb";\s*domain\s*=[^;]*", re.IGNORECASE)
_HTTP_ONLY = re.compile(rb";\s*httponly\s*(;|$)", re.IGNORECASE)
_LOOPBACK = re.compile(rb"https?://(?:localhost|127\.0\.0\.1|\[::1\]|0\.0\.0\.0)(?::(\d+))?(?=[/?#]|$)")
_RESOURCE_POLICY = b"cross-origin-resource-policy"


@dataclasses.dataclass(slots=True)
class HeaderRewriter:
    target: Target
    origin: bytes
    """The preview's origin, as the client sees it."""
    prefix: bytes
    """What comes before each path, for a client that keeps the key in its URLs."""
    cookies: Literal["own", "shared", "none"]
    """Whether the host name's cookies are this preview's alone, shared with other ports, or kept from it."""
    is_token: Callable[[str], object]
    credential_header: bytes
    """A further header that holds a credential, and so must not reach the box."""

    def request_headers(self, headers: Iterable[tuple[bytes, bytes]]) -> Headers:
        """Returns the headers to send into the box, without Deskbox's credentials."""
        # The Host is localhost, since many development servers accept nothing else.
        host = b"localhost" if self.target.port == EDITOR else b"localhost:" + self.target.port.encode()
        result = [(b"host", host)]
        for name, value in headers:
            if name in _DROPPED_FROM_REQUEST or name == self.credential_header or name.startswith(b"x-forwarded-"):
                continue
            if name == b"cookie":
                value = self._rewrite_cookie(value)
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
                result.append((name, value))
            if value:
                result.append((name, value))
        return result

    def response_headers(self, headers: Headers) -> Headers:
        result, has_policy = [], False
        for name, value in headers:
            if name in _DROPPED_FROM_RESPONSE:
                continue
            if name == b"set-cookie":
                if not (value := self._rewrite_set_cookie(value)):
                    continue
            elif name == b"location":
                value = self._rewrite_location(value)
            has_policy |= name == _RESOURCE_POLICY
            result.append((name, value))
        if self.prefix:  # it may be on the API's own origin, where it must never be a page or a script
            result += [(b"content-security-policy", b"sandbox"), (b"x-content-type-options", b"nosniff")]
        elif not has_policy:  # or another preview could load it from the browser's cache, or over plain HTTP
            result += [(_RESOURCE_POLICY, b"same-origin"), (b"vary", b"Origin")]
        return result

    @property
    def _cookie_namespace(self) -> bytes:
        return COOKIE_PREFIX + self.target.label.encode() + b"."

    def _rewrite_cookie(self, value: bytes) -> bytes:
        if self.cookies == "none":
            return b""
        pairs = (pair.strip().removeprefix(self._cookie_namespace) for pair in value.split(b";"))
        return b"; ".join(pair for pair in pairs if not pair.startswith(COOKIE_PREFIX))

    def _rewrite_set_cookie(self, value: bytes) -> bytes:
        # A browser sends a cookie with no name as its value alone, which could pass for one of ours.
        if self.cookies == "none" or value.lstrip(b"= \t").startswith(COOKIE_PREFIX):
            return b""
        # No script reads such a cookie, so it can take a name that keeps it from the other ports.
        is_namespaced = self.cookies == "shared" and _HTTP_ONLY.search(value)
        return (self._cookie_namespace if is_namespaced else b"") + _DOMAIN.sub(b"", value)

    def _rewrite_location(self, value: bytes) -> bytes:
        loopback = _LOOPBACK.match(value)
        if loopback and (loopback[1] or b"80").decode() == self.target.port.replace(EDITOR, "80"):
            return self.origin + self.prefix + value[loopback.end() :]
        return self.prefix + value if value.startswith(b"/") and not value.startswith(b"//") else value
