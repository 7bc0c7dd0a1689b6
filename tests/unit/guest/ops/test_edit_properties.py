"""Edits in every text encoding."""

from hypothesis import given
from hypothesis import strategies as st

from deskbox.guest.ops import edit


@given(
    parts=st.lists(st.text("ab é\r\n", max_size=8), min_size=2, max_size=2),
    new=st.text("cdü", max_size=4),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-32", "latin-1"]),
)
def test_an_edit_is_the_same_in_every_encoding(parts, new, encoding):
    named = encoding if encoding == "latin-1" else None
    content, _ = edit.apply(
        "HERE".join(parts).encode(encoding), "HERE", new, replace_all=False, max_size=1000, encoding=named
    )
    assert content == new.join(parts).encode(encoding)
