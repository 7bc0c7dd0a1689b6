"""The Connect protocol's frames, error codes and timeout header."""

import pytest

from deskbox.base.errors import DeskboxError
from deskbox.compat.e2b.data_plane.envd.connect import Frames, end_frame, error_and_status, frame, seconds_in


def test_a_frame_is_a_flag_a_length_and_json():
    assert frame({"a": 1}) == b'\x00\x00\x00\x00\x07{"a":1}'
    assert end_frame() == b"\x02\x00\x00\x00\x02{}"
    assert end_frame(DeskboxError("timeout", "late"))[5:] == b'{"error":{"code":"deadline_exceeded","message":"late"}}'


def test_messages_are_found_wherever_the_body_is_split():
    body = frame({"a": 1}) + frame({})
    for split in range(len(body) + 1):
        frames = Frames(7)
        assert frames.feed(body[:split]) + frames.feed(body[split:]) == [b'{"a":1}', b"{}"]
        frames.end()


@pytest.mark.parametrize(
    ("body", "message"),
    [(b"\x01\x00\x00\x00\x00", "flags 1"), (b"\x00\x00\x00\x00\x08", "over 7 bytes"), (frame({})[:-1], "middle")],
)
def test_compressed_oversized_and_truncated_frames_are_refused(body, message):
    def decode():
        frames = Frames(7)
        frames.feed(body)
        frames.end()

    with pytest.raises(DeskboxError, match=message):
        decode()


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("not_found", ("not_found", 404)),
        ("already_exists", ("already_exists", 409)),
        ("user_not_found", ("unauthenticated", 401)),
        ("box_not_found", ("unavailable", 503)),
        ("internal", ("internal", 500)),
    ],
)
def test_an_error_gets_the_code_that_the_sdk_branches_on(code, expected):
    body, status = error_and_status(DeskboxError(code, "Why."))
    assert (body["code"], status) == expected


def test_the_timeout_is_in_milliseconds_and_zero_means_none():
    assert [seconds_in(header) for header in ("1500", "0", None)] == [1.5, None, None]
    with pytest.raises(DeskboxError, match="digits"):
        seconds_in("-1")
