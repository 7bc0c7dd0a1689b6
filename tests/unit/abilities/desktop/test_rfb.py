import struct

import pytest

from deskbox.abilities.desktop.rfb import Splitter
from deskbox.base.errors import DeskboxError

HANDSHAKE = b"RFB 003.008\n\x01\x01"
UPDATE_REQUEST = struct.pack(">BBHHHH", 3, 1, 0, 0, 640, 480)


def key(is_down):
    return struct.pack(">BBxxI", 4, is_down, ord("a"))


def pointer(buttons):
    return struct.pack(">BBHH", 5, buttons, 10, 20)


def clipboard_header(length):
    return struct.pack(">Bxxxi", 6, length)


def split(data):
    return list(Splitter().feed(HANDSHAKE + data))[3:]


@pytest.mark.parametrize("step", [1, 5, 1000])
def test_input_is_told_from_viewing_wherever_the_reads_end(step):
    viewing = [b"RFB 003.008\n", b"\x01", b"\x01", UPDATE_REQUEST]
    inputs = [key(True), pointer(1), clipboard_header(2) + b"hi", clipboard_header(-4) + bytes(4)]
    data, splitter = b"".join(viewing + inputs), Splitter()
    messages = [message for at in range(0, len(data), step) for message in splitter.feed(data[at : at + step])]
    assert [message.data for message in messages if not message.is_input] == viewing
    assert [message.data for message in messages if message.is_input] == inputs


def test_version_3_3_has_no_choice_of_security():
    assert [message.is_input for message in Splitter().feed(b"RFB 003.003\n\x01" + key(True))] == [False, False, True]


@pytest.mark.parametrize("event", [key, pointer])
def test_a_press_comes_with_the_message_that_releases_it(event):
    press, release = split(event(1) + event(0))
    assert (press.undo, release.undo) == (event(0), None)
    assert press.control == release.control is not None


def test_the_encoding_that_lengthens_pointer_messages_is_removed():
    (message,) = split(struct.pack(">BxHiii", 2, 3, 7, -316, 0))
    assert message.data == struct.pack(">BxHii", 2, 2, 7, 0)


@pytest.mark.parametrize(
    ("data", "problem"),
    [
        (b"GET / HTTP/1.1\r\n", "no RFB greeting"),
        (HANDSHAKE + b"\x63", "unknown type 99"),
        (HANDSHAKE + clipboard_header(1 << 20), "over 1 MiB"),
    ],
)
def test_a_stream_that_cannot_be_split_is_refused(data, problem):
    with pytest.raises(DeskboxError, match=problem):
        list(Splitter().feed(data))
