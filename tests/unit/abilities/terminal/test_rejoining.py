"""What lets a person's terminal come and go: the redraw, and who answers which query."""

import pytest

from deskbox.abilities.terminal.emulator.redraw import redraw
from deskbox.abilities.terminal.emulator.screen import Screen
from deskbox.abilities.terminal.queries import Queries
from deskbox.cli.tty.output_filter import OutputFilter

OUTPUT = (
    "".join(f"line {number}\r\n" for number in range(7))
    + "\x1b[>1u\x1b[1;38;2;1;2;3mé----------\x1b[?2004h\x1b[?1049h\x1b[=5u\x1b[2;3r\x1b[3;3Hin\x1b[?25l\x1b[5 q"
    + "\x1b[?1002;1006h\x1b[>4;2m\x1b[r\x1b[?1049lout"
).encode()


def state(screen):
    cells = [[(cell.char, repr(cell.pen.foreground)) for cell in line.cells] for line in screen.vt.view()]
    return cells, screen.vt.cursor.row, screen.vt.cursor.col, screen.modes.on - {1047, 1049}, screen.modes.undo()


@pytest.mark.parametrize("step", [1, 20])
def test_a_terminal_that_joins_at_any_byte_ends_up_like_one_that_was_there(step):
    for joined_at in range(len(OUTPUT)):
        screen, window, output_filter = Screen(20, 4), Screen(20, 4), OutputFilter()
        screen.feed(OUTPUT[:joined_at])
        window.feed(b"before\r\n$ deskbox run\r\n")
        later = OUTPUT[joined_at : OUTPUT.find(b"\x1b", joined_at + step) % (len(OUTPUT) + 1)]
        window.feed(output_filter.feed(redraw(screen) + later).encode())
        screen.feed(later)
        assert state(window) == state(screen), joined_at
        if not screen.modes.is_full_screen:
            assert [line for line in window.history() if line] == [
                "before",
                "$ deskbox run",
                *filter(None, screen.history()),
            ]


def test_each_query_is_answered_by_the_emulator_unless_a_terminal_got_it():
    queries = Queries()
    assert queries.due([(5, "alone")]) == [(5, "alone")]
    queries.hold()
    assert queries.due([(10, "before the redraw"), (20, "passed")]) == []
    assert queries.pass_from(10) == [(10, "before the redraw")]
    queries.pass_until(30)
    assert queries.due([(25, "passed"), (31, "never sent")]) == []
    assert queries.release() == [(31, "never sent")]
    assert queries.due([(30, "passed, and emulated late"), (40, "alone")]) == [(40, "alone")]
