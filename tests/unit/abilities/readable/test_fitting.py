"""Cutting output to a budget, at exact byte offsets."""

import pytest

from deskbox.abilities.budget import MARKER, Budget
from deskbox.abilities.readable.fitting import fit_excerpts, fit_pages, without_unfinished_end
from deskbox.abilities.readable.rendering import render
from deskbox.abilities.shell.output import Excerpt, Page, decode


def fit(size, *streams, lines=100):
    return fit_excerpts(streams, Budget(size, lines), render)


def test_two_long_streams_share_the_budget_equally():
    assert fit(8, Excerpt(b"0123456789"), Excerpt(b"abcdefghij")) == [
        Excerpt(b"01", b"89", 6),
        Excerpt(b"ab", b"ij", 6),
    ]


def test_a_short_stream_leaves_its_share_to_the_other():
    assert fit(8, Excerpt(b"0123456789"), Excerpt(b"ab")) == [Excerpt(b"012", b"789", 4), Excerpt(b"ab")]


def test_cutting_again_adds_to_the_omitted_count():
    assert fit(4, Excerpt(b"0123", b"6789", 100), Excerpt(b""))[0] == Excerpt(b"01", b"89", 104)


@pytest.mark.parametrize(("character", "cost"), [("é".encode(), 2), ("🙂".encode(), 4), (b"\xff", 3), (b"\x01", 6)])
def test_cuts_fall_between_characters_and_account_for_every_byte(character, cost):
    size = len(character)
    assert fit(4 * cost, Excerpt(character * 10)) == [Excerpt(character * 2, character * 2, 6 * size)]
    page = Page(character * 10, 50 + 10 * size, 5)
    assert fit_pages([page], Budget(3 * cost, 9), decode) == [Page(character * 3, 50 + 3 * size, 5)]


def test_lines_count_as_well_as_bytes():
    (cut,) = fit(10_000, Excerpt(b"".join(b"%d\n" % number for number in range(100, 200))), lines=10)
    assert (cut.head, cut.tail.split()[-2:]) == (b"100\n101\n102\n103\n104\n", [b"198", b"199"])
    assert cut.tail.count(b"\n") <= 5


def test_what_a_terminal_overwrites_costs_nothing():
    bar = b"".join(b"\r\x1b[32m%4d\x1b[0m" % frame for frame in range(3000)) + b"\n"
    assert fit(20, Excerpt(bar)) == [Excerpt(bar)]
    (page,) = fit_pages([Page(bar + b"x" * 100, len(bar) + 100, 0)], Budget(1000, 1), render)
    assert render(page.data).startswith("2999\n")


def test_an_escape_sequence_that_has_only_begun_is_left_for_the_next_read():
    assert without_unfinished_end(Excerpt(b"ab\x1b[3")).size == 2
    assert without_unfinished_end(Excerpt(b"ab", b"cd\xc3", 5)).size == 9
    assert fit_pages([Page(b"ab\x1b[3", 5, 0)], Budget(99, 9), render, is_growing=True) == [Page(b"ab", 2, 0)]


def test_abridged_text_keeps_both_ends_and_counts_the_rest():
    assert Budget(8, 9).abridge("é" * 4) == "é" * 4
    assert Budget(8, 9).abridge('"' * 10, "Ask again.") == f'""\n{MARKER}\n[6 characters left out. Ask again.]\n""'


def test_lines_stop_counting_beyond_the_size_that_the_client_which_counts_them_takes():
    assert (Budget.of(30_000).fits("\n" * 2000), Budget.of(1 << 20).fits("\n" * 100_000)) == (False, True)
