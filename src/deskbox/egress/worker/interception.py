"""Intercepts TLS to a secret's host: puts the secret's value into requests, and masks it in responses.

No exception's text is logged or passed on from here, as it could quote a header.
"""

import asyncio
import contextlib
import json
import re
import ssl
import zlib
from collections.abc import Awaitable, Callable, Iterator

import h11

from ...base.tasks import run_until_first_done
from ...transport import Stream
from .. import ca
from ..mask import Mask
from ..secrets import HTTPS_PORT, Secret
from ..streams import with_timeout
from . import refresh
from .firewall import DeniedError, Firewall
from .sniff import Sniffer
from .tls import Peer

Headers = list[tuple[bytes, bytes]]
_Connect = Callable[[], Awaitable[Stream]]

_IDLE_TIMEOUT = 300
_CHUNK_SIZE = 256 << 10
_MAX_HEADERS, _MAX_HEADER_BYTES = 8, 32 << 10  # of the headers that get a secret
# With these a reply could repeat the value a few bytes at a time, or in a form that is not read here.
_UNMASKABLE = (b"range", b"if-range", b"request-range", b"upgrade", b"http2-settings", b"accept-charset")
# Some reverse proxies route by these rather than by Host.
_ROUTING = (b"forwarded", b"x-forwarded-host", b"x-forwarded-server", b"x-host", b"x-original-host")
_CHARSET = re.compile(rb"""charset\s*=\s*["']?([^\s"';,]+)""")
_ASCII_COMPATIBLE = re.compile(
    rb"utf-?8(mb4)?|(us-)?ascii|iso-?8859-\d+|latin-?1|(windows-|cp)125\d|binary|gb\w+|euc-\w+|shift_jis|big5|koi8-\w"
)


class _RejectedError(Exception):
    def __init__(self, status: int, explanation: str) -> None:
        self.status, self.explanation = status, explanation


async def serve(
    firewall: Firewall, sniffer: Sniffer, writer: asyncio.StreamWriter, name: str, port: int, connect: _Connect
) -> None:
    box = await Peer.accept(sniffer, writer, ca.server_context(name, firewall.policy.authority))
    session = _Session(firewall, box, name, port, connect)
    try:
        while await session.exchange():
            box.http.start_next_cycle()
    except _RejectedError as rejection:
        await _send_error(box, rejection.status, rejection.explanation)
    except DeniedError as denial:
        await _send_error(box, 403, denial.explanation)
    except ssl.SSLCertVerificationError as error:
        reason = f"its certificate is not valid ({error.verify_message})"
        await _send_error(box, 502, firewall.deny(name, port, reason).explanation)
    except (h11.ProtocolError, zlib.error, OSError):
        await _send_error(box, 502, f"Deskbox could not complete this exchange with {name}. Try again.")
    finally:
        session.close_upstream()


