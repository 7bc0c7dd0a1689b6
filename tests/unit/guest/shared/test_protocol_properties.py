"""The guest protocol's frames."""

from hypothesis import given
from hypothesis import strategies as st

from deskbox.guest.shared import protocol


@given(st.lists(st.tuples(st.integers(1, 7), st.integers(0, 2**32 - 1), st.binary(max_size=30))), st.integers(1, 40))
def test_frames_survive_being_split_anywhere(frames, size):
    stream, parser = b"".join(protocol.frame(*frame) for frame in frames), protocol.FrameParser()
    assert [
        frame for start in range(0, len(stream), size) for frame in parser.feed(stream[start : start + size])
    ] == frames
