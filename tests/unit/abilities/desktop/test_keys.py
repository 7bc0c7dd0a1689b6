import pytest

from deskbox.abilities.desktop import keys
from deskbox.base.errors import DeskboxError

CTRL, ENTER = 0xFFE3, 0xFF0D


@pytest.mark.parametrize(
    ("chord", "symbols"),
    [
        ("Return", (ENTER,)),
        ("C", (ord("C"),)),
        ("Ctrl+C", (CTRL, ord("c"))),
        ("Control_L + shift + F5", (CTRL, keys.SHIFT, 0xFFC2)),
        ("Ctrl++", (CTRL, ord("+"))),
        ("ctrl+control", (CTRL,)),
    ],
)
def test_a_chord_becomes_key_symbols(chord, symbols):
    assert keys.of_chord(chord) == symbols


def test_text_becomes_one_symbol_for_each_character_or_line_break():
    assert keys.of_text("é€\r\n") == [(0xE9,), (0x10020AC,), (ENTER,)]


def test_words_and_control_characters_are_refused():
    with pytest.raises(DeskboxError, match="is not a key"):
        keys.of_chord("hello")
    with pytest.raises(DeskboxError, match="No key types"):
        keys.of_text("\x1b")


def test_the_timeline_gets_commands_but_neither_typed_characters_nor_their_count():
    assert keys.without_characters(["Ctrl+A", "p", "Shift+w", "space", "Enter"]) == ["Ctrl+A", "…", "Enter"]
