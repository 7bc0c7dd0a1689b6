"""What must hold of each parser, whatever it is fed. A target takes bytes, and starts from its examples."""

import asyncio
import contextlib
import ipaddress
import itertools
import sys
from types import SimpleNamespace

from deskbox.abilities.desktop import keys as desktop_keys
from deskbox.abilities.desktop.rfb import Splitter
from deskbox.abilities.terminal import keys
from deskbox.abilities.terminal.emulator import transcript
from deskbox.abilities.terminal.emulator.screen import Screen
from deskbox.base.errors import DeskboxError
from deskbox.cli.attach.keyboard import Keyboard
from deskbox.cli.tty.output_filter import OutputFilter
from deskbox.compat.e2b.data_plane.envd import connect
from deskbox.compat.smyth.container import decode_escapes
from deskbox.egress.mask import Mask
from deskbox.egress.policy import NetworkPolicy, Rule
from deskbox.egress.worker import proxy
from deskbox.egress.worker.firewall import Firewall
from deskbox.egress.worker.sniff import Sniffer
from deskbox.guest.shared import protocol, tree_format
from deskbox.guest.shared.requests import ACTIVITY
from deskbox.runtimes.kubernetes.snapshots.tree_receiver import TreeReceiver
from deskbox.transport import Link

TARGETS = {}

_LOOP = asyncio.new_event_loop()
_SECRET = "s3cret/+ value"
_NEVER_OPEN = [ipaddress.ip_address(text) for text in ("127.0.0.1", "::1", "::ffff:127.0.0.1", "0.0.0.0")]
_ELSEWHERE = [ipaddress.ip_address(text) for text in ("10.0.0.1", "198.51.100.7", "fe80::1", "fd00::1")]


def command(name, inputs, seed):
    flags = (f"-runs={inputs}", f"-seed={seed}", "-max_len=512", "-len_control=0", "-timeout=20")
    # A failing input is printed, so it needs no file.
    return [sys.executable, "-m", "soak.fuzzer", name, *flags, "-exact_artifact_path=/dev/null"]


def target(*examples):
    def register(function):
        TARGETS[function.__name__] = function, examples
        return function

    return register


def _pieces(data):
    size = 1 + sum(data) % 7
    return [data[start : start + size] for start in range(0, len(data), size)]


def _is_cut_alike(new_parser, refusal, data):
    def outcome(pieces):
        parser = new_parser()
        try:
            return [item for piece in pieces for item in parser.feed(piece)]
        except refusal:
            return "refused"

    assert outcome([data]) == outcome(_pieces(data))


def _reader_of(data):
    reader = asyncio.StreamReader(loop=_LOOP)
    reader.feed_data(data)
    reader.feed_eof()
    return reader


@target(
    protocol.frame(protocol.DATA, 1, b"out") + protocol.frame(protocol.REPLY, 1, protocol.pack_message({"a": [1.5]})),
    protocol.frame(protocol.ERROR, 2, protocol.pack_message({"code": "x", "message": "y"})),
    protocol.frame(protocol.CREDIT, 1, protocol.COUNT.pack(1)) + protocol.frame(protocol.END, 2),
)
def guest_frames(data):
    _is_cut_alike(protocol.FrameParser, protocol.ProtocolError, data)
    link = Link(lambda _: None)
    link.connection_made(SimpleNamespace(is_closing=lambda: True, abort=lambda: None))
    for _ in range(2):
        link.open(ACTIVITY(), None)
    link.data_received(data)
    assert link.closed == bool(link.violation)


@target(connect.frame({"process": {"cmd": "true"}}) * 2)
def connect_frames(data):
    _is_cut_alike(lambda: connect.Frames(100), DeskboxError, data)
    with contextlib.suppress(DeskboxError):
        seconds = connect.seconds_in(data.decode("latin-1"))
        assert seconds is None or seconds > 0


@target(b"Ctrl+Alt+Delete", b"S-Tab", b"^C", b"shift+page up", "ctrl+ß".encode(), b"super+F12", b"\x1b[201~")
def key_names(data):
    text = data.decode(errors="replace")
    with contextlib.suppress(DeskboxError):
        assert 0 < len(keys.encode(text, application_cursor=len(data) % 2).encode()) <= 8
    with contextlib.suppress(DeskboxError):
        assert desktop_keys.of_chord(text)
    assert keys.pasted(text, bracketed=True).count("\x1b") == 2


@target(rb"a\n\x1b[A\u00e9\ud83d\ude00\101\\n")
def escapes(data):
    text = data.decode(errors="replace")
    assert len(decode_escapes(text).encode().decode()) <= len(text)
    assert decode_escapes(text.replace("\\", "\\\\")) == text


@target(b"ls\x1b[24~take\x7f\x1b[A\rmore\x1b[24~\x03")
def attach_keys(data):
    events = Keyboard().feed(data + b".")
    assert b"\x1b[24~" in data or events == [data + b"."]


