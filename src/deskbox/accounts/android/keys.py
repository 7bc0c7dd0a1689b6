"""Keys and text, as arguments for Android's `input`."""

import re
import string

from ...base.errors import DeskboxError

MAX_TEXT_LENGTH = 2000

# `input` takes a name that it does not know without a word, and presses nothing.
_NAMED = """
    BACK HOME APP_SWITCH MENU SEARCH NOTIFICATION SETTINGS POWER WAKEUP SLEEP ENTER DEL FORWARD_DEL TAB SPACE ESCAPE
    CUT COPY PASTE DPAD_UP DPAD_DOWN DPAD_LEFT DPAD_RIGHT DPAD_CENTER PAGE_UP PAGE_DOWN MOVE_HOME MOVE_END VOLUME_UP
    VOLUME_DOWN VOLUME_MUTE CALL ENDCALL CAMERA MEDIA_PLAY_PAUSE MEDIA_STOP MEDIA_NEXT MEDIA_PREVIOUS
"""
_KNOWN = {*_NAMED.split(), *string.ascii_uppercase, *string.digits, *(f"F{number}" for number in range(1, 13))}
_ALIASES = {"BACKSPACE": "DEL", "DELETE": "FORWARD_DEL", "RETURN": "ENTER", "RECENTS": "APP_SWITCH"}
_AS_KEYS = {"\n": "ENTER", "\t": "TAB"}
# `input text` turns %s into a space, so a piece ends between the two. It drops the end of a long piece.
_PIECES = re.compile(r"[\n\t]|(?:[^\n\t%]|%(?!s)){1,100}|%")


def press(key: str) -> tuple[str, str]:
    name = key.strip().upper().removeprefix("KEYCODE_")
    if (name := _ALIASES.get(name, name)) not in _KNOWN:
        message = f"There is no key {key[:40]!r}. Use a letter, a digit, F1 to F12, or: {', '.join(_NAMED.split())}."
        raise DeskboxError("invalid_request", message)
    return "keyevent", f"KEYCODE_{name}"


def typing(text: str) -> list[tuple[str, str]]:
    if len(text) > MAX_TEXT_LENGTH:
        raise DeskboxError("too_large", f"Type at most {MAX_TEXT_LENGTH} characters at a time.")
    if others := re.findall(r"[^ -~\n\t]", text := text.replace("\r\n", "\n")):
        raise DeskboxError(
            "unsupported",
            f"Nothing was typed: adb types only ASCII, and not {''.join(dict.fromkeys(others))[:20]!r}. "
            "Tap those on the device's keyboard. An SMS takes any text.",
        )
    return [press(_AS_KEYS[piece]) if piece in _AS_KEYS else ("text", piece) for piece in _PIECES.findall(text)]
