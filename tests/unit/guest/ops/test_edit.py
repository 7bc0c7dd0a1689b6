import pytest

from deskbox.guest.ops.edit import apply
from deskbox.guest.shared.protocol import GuestError


def edit(content, old, new, replace_all=False):
    return apply(content, old, new, replace_all=replace_all, max_size=1000)


@pytest.mark.parametrize(
    ("content", "old", "new", "expected"),
    [
        (b"a\r\nb\r\n", "a\nb", "a\nx\nb", b"a\r\nx\r\nb\r\n"),
        (b"a\rb\r", "a\nb", "x\ny", b"x\ry\r"),
        (b"a\r\nb\nc\r\n", "a\nb\nc", "x\nb\nc", b"x\r\nb\nc\r\n"),
        (b"a\r\n", "a", "x\ny", b"x\r\ny\r\n"),
        (b"caf\xe9 noir", "noir", "vert", b"caf\xe9 vert"),
        (b"\xc3\xa9\xc3\xa9\xff a", "a", r"\1", b"\xc3\xa9\xc3\xa9\xff \\1"),
    ],
)
def test_an_edit_keeps_the_files_line_endings_and_encoding(content, old, new, expected):
    assert edit(content, old, new)[0] == expected


def test_an_encoding_that_would_not_give_the_other_bytes_back_is_refused():
    with pytest.raises(GuestError, match="would change other bytes"):
        apply(b"\x87\x90 a", "a", "b", replace_all=False, max_size=1000, encoding="cp932")


def test_replacing_all_reports_each_line():
    assert edit(b"a\nb\na\n", "a", "x", replace_all=True) == (
        b"x\nb\nx\n",
        {"lines": [1, 3], "replacements": 2, "encoding": "utf-8"},
    )


@pytest.mark.parametrize(
    ("content", "old", "new", "reason"),
    [
        (b"a\nb\na\n", "a", "x", r"occurs 2 times \(at line 1, 3\)"),
        (b"aaa", "aa", "x", "occurs 2 times"),
        (b"\x7fELF\0\0\0\0", "ELF", "x", "is binary"),
        (b"caf\xe9", "caf", "é", "depends on its encoding"),
        ("ソース".encode("shift_jis"), "X", "Y", "depends on its encoding"),
        (b"a", "a", "x" * 1001, "would be over"),
    ],
)
def test_an_unsafe_edit_is_refused_with_its_reason(content, old, new, reason):
    with pytest.raises(GuestError, match=reason):
        edit(content, old, new)


@pytest.mark.parametrize(
    ("content", "old", "hint"),
    [
        ("top\nif x:\n\treturn 1\n", "if x:\n    return 1", "line 2 differs only in white space"),
        ("top\ncafe\u0301\n", "caf\u00e9", r"line 2 differs only in Unicode form.*\(NFD\)"),
        ("top\ncaf\u00e9\n", "cafe\u0301", r"line 2 differs only in Unicode form.*\(NFC\)"),
        ("top\ncolour = 'red'\n", "top\ncolor = 'red'", "Nearest to \"color = 'red'\" is line 2"),
        ("top\n", "unrelated", "Read the file again"),
    ],
)
def test_old_text_that_is_missing_gets_a_hint(content, old, hint):
    with pytest.raises(GuestError, match=hint):
        edit(content.encode(), old, "new")