@target(
    b"\x1b]133;A\a$ \x1b]133;B\als\r\n\x1b]133;C\a\x1b[31m\xc3\xa9\x1b[K\b\x1b]133;D;7\a",
    b"\x1b[?1049h\x1b[6n\x1b[5;9H\xe4\xb8\xad\x1b[9999b\x1b[2;4r\x1b[3L\x1b]11;?\x1b\\\x1b[>c\x1bc\x1b[3J",
)
def terminal_output(data):
    screen = Screen(20, 5)
    for number, piece in enumerate(_pieces(data)):
        assert all(answer.startswith("\x1b") and "\r" not in answer for _, answer in screen.feed(piece))
        if number == 9:
            screen.resize(2 + data[0] % 30, 2 + data[1] % 9)
    assert not any("\x1b" in line for line in (*screen.lines(), *screen.history()))
    assert screen.offset == len(data)
    assert "\x1b" not in transcript.plain(data[: transcript.complete_length(data)])


@target(
    b"\x1b[?1049;3h\x1b[>1u\x1b]8;;https://a.test\x1b\\\xc3\xa9\x1b]52;c;?\a\x1b[21t\xc2\x9b6n",
    b"\x1bPtmux;\x1b\x1b]2;title\a\x1b\\\x1b_Ga=T,t=f;L2E=\x1b\\\x1bP$qm\x1b\\\x1b[38;2;1;2;3m\x18",
)
def terminal_filter(data):
    _is_cut_alike(OutputFilter, (), data)
    assert not any(part in OutputFilter().feed(data) for part in ("\x1b]52", "\x1b[21t", "\x9b", "\x05"))


@target(b"RFB 003.008\n\1\1" + b"\2\0\0\1\xff\xff\xfe\xc4" + b"\4\1\0\0\0\0\0a" + b"\6\0\0\0\0\0\0\2hi")
def vnc_messages(data):
    _is_cut_alike(Splitter, DeskboxError, data)


@target(
    b"CONNECT a.test:443 HTTP/1.1\r\nHost: a.test\r\n\r\n",
    b"POST http://u:p@[fd00::1]:81/a?b HTTP/1.1\r\nHost: b.test\r\nContent-Length: 1\r\n\r\nx",
    b"GET / HTTP/1.1\r\nHost: a.test:80\r\n\r\n",
    b"\x16\x03\x01\x00\x04\x01\x00\x00\x00",
)
def proxy_requests(data):
    """For a box with no network, so that nothing is looked up or connected to."""
    written = []
    _LOOP.run_until_complete(proxy.serve(Firewall("box"), (_reader_of(data), SimpleNamespace(write=written.append))))
    assert all(answer.startswith((b"HTTP/1.1 400 ", b"HTTP/1.1 403 ")) for answer in written)
    name = _LOOP.run_until_complete(Sniffer(_reader_of(data)).peek(60))
    assert not (name or "").endswith(".")


@target(b"*.a.test:443 b.a.test:443", b"10.0.0.0/8 public:10.0.0.1:80", b"[fd00::/8]:22 fd00::1", b"packages 0.0.0.0/0")
def policy_rules(data):
    rules = []
    for text in data.decode(errors="replace").split(" ")[:3]:
        with contextlib.suppress(DeskboxError):
            rules.append(Rule.parse(text))
    assert [Rule.parse(str(rule)) for rule in rules] == rules

    def opened(rule):
        policy = NetworkPolicy("allowlist", (str(rule),))
        names = [str(each.target).replace("*", "x") for each in rules]
        places = itertools.product(_NEVER_OPEN + _ELSEWHERE, (80, 443), names)
        return {place for place in places if not policy.denial_reason(place[0], place[1], [place[2]])}

    places = {rule: opened(rule) for rule in rules}
    assert not any(address in _NEVER_OPEN for found in places.values() for address, *_ in found)
    assert all(places[inner] <= places[outer] for outer in rules for inner in rules if outer.covers(inner))


@target(_SECRET.encode(), b"a=s3cret%2F%2B+value&b=czNjcmV0LysgdmFsdWU=\n")
def masked_replies(data):
    mask = Mask([_SECRET])
    shown = b"".join(map(mask.feed, _pieces(data))) + mask.finish()
    assert shown == mask.apply(data)
    assert len(shown) == len(data)
    assert _SECRET.encode() not in shown


def _entry(path, mode, **more):
    return tree_format.Entry(path, mode, 0, 0, 0, 0, {}, **more).as_record()


@target(_entry("/w", 0o40755) + _entry("/w/a", 0o100644, first_name="/w/a") + _entry("/w/b", 0o120777, link="/etc"))
def snapshot_listings(data):
    taken = []
    draft = SimpleNamespace(add=taken.append, put=tree_format.digest_of)
    with contextlib.suppress(protocol.ProtocolError, DeskboxError):
        TreeReceiver(draft, ["/w"], 1 << 20, {}).feed(data)
    folders = {entry.path for entry in taken if entry.mode >> 12 == 0o4}
    assert all(entry.path == "/w" or entry.path.rpartition("/")[0] in folders for entry in taken)
    assert not any(".." in entry.path.split("/") for entry in taken)
