import pytest

from deskbox.guest.shared import text


@pytest.mark.parametrize(
    ("data", "encoding"),
    [
        (b"", "utf-8"),
        ("déjà vu".encode(), "utf-8"),
        ("déjà vu".encode() + b"\xff", "utf-8"),
        ("déjà vu".encode("latin-1"), "latin-1"),
        ("“déjà vu”".encode("cp1252"), "cp1252"),
        (b"\x93 and \x81", "latin-1"),
        *(("\ufeffhi".encode(name), name) for name in ("utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be")),
        *(("no byte order mark".encode(name), name) for name in ("utf-16-le", "utf-16-be")),
    ],
)
def test_the_encoding_of_text_is_detected(data, encoding):
    assert text.encoding_of(data) == encoding
    assert not text.is_binary(data)


def test_only_a_nul_near_the_start_makes_a_file_binary():
    assert text.is_binary(b"\x7fELF\2\1\1\0\0\0\0\0")
    assert not text.is_binary(b"a" * text.SAMPLE + b"\0")
