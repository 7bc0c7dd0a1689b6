import pytest

from deskbox.abilities.shell.output import MARKER, Excerpt, Page, shortened, within_characters


def test_an_excerpt_says_how_much_is_left_out_and_how_to_get_it():
    assert Excerpt(b"ab", b"cd").text("Read on.") == "abcd"
    assert Excerpt(b"ab", b"cd", 7).text("Read on.") == f"ab\n{MARKER}\n[7 bytes left out. Read on.]\ncd"


def test_the_budget_counts_characters_and_not_bytes():
    streams = [Excerpt("é".encode() * 10), Excerpt(b"")]
    assert within_characters(streams, 10) == streams


def test_two_long_streams_share_the_budget_equally():
    streams = [Excerpt(b"0123456789"), Excerpt(b"abcdefghij")]
    assert within_characters(streams, 8) == [Excerpt(b"01", b"89", 6), Excerpt(b"ab", b"ij", 6)]


def test_a_short_stream_leaves_its_share_to_the_other():
    streams = [Excerpt(b"0123456789"), Excerpt(b"ab")]
    assert within_characters(streams, 8) == [Excerpt(b"012", b"789", 4), Excerpt(b"ab")]


def test_cutting_again_adds_to_the_omitted_count():
    assert within_characters([Excerpt(b"0123", b"6789", 100), Excerpt(b"")], 4)[0] == Excerpt(b"01", b"89", 104)


@pytest.mark.parametrize("character", ["é".encode(), "🙂".encode(), b"\xff"])
def test_cuts_fall_between_characters_and_account_for_every_byte(character):
    size = len(character)
    cut, _ = within_characters([Excerpt(character * 10), Excerpt(b"")], 4)
    assert cut == Excerpt(character * 2, character * 2, 6 * size)
    assert shortened(Page(character * 10, 50 + 10 * size, 5), 3) == Page(character * 3, 50 + 3 * size, 5)
