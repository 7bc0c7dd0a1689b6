import pytest

from deskbox.abilities.terminal import keys
from deskbox.base.errors import DeskboxError


@pytest.mark.parametrize(
    ("key", "sent"),
    [
        ("Return", "\r"),
        ("esc", "\x1b"),
        ("Ctrl+C", "\x03"),
        ("C-c", "\x03"),
        ("^C", "\x03"),
        ("Alt+x", "\x1bx"),
        ("Shift+Tab", "\x1b[Z"),
        ("Ctrl+Right", "\x1b[1;5C"),
        ("page_down", "\x1b[6~"),
        ("Shift+F5", "\x1b[15;2~"),
        ("+", "+"),
    ],
)
def test_a_key_is_encoded_as_xterm_does(key, sent):
    assert keys.encode(key, application_cursor=False) == sent


def test_arrows_follow_the_cursor_mode():
    assert keys.encode("ArrowUp", application_cursor=False) == "\x1b[A"
    assert keys.encode("ArrowUp", application_cursor=True) == "\x1bOA"


@pytest.mark.parametrize("key", ["", "hello", "Ctrl+é", "F13"])
def test_an_unknown_key_is_refused(key):
    with pytest.raises(DeskboxError, match="is not a key"):
        keys.encode(key, application_cursor=False)


def test_pasted_text_cannot_end_its_own_paste():
    assert keys.pasted("a\x1b[201~\r\nb\n", bracketed=True) == "\x1b[200~a[201~\rb\r\x1b[201~"
