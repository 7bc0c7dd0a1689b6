"""Standing between a box and a secret's host: the value goes into requests, and is masked in replies.

No error's text is logged or passed on from here, as it could quote a header.
"""

import asyncio
import contextlib
import re
import ssl
import zlib
from collections.abc import Awaitable, Callable, Iterator

import h11

from ..transport import Stream
from . import ca
from .firewall import DeniedError, Gate
from .mask import Mask
from .secrets import HTTPS_PORT
from .sniff import Opening
from .streams import within
from .tls import Peer

Headers = list[tuple[bytes, bytes]]

_IDLE = 300
_PIECE = 256 << 10
_MOST_FILLED, _LONGEST_FILLED = 8, 32 << 10
# With these a reply could repeat the value a few bytes at a time, or in a form that is not read here.
_RESHAPING = (b"range", b"if-range", b"request-range", b"upgrade", b"http2-settings", b"accept-charset")
# Some fronts believe these over Host.
_REROUTING = (b"forwarded", b"x-forwarded-host", b"x-forwarded-server", b"x-host", b"x-original-host")
_CHARSET = re.compile(rb"""charset\s*=\s*["']?([^\s"';,]+)""")
_LIKE_ASCII = re.compile(
    rb"utf-?8(mb4)?|(us-)?ascii|iso-?8859-\d+|latin-?1|(windows-|cp)125\d|binary|gb\w+|euc-\w+|shift_jis|big5|koi8-\w"
)


class _RefusedError(Exception):
    def __init__(self, status: int, explanation: str) -> None:
        self.status, self.explanation = status, explanation


async def serve(
    gate: Gate,
    opening: Opening,
    writer: asyncio.StreamWriter,
    name: str,
    port: int,
    connect: Callable[[], Awaitable[Stream]],
) -> None:
    box = await Peer.accept(opening, writer, ca.posing_as(name, gate.policy.authority))
    conversation = _Conversation(gate, box, name, port, connect)
    try:
        while await conversation.exchange():
            box.http.start_next_cycle()
    except _RefusedError as refusal:
        await _refuse(box, refusal.status, refusal.explanation)
    except DeniedError as denial:
        await _refuse(box, 403, denial.explanation)
    except ssl.SSLCertVerificationError as error:
        await _refuse(
            box, 502, gate.deny(name, port, f"its certificate is not valid ({error.verify_message})").explanation
        )
    except (h11.ProtocolError, zlib.error, OSError):
        await _refuse(box, 502, f"Deskbox could not complete this exchange with {name}. Try again.")
    finally:
        conversation.hang_up()


