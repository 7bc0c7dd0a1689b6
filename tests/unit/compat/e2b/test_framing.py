"""The Connect protocol's frames."""

import json

from hypothesis import given
from hypothesis import strategies as st

from deskbox.base.errors import DeskboxError
from deskbox.compat.e2b.data_plane.envd import connect


@given(st.lists(st.dictionaries(st.text(max_size=3), st.text(max_size=9)), max_size=4), st.integers(1, 40), st.binary())
def test_frames_are_found_wherever_they_are_cut_and_noise_is_refused(messages, step, noise):
    body, frames = b"".join(map(connect.frame, messages)), connect.Frames(1 << 16)
    found = [each for at in range(0, len(body), step) for each in frames.feed(body[at : at + step])]
    frames.end()
    assert list(map(json.loads, found)) == messages
    try:
        rest = frames.feed(noise)
        frames.end()
    except DeskboxError as error:
        assert error.status in (400, 413)  # noqa: PT017 - some noise is a frame
    else:
        assert sum(5 + len(each) for each in rest) == len(noise)
