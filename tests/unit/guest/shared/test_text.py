import codecs

import pytest

from deskbox.guest.shared import text


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
def test_a_byte_order_mark_names_the_encoding(encoding):
    data = "\ufeffdéjà".encode(encoding)
    assert (text.declared_encoding(data, "cp1250"), text.decode(data)) == (encoding, "déjà")
    assert not text.is_binary(data, encoding)


def test_nothing_else_is_guessed():
    assert text.declared_encoding("déjà".encode("cp1252")) is text.declared_encoding("hi".encode("utf-16-le")) is None
    with pytest.raises(UnicodeDecodeError):
        text.decode(b"d\xe9j\xe0")


def test_encodings_go_by_their_usual_names():
    assert [codecs.lookup(name).name for name in text.ENCODINGS] == list(text.ENCODINGS)
    assert [text.canonical_name(name) for name in ("Windows-1250", "latin1", "SJIS", "UTF-16")] == [
        *("cp1250", "iso8859-1", "shift_jis", "utf-16-le")
    ]


@pytest.mark.parametrize("name", ["", "klingon", "zlib", "unicode_escape", "a\0b"])
def test_what_is_no_text_encoding_is_refused(name):
    with pytest.raises(ValueError, match=r"known encoding|null"):
        text.canonical_name(name)


def test_only_a_nul_near_the_start_makes_a_file_binary():
    assert text.is_binary(b"\x7fELF\2\1\1\0\0\0\0\0", "utf-8")
    assert not text.is_binary(b"a" * text.SAMPLE + b"\0", "utf-8")
