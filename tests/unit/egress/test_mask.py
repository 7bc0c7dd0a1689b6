import base64
import html
import json
from urllib.parse import quote

import pytest

from deskbox.egress.mask import Mask

VALUE = 'tok/en+1"2&3'


@pytest.mark.parametrize("echo", [VALUE, quote(VALUE, safe=""), html.escape(VALUE), json.dumps(VALUE)[1:-1]])
def test_a_value_is_masked_in_each_encoding_and_keeps_its_length(echo):
    assert Mask([VALUE]).apply(f"<{echo}>".encode()) == b"<" + b"*" * len(echo) + b">"


@pytest.mark.parametrize("prefix", ["", "a", "ab"])
def test_a_value_is_masked_in_base64_at_any_offset(prefix):
    masked = Mask([VALUE]).apply(base64.b64encode(f"{prefix}{VALUE} and more".encode()))
    assert b"*" * len(VALUE) in masked


def test_a_value_is_masked_wherever_the_chunks_are_cut():
    data = f"before {VALUE} after".encode()
    for cut in range(len(data)):
        mask = Mask([VALUE])
        assert mask.feed(data[:cut]) + mask.feed(data[cut:]) + mask.finish() == b"before ************ after"


def test_overlapping_texts_are_both_masked():
    assert Mask([], [b"abcd", b"cdef"]).apply(b"-abcdef-") == b"-******-"


def test_a_finished_line_is_not_held_back():
    assert Mask([VALUE]).feed(b"data: 1\n") == b"data: 1\n"
