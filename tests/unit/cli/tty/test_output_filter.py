import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from deskbox.cli.tty.output_filter import OutputFilter

ST = "\x1b\\"
PASSED = [
    "é漢\U0001f600\a\b\t\r\n",
    "\x1b[38;2;1;2;3m\x1b[4:3m\x1b[2;5r\x1b[3J\x1b7\x1b8\x1bM\x1b(0\x0eq\x0f\x1b[5 q",
    "\x1b[?1049h\x1b[?1000;1006h\x1b[?1004h\x1b[?2004h\x1b[?2026h\x1b[?2026l\x1b=",
    "\x1b[>1u\x1b[=5;1u\x1b[<u\x1b[?u\x1b[>4;2m\x1b[>4;?m",
    f"\x1b[c\x1b[>c\x1b[6n\x1b[>q\x1b[18t\x1b[?2026$p\x1b]11;?\a\x1b]4;1;?{ST}\x1bP$qm{ST}\x1bP+q524742{ST}",
    f"\x1b]8;id=1;https://a.test/?a=b{ST}link\x1b]8;;{ST}",
    f"\x1b]9;Done\a\x1b]777;notify;a;b\a\x1b]99;i=1:d=0:p=title;Done{ST}\x1b]9;4;1;50\a\x1b]133;D;0\a",
    f"\x1b_Ga=T,f=100,t=d;AAAA{ST}\x1b_Ga=d{ST}\x1bPq#0;2;0;0;0~~${ST}",
]
DROPPED = {
    "clipboard read": "\x1b]52;c;?\a",
    "clipboard write": "\x1b]52;c;aGk=\a",
    "kitty's clipboard": f"\x1b]5522;type=read;Lg=={ST}\x1b[?5522h",
    "title report": "\x1b[21t\x1b[20t",
    "window": "\x1b[3;0;0t\x1b[8;1;1t\x1b[2t\x1b[?3h",
    "answerback": "\x05\x1bZ",
    "screen checksum": "\x1b[1;1;1;1;1;1*y",
    "printer": "\x1b[5i\x1b[0i",
    "font": "\x1b]50;?\a",
    "folder": "\x1b]7;file:///tmp\a",
    "iTerm2's files": "\x1b]1337;File=name=YQ==:aGk=\a\x1b]1337;RequestUpload=format=tgz\a",
    "kitty's files": f"\x1b]5113;ac=send;id=a{ST}",
    "kitty's remote control": f'\x1bP@kitty-cmd{{"cmd":"ls"}}{ST}',
    "image from a file": f"\x1b_Ga=T,t=f;L2E={ST}\x1b_Gt=d,t=t;L2E={ST}\x1b_Gt=s;L2E={ST}\x1b_Gt=df;L2E={ST}",
    "ConEmu's commands": '\x1b]9;7;"calc"\a\x1b]9; 7;calc\a',
    "VS Code's commands": "\x1b]633;E;ls\a",
    "tmux passthrough": f"\x1bPtmux;\x1b\x1b]52;c;?\a{ST}",
    "screen passthrough": f"\x1bP\x1b]52;c;?\a{ST}\x1bktitle{ST}",
    "tmux control mode": f"\x1bP1000p%begin{ST}",
    "answers that echo": f"\x1bP$qls\r{ST}\x1bP+q6c73{ST}",
    "key definitions": f"\x1bP1;1|17/6c73{ST}",
    "character set": "\x1b%@\x1b G",
    "8-bit controls": "\x9b\x9d\x90\x9c",
    "ZMODEM's escape": "\x18",
}


def filtered(*pieces, **options):
    output_filter = OutputFilter(**options)
    return "".join(output_filter.feed(piece) for piece in pieces), output_filter.undo()


def bytewise(text):
    return [bytes([byte]) for byte in text.encode()]


@pytest.mark.parametrize("text", PASSED)
def test_drawing_modes_and_harmless_queries_pass_unchanged(text):
    assert filtered(text.encode())[0] == filtered(*bytewise(text))[0] == text


@pytest.mark.parametrize("text", DROPPED.values(), ids=DROPPED)
def test_what_reads_or_writes_the_machine_is_dropped(text):
    assert filtered(f"a{text}b".encode())[0] == filtered(*bytewise(f"a{text}b"))[0] == "ab"


@pytest.mark.parametrize(
    ("data", "shown"),
    [
        (b"\x1b[?1000;3;5522h", "\x1b[?1000h"),
        (b"\x1b]8;;ssh://a.test\a", f"\x1b]8;;{ST}"),
        (b"\x1b\x05]52;c;?\a", "]52;c;?\a"),
        (b"\x1b[2\x001t", "1t"),
        (b"\x9d52;c;?\x9c", "\ufffd52;c;?\ufffd"),
        ("\x1b]0;a\x9c\x9b21t\a".encode(), ""),
    ],
)
def test_dropping_a_part_leaves_nothing_that_forms_a_sequence(data, shown):
    assert filtered(data)[0] == shown


_PARTS = [*"\x1b\x1b\x1b[]P_\\\a\x18\x05\x9b;?0128 $qmhtuGé", "52;c;", "\x1b[", "\x1b]", *PASSED, *DROPPED.values()]


@given(st.lists(st.sampled_from(_PARTS)).map("".join), st.integers(1, 9))
def test_the_result_is_the_same_wherever_the_stream_is_split_and_passes_again(text, size):
    data = text.encode()
    shown = filtered(data)[0]
    assert filtered(*(data[start : start + size] for start in range(0, len(data), size)))[0] == shown
    assert not re.search(r"\x1b\]52|\x1b\[2[01]t|[\x05\x18\x80-\x9f]", shown)
    assert filtered(shown.replace("\x1b[22;0t", "").encode())[0] == shown


def test_an_endless_string_is_dropped_whole():
    image = [b"\x1b_Ga=T;", *[b"A" * (1 << 20)] * 6, b"\x1b\\after"]
    assert filtered(*image)[0] == filtered(b"".join(image))[0] == "after"


def test_what_was_left_set_is_taken_back_and_nothing_else():
    assert filtered(b"plain\r\n")[1] == ""
    assert filtered(b"\x1b[?1049h\x1b[>1u\x1b[?25l\x1b[?25h\x1b[<u\x1b[?1049l")[1] == "\x1b[0m"
    shown, undo = filtered(b"\x1b[>1u\x1b[?1049h\x1b[>3u\x1b[>7u\x1b[?25l\x1b[4 q\x1b]2;t\a\x1b]11;#123\a")
    assert "\x1b[22;0t\x1b]2;t\a" in shown
    assert undo == f"\x1b[<2u\x1b[?1049l\x1b[<1u\x1b[?25h\x1b[0 q\x1b[0m\x1b[23;0t\x1b]111{ST}"


def test_nothing_asks_for_input_where_nobody_would_read_it():
    asking = f"\x1b[c\x1b]11;?\a\x1b[?1004h\x1b[?1000h\x1b[>1u\x1b[>4;2m\x1b_Ga=q,i=1;AAAA{ST}"
    assert filtered(f"{asking}\x1b[1m\x1b[?25l".encode(), interactive=False)[0] == "\x1b[1m\x1b[?25l"
