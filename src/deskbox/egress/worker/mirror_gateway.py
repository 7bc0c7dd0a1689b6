"""Serves a box's requests to a mirror's alias: adds what may be a token to the URL, and hides it in replies."""

import re
from urllib.parse import unquote, urlsplit

import h11

from ...transport import Stream
from ..mask import Mask
from ..mirrors import ALIAS_ORIGIN, Mirror
from ..streams import reset, send
from . import upstream
from .firewall import CONNECT_TIMEOUT, Firewall
from .messages import next_event, send_body

_LOOPBACK_NAMES = ("localhost", "127.0.0.1")
# Others, such as Range, could have a reply repeat the token in pieces, or in a form that is not read here.
_REQUEST_HEADERS = re.compile(
    rb"accept|user-agent|if-none-match|if-modified-since|git-protocol|content-(type|length|encoding)|transfer-encoding"
)
_REPLY_HEADERS = re.compile(
    rb"content-(type|disposition)|location|etag|last-modified|cache-control|retry-after|x-(repo-commit|linked-\w+)"
)
_TEXT = re.compile(rb"text/|json|html|xml")


def find(firewall: Firewall, request: h11.Request) -> Mirror | None:
    path = request.target.decode().partition("?")[0]
    return next((mirror for mirror in firewall.policy.mirrors if f"{path}/".startswith(f"{mirror.alias}/")), None)


async def serve(firewall: Firewall, mirror: Mirror, box: h11.Connection, inside: Stream, request: h11.Request) -> None:
    outside, request = await _connect(firewall, mirror, request)
    try:
        await _exchange(mirror, box, inside, outside, request)
    except (h11.ProtocolError, OSError):
        reset(inside[1])  # the reply may have begun, and the error may quote the request


async def _connect(firewall: Firewall, mirror: Mirror, request: h11.Request) -> tuple[Stream, h11.Request]:
    """Returns a connection to the mirror, and the request to send on it. The token serves only for downloads."""
    url = urlsplit(mirror.origin)
    host, port = url.hostname or "", url.port or (443 if url.scheme == "https" else 80)
    path, _, query = request.target.decode().removeprefix(mirror.alias).partition("?")
    is_download = request.method in (b"GET", b"HEAD") or (request.method, path[-16:]) == (b"POST", "/git-upload-pack")
    if not is_download or re.search(r"(^|[/\\])\.\.([/\\;]|$)", unquote(path)):
        raise firewall.deny(host, port, "a box may only download from this mirror")
    query = "&".join(filter(None, [mirror.query, query]))
    target = (mirror.path + path or "/") + (query and f"?{query}")
    headers = [(name, value) for name, value in request.headers if _REQUEST_HEADERS.fullmatch(name)]
    headers += [(b"Host", url.netloc.encode()), (b"Accept-Encoding", b"identity"), (b"Connection", b"close")]
    if host in _LOOPBACK_NAMES:
        outside = await firewall.connect_to_host_port(port)
    elif url.scheme == "https":
        outside = await upstream.tunnel(firewall, host, port)
    else:
        proxy = upstream.proxy_for(firewall, "http", host)
        outside = await upstream.connect(firewall, host, port, proxy)
        target, headers = (mirror.origin if proxy else "") + target, headers + upstream.auth_headers(proxy)
    if url.scheme == "https":
        from .tls import client_context  # most workers never need its libraries

        await outside[1].start_tls(client_context(), server_hostname=host, ssl_handshake_timeout=CONNECT_TIMEOUT)
    return outside, h11.Request(method=request.method, target=target, headers=headers)


async def _exchange(mirror: Mirror, box: h11.Connection, inside: Stream, outside: Stream, request: h11.Request) -> None:
    host = h11.Connection(h11.CLIENT)

    async def reply_with(event: h11.Event) -> None:
        await send(inside[1], box.send(event) or b"")

    await send(outside[1], host.send(request) or b"")
    await send_body(box, inside[0], host, outside[1])
    while isinstance(reply := await next_event(host, outside[0]), h11.InformationalResponse):
        pass
    if not isinstance(reply, h11.Response) or dict(reply.headers).get(b"content-encoding") not in (None, b"identity"):
        raise ConnectionResetError
    # Packages pass unchanged. Indexes hold links, and so may a file of settings that is served as plain bytes.
    is_text = _TEXT.search(dict(reply.headers).get(b"content-type", b"text/")) or b".json" in request.target
    kept = [(name, value) for name, value in reply.headers if _REPLY_HEADERS.fullmatch(name)]
    # The quote marks the start of a link.
    headers = [(name, _Rewriter(mirror).feed(b'"' + value, is_last=True)[1:]) for name, value in kept]
    has_body, body = 200 <= reply.status_code < 300, _Rewriter(mirror, links=bool(is_text))  # errors quote the URL
    if request.method == b"HEAD" or (has_body and not is_text):
        headers += [(name, value) for name, value in reply.headers if name == b"content-length"]
    await reply_with(h11.Response(status_code=reply.status_code, headers=[*headers, (b"Connection", b"close")]))
    while has_body and isinstance(event := await next_event(host, outside[0]), h11.Data):
        if data := body.feed(event.data):
            await reply_with(h11.Data(data))
    if data := body.feed(b"", is_last=True):
        await reply_with(h11.Data(data))
    await reply_with(h11.EndOfMessage())


class _Rewriter:
    """Turns links to the mirror into links to its alias, in a stream, and masks its tokens anywhere else."""

    def __init__(self, mirror: Mirror, *, links: bool = True) -> None:
        # Each form has what follows it, so that `/team` is not taken for the start of `/teams`.
        forms = {
            f"{scheme}://{urlsplit(mirror.origin).netloc}{mirror.path}{end}": f"{ALIAS_ORIGIN}{mirror.alias}{end}"
            for scheme in ("http", "https")  # a mirror behind a reverse proxy may not know which it has
            for end in '/"'
        }
        if mirror.path:  # only at the start of a link, as `example.com/team/` is another place
            forms |= {f"{quote}{mirror.path}/": f"{quote}{mirror.alias}/" for quote in "\"'"}
        if mirror.query:
            forms |= {f"?{mirror.query}": "?"}
        forms |= {old.replace("/", r"\/"): new for old, new in forms.items()}  # as JSON may have it
        self._forms = {old.encode(): new.encode() for old, new in forms.items()} if links else {}
        self._pattern = re.compile(b"|".join(map(re.escape, self._forms)) or rb"(?!)")
        self._mask = Mask(mirror.tokens) if mirror.tokens else None
        self._held = b""

    def feed(self, data: bytes, *, is_last: bool = False) -> bytes:
        data, pieces, position = self._held + data, [], 0
        # A link may have begun after this.
        safe = len(data) if is_last else len(data) - max(map(len, self._forms), default=0)
        for link in self._pattern.finditer(data):
            if link.start() >= safe:
                break
            pieces += [data[position : link.start()], self._forms[link.group()]]
            position = link.end()
        end = max(position, safe)
        rewritten, self._held = b"".join([*pieces, data[position:end]]), data[end:]
        if self._mask is None:
            return rewritten
        return self._mask.feed(rewritten) + (self._mask.finish() if is_last else b"")