class _Conversation:
    def __init__(self, gate: Gate, box: Peer, name: str, port: int, connect: Callable[[], Awaitable[Stream]]) -> None:
        self._gate, self._box, self._name, self._port, self._connect = gate, box, name, port, connect
        self._outside: Stream | None = None
        self._host: Peer | None = None

    def hang_up(self) -> None:
        if self._outside:
            self._outside[1].transport.abort()
        self._outside = self._host = None

    async def exchange(self) -> bool:
        """One request and its reply. Returns whether another may follow."""
        try:
            request = await within(self._box.next_event(), _IDLE)
        except TimeoutError:
            return False
        if not isinstance(request, h11.Request):
            return False
        self._check_destination(request)
        headers, mask, has_value = self._with_values(request)
        host = await self._ready_host()
        await host.send(h11.Request(method=request.method, target=request.target, headers=headers))
        upload = asyncio.create_task(self._upload(host))
        try:
            while isinstance(reply := await host.next_event(), h11.InformationalResponse):
                head = _masked(reply.headers.raw_items(), mask)
                await self._box.send(h11.InformationalResponse(status_code=reply.status_code, headers=head))
                if reply.status_code == 101:
                    await _stop(upload)
                    await _join(self._box, host)
                    return False
            if not isinstance(reply, h11.Response):
                raise ConnectionResetError
            if has_value:
                self._check_charset(reply)
            await self._download(host, reply, mask, has_body=request.method != b"HEAD")
        finally:
            await _stop(upload)
        # A host that leaves a body unread takes it for the start of a request, whose body is then the next one's head.
        if host.http.states == {h11.CLIENT: h11.DONE, h11.SERVER: h11.DONE} and not _has_body(request):
            host.http.start_next_cycle()
        else:
            self.hang_up()
        return self._box.http.states == {h11.CLIENT: h11.DONE, h11.SERVER: h11.DONE}

    def _check_destination(self, request: h11.Request) -> None:
        """One server can stand in front of many sites, and would hand the value to whichever the request names."""
        name, _, port = dict(request.headers).get(b"host", b"").decode("latin-1").lower().partition(":")
        is_same = name.removesuffix(".") == self._name and (port or str(HTTPS_PORT)) == str(self._port)
        if not (is_same and request.target.startswith(b"/") and request.method != b"CONNECT"):
            denial = self._gate.deny(self._name, self._port, "the request names another host than its connection")
            raise _RefusedError(421, denial.explanation)

    def _check_charset(self, reply: h11.Response) -> None:
        """Some hosts answer in whichever one `Accept` names."""
        types = b";".join(text.lower() for name, text in reply.headers if name == b"content-type")
        if not all(map(_LIKE_ASCII.fullmatch, _CHARSET.findall(types))):
            raise _RefusedError(502, f"{self._name} replied in a charset that Deskbox cannot check. Ask for UTF-8.")

    def _with_values(self, request: h11.Request) -> tuple[Headers, Mask, bool]:
        """The headers to send, the mask for their reply, and whether they hold a value."""
        secrets = self._gate.policy.secrets_for(self._name, self._port)
        if not secrets:
            raise ConnectionResetError
        headers, filled = [], []
        for name, given in request.headers.raw_items():
            text = given
            for secret in secrets:
                text = secret.put_into(name.lower(), text)
            if text != given:
                filled.append(text)
                if len(filled) > _MOST_FILLED or len(text) > _LONGEST_FILLED:
                    raise _RefusedError(431, f"Put secrets in at most {_MOST_FILLED} headers, of up to 32 KiB each.")
            headers.append((name, text))
        names = dict(request.headers)
        if b"content-length" in names and b"transfer-encoding" in names:
            raise _RefusedError(400, "Send Content-Length or Transfer-Encoding, not both.")
        if filled and names.get(b"upgrade", b"").lower() == b"websocket":
            raise _RefusedError(501, "Deskbox cannot mask a secret in a WebSocket, so it sends none there. Use HTTPS.")
        headers = _without(headers, b"accept-encoding", b"te", *(_RESHAPING + _REROUTING if filled else ()))
        mask = Mask([secret.value for secret in secrets], {text[6:] for text in filled if text.startswith(b"Basic ")})
        return [*headers, (b"Accept-Encoding", b"identity")], mask, bool(filled)

    async def _ready_host(self) -> Peer:
        if self._host and self._outside:
            # Whatever an idle host has sent is a goodbye.
            with contextlib.suppress(OSError):
                try:
                    async with asyncio.timeout(0):
                        await self._outside[0].read(1)
                except TimeoutError:
                    return self._host
        self.hang_up()
        self._outside = await self._connect()
        self._host = await Peer.connect(*self._outside, self._name)
        return self._host

    async def _upload(self, host: Peer) -> None:
        while self._box.http.their_state is h11.SEND_BODY:
            try:
                event = await self._box.next_event()
            except (h11.ProtocolError, OSError):
                return self.hang_up()
            try:
                await host.send(event)
            except (h11.ProtocolError, OSError):
                return None  # it may have answered early, and that answer is still wanted
        if await self._box.leaves():  # a silent host would be waited for for ever
            self.hang_up()
        return None

    async def _download(self, host: Peer, reply: h11.Response, mask: Mask, has_body: bool) -> None:
        headers = reply.headers.raw_items()
        codings = [text.lower() for name, text in reply.headers if name == b"content-encoding"]
        is_coded = codings not in ([], [b"identity"])
        is_packed = is_coded and has_body and reply.status_code not in (204, 304)
        if is_packed and codings not in ([b"gzip"], [b"x-gzip"], [b"deflate"]):
            raise _RefusedError(502, f"{self._name} compressed its reply in a way that Deskbox cannot check.")
        if is_coded:  # also for HEAD, as the packed length tells whether a guess repeats part of the value
            headers = _without(headers, b"content-encoding", b"content-length")
        head = _masked(_without(headers, b"alt-svc"), mask)
        await self._box.send(h11.Response(status_code=reply.status_code, reason=mask.whole(reply.reason), headers=head))
        inflater = _Inflater()
        while isinstance(event := await host.next_event(), h11.Data):
            for piece in inflater.feed(event.data) if is_packed else [event.data]:
                if data := mask.feed(piece):
                    await self._box.send(h11.Data(data))
                await asyncio.sleep(0)  # a little can unpack to a lot, and other boxes are waiting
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
            yield (piece := self._member.decompress(data, _PIECE))
            data = self._member.unused_data if self._member.eof else self._member.unconsumed_tail
            if not data and len(piece) < _PIECE:
                return


def _has_body(request: h11.Request) -> bool:
    headers = dict(request.headers)
    return b"transfer-encoding" in headers or headers.get(b"content-length", b"0") != b"0"


def _without(headers: Headers, *names: bytes) -> Headers:
    return [(name, text) for name, text in headers if name.lower() not in names]


def _masked(headers: Headers, mask: Mask) -> Headers:
    return [(mask.whole(name), mask.whole(text)) for name, text in headers]


async def _stop(upload: asyncio.Task[None]) -> None:
    """To its end, as only one task at a time may read from the box."""
    upload.cancel()
    await asyncio.wait([upload])


async def _join(box: Peer, host: Peer) -> None:
    """After an upgrade, which only a request without a value can get."""

    async def copy(source: Peer, target: Peer) -> None:
        with contextlib.suppress(OSError):
            await target.write(source.http.trailing_data[0])
            while data := await source.read():
                await target.write(data)

    copies = [asyncio.create_task(copy(box, host)), asyncio.create_task(copy(host, box))]
    try:
        await asyncio.wait(copies, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in copies:
            task.cancel()


async def _refuse(box: Peer, status: int, explanation: str) -> None:
    """Once a reply has begun, only a broken connection can tell the box that it is not whole."""
    body = explanation.encode() + b"\n"
    headers = [("Content-Type", "text/plain"), ("Content-Length", str(len(body))), ("Connection", "close")]
    try:
        await box.send(h11.Response(status_code=status, headers=headers))
        await box.send(h11.Data(body))
    except h11.ProtocolError:
        raise ConnectionResetError from None
