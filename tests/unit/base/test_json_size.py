from hypothesis import given
from hypothesis import strategies as st

from deskbox.base.json_size import json_size, start_within


def test_escapes_count():
    assert [json_size(character) for character in 'aé🌱\n"\1'] == [1, 2, 4, 2, 2, 6]


@given(st.text(), st.integers(0, 40))
def test_the_longest_start_that_fits_is_found(text, limit):
    start = start_within(text, limit)
    assert text.startswith(start)
    assert json_size(start) <= limit
    assert start == text or json_size(text[: len(start) + 1]) > limit
