import pytest

from deskbox.accounts.android import keys
from deskbox.base.errors import DeskboxError


@pytest.mark.parametrize(("key", "code"), [("keycode_back", "BACK"), ("Backspace", "DEL"), ("Delete", "FORWARD_DEL")])
def test_a_key_name_becomes_a_key_code(key, code):
    assert keys.press(key) == ("keyevent", f"KEYCODE_{code}")


def test_text_is_split_where_input_would_alter_it():
    assert keys.typing("5%s\r\nb") == [
        ("text", "5"),
        ("text", "%"),
        ("text", "s"),
        ("keyevent", "KEYCODE_ENTER"),
        ("text", "b"),
    ]
    assert keys.typing("a" * 101) == [("text", "a" * 100), ("text", "a")]


def test_what_adb_would_drop_silently_is_refused():
    with pytest.raises(DeskboxError, match="There is no key"):
        keys.press("WARP")
    with pytest.raises(DeskboxError, match="only ASCII"):
        keys.typing("café")
