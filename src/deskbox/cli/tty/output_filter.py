"""Letting a box draw on the user's terminal, and do nothing else with it.

What comes out is printable text, a few control characters, and whole sequences that are on the lists below. So it does
not matter how the user's terminal would have parsed the rest, nor where the stream was split.
"""

import codecs
import functools
import re

from ...abilities.terminal.emulator.modes import KNOWN_MODES, MODE_SEQUENCE, REPORTING_MODES, Modes

_MAX_STRING_CHARS = 4 << 20
_STRING_INTRODUCERS = "]PX^_k"

# The commonest sequences are not matched at all, which leaves them in place at no cost.
_TOKEN = (
    r"\x1b(?!\[[0-9;:]{0,128}[mHKABCDG])"
    r"(?:[\]PX^_k][^\a\x18\x1a\x1b]*(?:\a|\x1b\\|\x1b?\Z)?"
    r"|\[[0-?]{0,128}[ -/]{0,2}[@-~]?|[ -/]{0,2}[0-~]?)"
    r"|[\x00-\x06\x0e\x10-\x1a\x1c-\x1f\x7f-\x9f]"
)
_STRING_END = r"[\a\x18\x1a\x1b]"

# Each pattern is for what follows ESC.
_DRAWING = (
    r"[78DEHM]|[()][0AB]|#[3-6]"
    r"|\[(?:[0-9;]*[@EFIJLMPSTXZ`abdefgrsu]|\?[0-2]?[JK]|4[hl]|!p|[0-9]* [@A])"  # cursor, editing, margins
    r"|P[0-9;]*q[ -~\r\n]*"  # a sixel image
)
# The answers to these have a fixed form, and tell only what kind of terminal it is, its size, colours and cursor.
_QUERIES = (
    r"\[(?:[>=]?0?c|[56]n|\?(?:6|996)n|>0?q|\?u|\?4m|>4;\?m|1[468]t|\?[12];[14];0S|\??[0-9]{1,4}\$p)"
    r"|P(?:\$q(?:m|r| q)|\+q(?:524742|5463|536d756c78|536574756c63|544e|436f|;)+)"  # RGB, Tc, Smulx, Setulc, TN, Co
    r"|\](?:4(?:;[0-9]{1,3};\?)+|1[0-279];\?)"
)
_TEXT = r"[^\x00-\x1f\x7f-\x9f]{0,2048}"
_COLOUR = r"(?:#[0-9a-fA-F]{3,12}|rgb:[0-9a-fA-F/]{5,14})"
_COMMANDS = (
    rf"\](?:(?P<title>[012];{_TEXT})"
    r"|(?P<link>8;[\w=:.-]{0,256};(?:(?:https?://|mailto:)[!-~]{1,2048})?)"
    rf"|(?P<palette>4)(?:;[0-9]{{1,3}};{_COLOUR})+|(?P<colour>1[0-2]);{_COLOUR}|104[0-9;]*|11[0-2];?"
    r"|(?P<progress>9;4;[0-4](?:;[0-9]{0,3})?)"
    # Notifications. After 9, a number would choose one of ConEmu's commands, which can start programs.
    rf"|9;(?![\s+-]*[0-9]){_TEXT}|777;notify;{_TEXT}|99;(?:(?:i=[\w-]{{1,64}}|[de]=[01]|p=title|p=body|a=focus):?)*;{_TEXT}"
    r"|133;[A-D](?:;[0-9]{1,3})?"
    r"|(?P<clipboard>52;[cps]{0,3};[A-Za-z0-9+/]+={0,2}))"
    # kitty's graphics, with the image in the sequence itself. Any other `t` names a file on the user's machine.
    r"|_G(?:(?:t=d|[a-su-zA-Z]=-?\w{1,10})(?:,|(?=;)|\Z))*(?:;[A-Za-z0-9+/=]*)?"
)
_END_LINK = "\x1b]8;;\x1b\\"
_PUSH_TITLE, _POP_TITLE = "\x1b[22;0t", "\x1b[23;0t"
# Saving the cursor keeps it in place when the scrolling region is reset.
_PLAIN_STATE = "\x1b7\x1b[r\x1b8\x1b[4l\x1b(B\x0f"
_PLAIN_STYLE = "\x1b[0m"


