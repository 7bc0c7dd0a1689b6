from unittest import mock

import pytest

from deskbox.guest.shared import protocol
from deskbox.guest.shared.protocol import CHUNK, COUNT, frame, pack_message
from deskbox.guest.shared.requests import ACTIVITY
from deskbox.transport import Link, sanitize


@pytest.fixture
def wire():
    return mock.Mock(**{"is_closing.return_value": False, "get_write_buffer_size.return_value": 0})


@pytest.fixture
def link(wire):
    link = Link(lambda _: None)
    link.connection_made(wire)
    return link


def test_leaving_a_request_cancels_it_unless_it_was_answered(link, wire):
    with link.open(ACTIVITY(), None), link.open(ACTIVITY(), None):
        link.data_received(frame(protocol.REPLY, 2, pack_message({})))
        wire.write.reset_mock()
    wire.write.assert_called_once_with(frame(protocol.CANCEL, 1))


@pytest.mark.parametrize(
    ("data", "violation"),
    [
        pytest.param(frame(protocol.END, 2), "nothing asked for", id="unknown channel"),
        pytest.param(frame(protocol.REQUEST, 1), "out of place", id="request"),
        pytest.param(frame(protocol.CREDIT, 1, COUNT.pack(1)), "never sent", id="credit"),
        pytest.param(frame(protocol.DATA, 1, bytes(CHUNK)) * 5, "beyond its window", id="window"),
        pytest.param(frame(protocol.REPLY, 1, pack_message({"a": [[]] * 200_000})), "too many values", id="values"),
    ],
)
def test_a_guest_that_breaks_the_protocol_is_disconnected(link, data, violation):
    link.open(ACTIVITY(), None)
    link.data_received(data)
    assert link.closed
    assert violation in link.violation


def test_text_from_a_guest_is_shortened_and_loses_its_control_characters():
    assert (sanitize("a\x1b[2J\né"), len(sanitize("a" * 9000)), sanitize(["a"])) == ("a?[2J?é", 500, "")
