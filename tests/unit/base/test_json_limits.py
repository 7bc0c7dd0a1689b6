import json

from hypothesis import given
from hypothesis import strategies as st

from deskbox.base.json_limits import JsonMeter

TEXT = st.text('"\\,[{: aé', max_size=8)
VALUES = st.recursive(
    st.none() | st.integers(0, 9) | TEXT,
    lambda inner: st.lists(inner, min_size=1, max_size=4) | st.dictionaries(TEXT, inner, min_size=1, max_size=4),
)


def members(value):
    """Yields the key of each member and element, at any depth. An element's is empty."""
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else (("", item) for item in value):
            yield key
            yield from members(item)


@given(VALUES, st.integers(1, 9), st.sampled_from([(",", ":"), (" ,\n", " : ")]))
def test_values_and_keys_are_measured_wherever_the_chunks_end(value, size, separators):
    data, meter, keys = json.dumps(value, separators=separators).encode(), JsonMeter(), list(members(value))
    for start in range(0, len(data), size):
        assert meter.feed(data[start : start + size], len(keys))
    assert (meter.values, meter.longest_key) == (len(keys), max((len(json.dumps(key)) - 2 for key in keys), default=0))
