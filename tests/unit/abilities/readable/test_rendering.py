"""Output as a terminal would leave it."""

import pytest

from deskbox.abilities.readable.rendering import render


@pytest.mark.parametrize(
    ("written", "shown"),
    [
        (b"\x1b[1;31merror\x1b[0m: no\n", "error: no\n"),
        (b" 10%\r 50%\r100%\ndone\n", "100%\ndone\n"),
        (b"a long frame\r\x1b[Kshort\n", "short\n"),
        (b"a long frame\x1b[2K\x1b[1Gshort\n", "short\n"),
        (b"wait |\b/\b-\bok\n", "wait ok\n"),
        (b"\x1b]8;;https://example.test\x1b\\link\x1b]8;;\x1b\\\n", "link\n"),
        (b"top\na: 1\nb: 1\n\x1b[2Aa: 2\nb: 2\n\x1b[2Fa: 3\nb: 3\n", "top\na: 3\nb: 3\n"),
        (b"a: 1\nb: 1\n\x1b[2A\x1b[2Ka: done\r\x1b[2Bend\n", "a: done\nb: 1\nend\n"),
        (b"keep\none\ntwo\nthree\x1b[2K\x1b[1A\x1b[2K\x1b[1A\x1b[2K\x1b[Gnew\n", "keep\nnew\n"),
        (b"keep\none\ntwo\n\x1b[2A\x1b[Jnew\n", "keep\nnew\n"),
        (b"one\n\x1b[999999Atwo\x1b[999999B", "two\n"),
    ],
)
def test_only_what_stays_on_the_screen_is_shown(written, shown):
    assert render(written) == shown


@pytest.mark.parametrize("data", ["a,b\r\n1,2\r\n", "one\0two\0", "\tx\f\n", "a page that ends inside CRLF\r"])
def test_output_that_was_not_written_for_a_terminal_stays_exact(data):
    assert render(data.encode()) == data