class _Session:
    def __init__(self, firewall: Firewall, box: Peer, name: str, port: int, connect: _Connect) -> None:
        self._firewall, self._box, self._name, self._port, self._connect = firewall, box, name, port, connect
        self._outside: Stream | None = None
        self._host: Peer | None = None

    def close_upstream(self) -> None:
        if self._outside:
            self._outside[1].transport.abort()
        self._outside = self._host = None

    async def exchange(self) -> bool:
        """Relays one request and its response. Returns whether another may follow."""
        try:
            request = await with_timeout(self._box.next_event(), _IDLE_TIMEOUT)
        except TimeoutError:
            return False
        if not isinstance(request, h11.Request):
            return False
        self._check_destination(request)
        headers, mask, has_value = self._substitute_secrets(request)
        if (early := await self._answer_refresh(request)) is None:
            return False
        host = await self._connected_host()
        for event in (h11.Request(method=request.method, target=request.target, headers=headers), *early):
            await host.send(event)
        upload = asyncio.create_task(self._upload(host))
        try:
            while isinstance(reply := await host.next_event(), h11.InformationalResponse):
                head = _masked(reply.headers.raw_items(), mask)
                await self._box.send(h11.InformationalResponse(status_code=reply.status_code, headers=head))
                if reply.status_code == 101:
                    await _cancel_upload(upload)
                    await _relay_upgraded(self._box, host)
                    return False
            if not isinstance(reply, h11.Response):
                raise ConnectionResetError
            if has_value:
                self._check_charset(reply)
            await self._download(host, reply, mask, has_body=request.method != b"HEAD")
        finally:
            await _cancel_upload(upload)
        # A host that leaves a body unread takes it for the start of a request, whose body is then the next one's head.
        if host.http.states == {h11.CLIENT: h11.DONE, h11.SERVER: h11.DONE} and not _has_body(request):
            host.http.start_next_cycle()
        else:
            self.close_upstream()
        return self._box.http.states == {h11.CLIENT: h11.DONE, h11.SERVER: h11.DONE}

    def _check_destination(self, request: h11.Request) -> None:
        """Rejects a request for another host: a shared front end would pass the secret on to it."""
        name, _, port = dict(request.headers).get(b"host", b"").decode("latin-1").lower().partition(":")
        is_same = name.removesuffix(".") == self._name and (port or str(HTTPS_PORT)) == str(self._port)
        if not (is_same and request.target.startswith(b"/") and request.method != b"CONNECT"):
            denial = self._firewall.deny(self._name, self._port, "the request names another host than its connection")
            raise _RejectedError(421, denial.explanation)

    async def _answer_refresh(self, request: h11.Request) -> list[h11.Event] | None:
        """Answers a request to refresh a sign-in, and returns None. Of any other, returns what it has read."""
        url, headers = f"https://{self._name}{_path(request)}", dict(request.headers)
        secrets = self._firewall.policy.secrets_for(self._name, self._port)
        sign_ins = [secret for secret in secrets if secret.sign_in and secret.sign_in.token_url == url]
        if not sign_ins or self._box.http.they_are_waiting_for_100_continue:
            return []
        body = b""
        while isinstance(event := await with_timeout(self._box.next_event(), _IDLE_TIMEOUT), h11.Data):
            if len(body := body + event.data) > refresh.MAX_BODY_BYTES:
                return [h11.Data(body)]
        for secret in sign_ins:
            if reply := await refresh.answer(secret, body, headers.get(b"user-agent", b"").decode("latin-1")):
                await _send_last(self._box, reply[0], "application/json", json.dumps(reply[1]).encode())
                return None
        return [h11.Data(body), event] if body else [event]

    def _check_url(self, secret: Secret, request: h11.Request) -> None:
        """Rejects a use of a sign-in that its agent does not need, such as creating an API key."""
        if secret.sign_in and not secret.sign_in.allows(request.method.decode(), self._name, _path(request)):
            advice = "The owner can add it to sign_in.urls in the agent's file."
            raise _RejectedError(403, f"Deskbox does not use the sign-in for this URL. {advice}")

    def _check_charset(self, reply: h11.Response) -> None:
        """Rejects a charset in which the mask would miss the secret. Some hosts use whichever `Accept` names."""
        types = b";".join(text.lower() for name, text in reply.headers if name == b"content-type")
        if not all(map(_ASCII_COMPATIBLE.fullmatch, _CHARSET.findall(types))):
            raise _RejectedError(502, f"{self._name} replied in a charset that Deskbox cannot check. Ask for UTF-8.")

    def _substitute_secrets(self, request: h11.Request) -> tuple[Headers, Mask, bool]:
        """Returns the headers to send, the mask for the response, and whether the headers hold a secret."""
        secrets = self._firewall.policy.secrets_for(self._name, self._port)
        if not secrets:
            raise ConnectionResetError
        headers, filled = [], []
        for name, given in request.headers.raw_items():
            text = given
            for secret in secrets:
                before, text = text, secret.substitute(name.lower(), text)
                if text != before:
                    self._check_url(secret, request)
            if text != given:
                filled.append(text)
                if len(filled) > _MAX_HEADERS or len(text) > _MAX_HEADER_BYTES:
                    raise _RejectedError(431, f"Put secrets in at most {_MAX_HEADERS} headers, of up to 32 KiB each.")
            headers.append((name, text))
        names = dict(request.headers)
        if b"content-length" in names and b"transfer-encoding" in names:
            raise _RejectedError(400, "Send Content-Length or Transfer-Encoding, not both.")
        if filled and names.get(b"upgrade", b"").lower() == b"websocket":
            # At this status Codex turns to HTTPS at once. At any other it first retries for several seconds.
            raise _RejectedError(426, "Deskbox cannot mask a secret in a WebSocket, so it sends none there. Use HTTPS.")
        headers = _without(headers, b"accept-encoding", b"te", *(_UNMASKABLE + _ROUTING if filled else ()))
        mask = Mask([secret.value for secret in secrets], {text[6:] for text in filled if text.startswith(b"Basic ")})
        return [*headers, (b"Accept-Encoding", b"identity")], mask, bool(filled)

    async def _connected_host(self) -> Peer:
        if self._host and self._outside:
            # An idle connection that is readable has been closed by the host.
            with contextlib.suppress(OSError):
                try:
                    async with asyncio.timeout(0):
                        await self._outside[0].read(1)
                except TimeoutError:
                    return self._host
        self.close_upstream()
        self._outside = await self._connect()
        self._host = await Peer.connect(*self._outside, self._name)
        return self._host

    async def _upload(self, host: Peer) -> None:
        while self._box.http.their_state is h11.SEND_BODY:
            try:
                event = await self._box.next_event()
            except (h11.ProtocolError, OSError):
                return self.close_upstream()
            try:
                await host.send(event)
            except (h11.ProtocolError, OSError):
                return None  # it may have answered early, and that answer is still wanted
        if await self._box.wait_for_close():  # a silent host would be waited for for ever
            self.close_upstream()
        return None

    async def _download(self, host: Peer, reply: h11.Response, mask: Mask, has_body: bool) -> None:
        headers = reply.headers.raw_items()
        codings = [text.lower() for name, text in reply.headers if name == b"content-encoding"]
        is_encoded = codings not in ([], [b"identity"])
        is_compressed = is_encoded and has_body and reply.status_code not in (204, 304)
        if is_compressed and codings not in ([b"gzip"], [b"x-gzip"], [b"deflate"]):
            raise _RejectedError(502, f"{self._name} compressed its reply in a way that Deskbox cannot check.")
        if is_encoded:  # also for HEAD, as the compressed length tells whether a guess repeats part of the value
            headers = _without(headers, b"content-encoding", b"content-length")
        head = _masked(_without(headers, b"alt-svc"), mask)
        await self._box.send(h11.Response(status_code=reply.status_code, reason=mask.apply(reply.reason), headers=head))
        inflater = _Inflater()
        while isinstance(event := await host.next_event(), h11.Data):
            for piece in inflater.feed(event.data) if is_compressed else [event.data]:
                if data := mask.feed(piece):
                    await self._box.send(h11.Data(data))
                await asyncio.sleep(0)  # a small chunk can inflate to many, and other connections are waiting
        if self._host is not host:  # the box broke off its upload, perhaps to end the reply halfway through a value
            raise ConnectionResetError
        if data := mask.finish():
            await self._box.send(h11.Data(data))
        await self._box.send(h11.EndOfMessage())


