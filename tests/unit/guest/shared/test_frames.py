import pytest

from deskbox.guest.shared import protocol
from deskbox.guest.shared.protocol import COUNT, HEADER, FrameParser, ProtocolError


def test_a_request_has_the_bytes_that_running_guests_expect():
    sent = protocol.frame(protocol.REQUEST, 7, protocol.pack_message({"op": "é"}, b"\xff"))
    assert sent == b'\x01\0\0\0\x07\0\0\0\x14\0\0\0\x0f{"op":"\\u00e9"}\xff'


def test_a_frame_is_held_back_until_it_is_complete():
    parser, data = FrameParser(), protocol.frame(protocol.END, 1) + protocol.frame(protocol.DATA, 2, b"abc")
    assert parser.feed(data[:-1]) == [(protocol.END, 1, b"")]
    assert parser.feed(data[-1:]) == [(protocol.DATA, 2, b"abc")]


@pytest.mark.parametrize(("kind", "length"), [(0, 0), (8, 0), (protocol.DATA, protocol.MAX_PAYLOAD + 1)])
def test_a_bad_header_is_refused_before_its_payload_arrives(kind, length):
    with pytest.raises(ProtocolError):
        FrameParser().feed(HEADER.pack(kind, 1, length))


def test_a_message_keeps_undecodable_names_and_raw_bytes():
    fields, blob = {"path": "caf\udce9", "more": [1, 2.5, None, True]}, bytes(range(256))
    assert protocol.unpack_message(protocol.pack_message(fields, blob)) == (fields, blob)


@pytest.mark.parametrize("text", [b"", b"[]", b"{", b'{"a":NaN}', b'{"a":"\xc3\xa9"}'])
def test_a_message_must_be_a_json_object_in_ascii(text):
    with pytest.raises(ProtocolError):
        protocol.unpack_message(COUNT.pack(len(text)) + text)


@pytest.mark.parametrize("payload", [COUNT.pack(0), COUNT.pack(11), b"\1"])
def test_credit_is_only_for_bytes_that_were_sent(payload):
    assert protocol.unpack_credit(COUNT.pack(10), outstanding=10) == 10
    with pytest.raises(ProtocolError):
        protocol.unpack_credit(payload, outstanding=10)
