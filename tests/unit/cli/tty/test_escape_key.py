import pytest

from deskbox.cli.tty.escape_key import Action, EscapeKey


def fed(*pieces):
    escape_key = EscapeKey()
    return [event for piece in pieces for event in escape_key.feed(piece)]


@pytest.mark.parametrize(
    "pieces",
    [
        [b"\x1e."],
        [b"\x1e", b"."],
        [b"\x1b[27;6;94~", b"."],
        [b"\x1b[54;5u", b"."],
        [b"\x1b[54:94;134u", b"\x1b[54:94;134:3u\x1b[57442;1:3u", b"\x1b[46;129u"],
    ],
)
def test_the_detach_keys_are_known_in_every_keyboard_protocol(pieces):
    assert fed(*pieces) == [Action.DETACH]


def test_other_keys_pass_in_order():
    assert fed(b"a\x1ecb") == [b"a", Action.COPY, b"b"]
    assert fed(b"\x1b", b"\x1e", b"x", b"\x1e\x1e", b".") == [b"\x1b", b"\x1ex", b"\x1e", b"."]


def test_a_paste_holds_no_commands_even_if_its_end_is_split():
    paste = [b"\x1b[200~\x1e.\x1ec\x1b[2", b"01~"]
    assert fed(*paste, b"\x1e.") == [*paste, Action.DETACH]