class _Inflater:
    def __init__(self) -> None:
        self._member = zlib.decompressobj(zlib.MAX_WBITS | 32)

    def feed(self, data: bytes) -> Iterator[bytes]:
        while True:
            if self._member.eof:
                self._member = zlib.decompressobj(zlib.MAX_WBITS | 32)
            yield (piece := self._member.decompress(data, _CHUNK_SIZE))
            data = self._member.unused_data if self._member.eof else self._member.unconsumed_tail
            if not data and len(piece) < _CHUNK_SIZE:
                return


def _path(request: h11.Request) -> str:
    return request.target.partition(b"?")[0].decode("latin-1")


def _has_body(request: h11.Request) -> bool:
    headers = dict(request.headers)
    return b"transfer-encoding" in headers or headers.get(b"content-length", b"0") != b"0"


def _without(headers: Headers, *names: bytes) -> Headers:
    return [(name, text) for name, text in headers if name.lower() not in names]


def _masked(headers: Headers, mask: Mask) -> Headers:
    return [(mask.apply(name), mask.apply(text)) for name, text in headers]


async def _cancel_upload(upload: asyncio.Task[None]) -> None:
    """Cancels the upload and waits for it, as only one task at a time may read from the box."""
    upload.cancel()
    await asyncio.wait([upload])


async def _relay_upgraded(box: Peer, host: Peer) -> None:
    """Copies both ways after a protocol upgrade, which only a request without a secret can get."""

    async def copy(source: Peer, target: Peer) -> None:
        with contextlib.suppress(OSError):
            await target.write(source.http.trailing_data[0])
            while data := await source.read():
                await target.write(data)

    await run_until_first_done(copy(box, host), copy(host, box))


async def _send_error(box: Peer, status: int, explanation: str) -> None:
    """Sends an error response or, if a response has begun, resets the connection to show that it is incomplete."""
    await _send_last(box, status, "text/plain", explanation.encode() + b"\n")


async def _send_last(box: Peer, status: int, content_type: str, body: bytes) -> None:
    headers = [("Content-Type", content_type), ("Content-Length", str(len(body))), ("Connection", "close")]
    try:
        await box.send(h11.Response(status_code=status, headers=headers))
        await box.send(h11.Data(body))
    except h11.ProtocolError:
        raise ConnectionResetError from None