@functools.cache
def _pattern(source: str) -> re.Pattern[str]:
    """Compiles on first use, as most commands print no escape sequence and should not wait for this."""
    return re.compile(source, re.ASCII)


class OutputFilter:
    """Filters one stream. Without `interactive`, nobody would read the terminal's answers, so nothing asks for any."""

    def __init__(self, *, interactive: bool = True) -> None:
        self.clipboard_offer = ""
        """The program's last attempt to write the clipboard, until the user accepts it."""
        self._is_interactive = interactive
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._modes = Modes()
        self._held = ""
        self._undoing: dict[str, None] = {}

    def feed(self, data: bytes) -> str:
        text, held = self._decoder.decode(data), self._held
        is_in_string = len(held) > 1 and held[1] in _STRING_INTRODUCERS and held[-1] != "\x1b"
        if is_in_string and not _pattern(_STRING_END).search(text):
            self._held += text if len(held) <= _MAX_STRING_CHARS else ""
            return ""
        text, self._held = held + text, ""
        if "\x1b" in text:
            self._undoing[_PLAIN_STYLE] = None
        return _pattern(_TOKEN).sub(self._replace, text)

    def take_clipboard_offer(self) -> str:
        offer, self.clipboard_offer = self.clipboard_offer, ""
        return offer

    def undo(self) -> str:
        """Returns the sequences that take back whatever the output has left set in the terminal."""
        return self._modes.undo() + "".join(self._undoing)

    def _replace(self, found: re.Match[str]) -> str:
        token = found[0]
        if token[0] != "\x1b":
            return self._drawn(token) if token == "\x0e" else ""
        if token[1:2] and token[1] in _STRING_INTRODUCERS:
            end = next((end for end in ("\a", "\x1b\\") if token.endswith(end)), "")
            if end:
                return self._string(token[1 : -len(end)], end) if len(token) <= _MAX_STRING_CHARS else ""
        elif token != "\x1b[" and token[-1] >= ("@" if token[1:2] == "[" else "0"):
            return self._sequence(token)
        if found.end() == len(found.string):
            self._held = token
        return ""

    def _sequence(self, sequence: str) -> str:
        body = sequence[1:]
        if _pattern(MODE_SEQUENCE).fullmatch(body):
            return self._mode(sequence)
        if _pattern(_DRAWING).fullmatch(body):
            return self._drawn(sequence)
        return sequence if self._is_allowed_query(body) else ""

    def _mode(self, sequence: str) -> str:
        if sequence[-1] in "hl":
            allowed = KNOWN_MODES if self._is_interactive else KNOWN_MODES - REPORTING_MODES
            if not (numbers := [each for each in sequence[3:-1].split(";") if each and int(each) in allowed]):
                return ""
            sequence = f"\x1b[?{';'.join(numbers)}{sequence[-1]}"
        elif sequence[-1] in "um" and not self._is_interactive:  # Ctrl+C would no longer be a signal
            return ""
        self._modes.apply(sequence)
        return sequence

    def _string(self, body: str, end: str) -> str:
        # Only OSC ends at BEL in every terminal.
        sequence = f"\x1b{body}{end}" if body[0] == "]" else f"\x1b{body}\x1b\\"
        if _pattern(_DRAWING).fullmatch(body) or self._is_allowed_query(body):
            return sequence
        if not (command := _pattern(_COMMANDS).fullmatch(body)):
            return _END_LINK if body.startswith("]8;") else ""
        match command.lastgroup:
            case "clipboard":
                self.clipboard_offer = sequence
                return ""
            case "title" if _POP_TITLE not in self._undoing:
                self._undoing[_POP_TITLE] = None
                return _PUSH_TITLE + sequence
            case "link":
                self._undoing[_END_LINK] = None
            case "palette" | "colour" as group:
                self._undoing[f"\x1b]{100 + int(command[group])}\x1b\\"] = None
            case "progress":
                self._undoing["\x1b]9;4;0\x1b\\"] = None
        return sequence if self._is_interactive or body[0] == "]" else ""

    def _is_allowed_query(self, body: str) -> bool:
        if not (self._is_interactive and _pattern(_QUERIES).fullmatch(body)):
            return False
        return not (body.startswith("[?") and body.endswith("$p")) or int(body[2:-2]) in KNOWN_MODES

    def _drawn(self, sequence: str) -> str:
        self._undoing[_PLAIN_STATE] = None
        return sequence
