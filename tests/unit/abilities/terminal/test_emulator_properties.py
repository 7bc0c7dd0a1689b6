"""Properties of the parts that take bytes apart."""

import itertools
import re

import avt
from hypothesis import given, settings
from hypothesis import strategies as st

from deskbox.abilities.terminal.emulator.limits import SCROLLBACK_LINES
from deskbox.abilities.terminal.emulator.renderer import Renderer
from deskbox.abilities.terminal.emulator.screen import Screen
from deskbox.abilities.terminal.emulator.worker import Emulation
from deskbox.cli.attach.keyboard import Keyboard
from deskbox.compat.smyth.container import decode_escapes

PIECES = [
    *(text.encode() for text in ("a", "text ", "é", "你", "😀", "\r\n", "\r", "\b", "\t", "\a")),
    *(
        b"\x1b[" + rest
        for rest in (b"1;31m", b"48;2;1;2;3m", b"m", b"H", b"2;3H", b"K", b"2J", b"2;3r", b"L", b"6n", b"c", b">c")
    ),
    *(b"\x1b[?" + rest for rest in (b"1h", b"1l", b"1049h", b"1049l", b"2004;1000h", b"25l")),
    *(b"\x1b]" + rest for rest in (b"133;A\a", b"133;B\x1b\\", b"133;C\a", b"133;D;7\a", b"11;?\a", b"0;title\a")),
    *(b"\x1b=", b"\x1bc", b"\x1bM"),
]
well_formed = st.lists(st.sampled_from(PIECES), max_size=40).map(b"".join)
anything = st.lists(
    st.sampled_from([*PIECES, *[b"line\r\n"] * 8]) | st.binary(max_size=3), min_size=25, max_size=60
).map(b"".join)
cuts = st.lists(st.integers(0, 300), max_size=30)


def split(data, positions):
    return [data[start:end] for start, end in itertools.pairwise([0, *sorted(positions), len(data) + 300])]


def state_after(pieces):
    screen = Screen(12, 4)
    answers = [answer for piece in pieces for answer in screen.feed(piece)]
    return answers, screen.vt.dump(), screen.history(), vars(screen.modes), screen.shell


@given(anything, cuts)
def test_a_stream_split_at_any_byte_gives_the_same_screen_marks_and_answers(data, positions):
    assert state_after(split(data, positions)) == state_after([data]) == state_after(split(data, range(len(data))))


@given(anything, cuts)
def test_a_viewer_sees_the_screen_and_is_sent_only_drawing(data, positions):
    screen, painter, window = Screen(12, 4), Renderer(12, 4), avt.Vt(12, 6, 0)
    window.feed_str("\x1b[6Hstatus")
    for piece in split(data, positions):
        screen.feed(piece)
        painter.mark_stale(screen.changed_rows)
        screen.changed_rows.clear()
        frame = painter.frame(screen)
        assert re.fullmatch(r"(\x1b\[[\d;]*[HKmr]|\x1b\[\?\d+[hl]|\x1b[=>]|[\a\n]|[^\x00-\x1f\x7f-\x9f])*", frame)
        window.feed_str(frame)
    expected = [line.replace("\x7f", " ").rstrip() for line in screen.lines()]
    assert [line.text.rstrip() for line in window.view()] == [*expected, "", "status"]


@given(
    st.lists(st.sampled_from([piece for piece in PIECES if piece not in (b"\r", b"\b", b"\r\n", b"\x1b[K")])).map(
        b"".join
    ),
    cuts,
)
def test_output_read_by_offset_as_it_comes_joins_up(data, positions):
    emulation, text, since, start = Emulation(), "", 0, 0
    emulation.begin([12, 4], 0, None)
    for piece in split(data, positions):
        emulation.feed(start, [12, 4], 0, piece)
        page = emulation.page(since, 10_000)
        text, since, start = text + page["text"], page["next_offset"], start + len(piece)
    assert text == emulation.page(0, 10_000)["text"]


@settings(max_examples=20)
@given(well_formed, st.lists(st.text("ab你 ", max_size=30), min_size=1, max_size=5))
def test_skipping_the_middle_of_a_flood_changes_nothing(before, lines):
    flood = "".join(
        f"{number}{line}\r\n" for number, line in zip(range(2 * SCROLLBACK_LINES), itertools.cycle(lines))
    ).encode()
    assert state_after([before, flood]) == state_after([before, *split(flood, range(0, len(flood), 1000))])


def spellings(character):
    code, units = ord(character), character.encode("utf-16-be").hex()
    found = ["".join(f"\\u{units[start : start + 4]}" for start in range(0, len(units), 4))]
    found += [f"\\x{code:02X}", f"\\{code:03o}"] if code < 256 else []
    named = {"\n": r"\n", "\r": r"\r", "\t": r"\t", "\b": r"\b", "\f": r"\f", "\v": r"\v", "\\": "\\\\"}
    return [*found, named.get(character, character)]


@given(st.text(st.characters(codec="utf-8") | st.sampled_from("\\\x1b\0nux03\r")), st.data())
def test_every_spelling_of_a_text_decodes_to_it(text, data):
    assert decode_escapes("".join(data.draw(st.sampled_from(spellings(character))) for character in text)) == text


def test_short_octal_and_unknown_escapes():
    assert decode_escapes(r"\033[A\33\0\4007\e\xZ\u12\ud800" + "\\") == "\x1b[A\x1b\0 07\\e\\xZ\\u12\ufffd\\"


@given(st.lists(st.sampled_from([b"a", "é".encode(), b"\x1b[A", b"\x1b[2~", b"\x03", b"\r"])).map(b"".join), cuts)
def test_keys_that_are_not_f12_reach_the_program_unchanged(keys, positions):
    keyboard = Keyboard()
    assert b"".join(event for piece in split(keys, positions) for event in keyboard.feed(piece)) == keys
