"""Spelling file names as text."""

import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

from deskbox.guest.shared import names

PIECES = [b"a", b"E9", b"EF", b"41", b"/", b"\xe9", b"\xc3", b"\xa9", b"\xef", b"\xbf\xbd", "\ufffd".encode()]


@given(st.lists(st.sampled_from(PIECES)).map(b"".join) | st.binary())
def test_any_name_makes_the_round_trip_as_valid_unicode(raw):
    spelling = names.spell(os.fsdecode(raw)).encode().decode()
    assert os.fsencode(names.parse(spelling)) == raw


@pytest.mark.parametrize("name", [r"a\xe9\351", "50%E9", "é 表 🌱", "lost \ufffd", "\ufffd2F", "\ufffde9"])
def test_an_ordinary_name_is_its_own_spelling(name):
    assert names.spell(name) == names.parse(name) == name


def test_an_argument_may_have_the_bytes_or_their_spelling():
    assert names.spell_typed("caf\udce9") == names.spell_typed("caf\ufffdE9") == "caf\ufffdE9"
