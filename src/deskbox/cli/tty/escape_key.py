"""The escape key, Ctrl+^ as in mosh. The key after it is for Deskbox if it is `.` or `c`."""

import enum
import re


class Action(enum.Enum):
    DETACH = b"."
    COPY = b"c"


_KEY = re.compile(rb"\x1b\[[0-?]*[@-~]|\x1e|[^\x1b\x1e]+|\x1b")
_PASTE_START, _PASTE_END = b"\x1b[200~", b"\x1b[201~"
# Ctrl+6 or Ctrl+^: plain, with modifyOtherKeys, and in kitty's protocol, where Caps Lock and Num Lock add 64 and 128.
_CTRL = rb"(?:5|6|69|70|133|134|197|198)"
_ESCAPE = re.compile(rb"\x1e|\x1b\[(?:27;%s;(?:54|94)~|(?:54|94)[0-9:]*;%s(?::[12])?u)" % (_CTRL, _CTRL))
_KITTY_KEY = re.compile(rb"\x1b\[([0-9]{1,6})[0-9:]*(?:;[0-9]*(?::([123]))?[0-9;:]*)?u")
_KITTY_MODIFIER_KEYS = range(57441, 57455)
_ACTIONS = {action.value[0]: action for action in Action}


class EscapeKey:
    """Takes the escape key's commands out of the input. Followed by any other key, it is passed on as it came."""

    def __init__(self) -> None:
        self._held = b""
        self._is_in_paste = False
        self._tail = b""

    def feed(self, data: bytes) -> list[bytes | Action]:
        events: list[bytes | Action] = []
        passed = bytearray()
        for key in _KEY.findall(data):
            # The end of a long paste can be split between two reads.
            recent, self._tail = self._tail + key[: len(_PASTE_END)], (self._tail + key)[-len(_PASTE_END) + 1 :]
            self._is_in_paste = _PASTE_END not in recent and (self._is_in_paste or _PASTE_START in recent)
            if not self._held:
                if not self._is_in_paste and _ESCAPE.fullmatch(key):
                    self._held = key
                else:
                    passed += key
                continue
            kitty = _KITTY_KEY.fullmatch(key)
            if kitty and (kitty[2] == b"3" or int(kitty[1]) in _KITTY_MODIFIER_KEYS):  # no key has been pressed yet
                self._held += key
                continue
            if action := _ACTIONS.get(int(kitty[1]) if kitty else key[0]):
                events += bytes(passed), action
                passed = bytearray(b"" if kitty else key[1:])
            else:
                passed += self._held if _ESCAPE.fullmatch(key) else self._held + key
            self._held = b""
        return [event for event in (*events, bytes(passed)) if event]
