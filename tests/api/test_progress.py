"""The progress line, on a real terminal."""

import contextlib
import os
import re
import select
import subprocess
import sys

import psutil
import pytest

from ..support.beds import DEADLINE

ERASE_LINE = b"\r\x1b[K"


class Terminal:
    def __init__(self):
        self.ours, self.theirs = os.openpty()
        self.written = b""

    def start(self, argv, env, **options):
        process = subprocess.Popen(argv, env=env | {"TERM": "xterm", "COLUMNS": "80"}, stderr=self.theirs, **options)
        os.close(self.theirs)
        return process

    def wait_for(self, pattern):
        while not re.search(pattern, re.sub(rb"\x1b\[[\d;]*m", b"", self.written)):
            assert select.select([self.ours], [], [], DEADLINE)[0], self.written
            self.written += os.read(self.ours, 1 << 16)

    def read_to_end(self):
        with contextlib.suppress(OSError):
            while data := os.read(self.ours, 1 << 16):
                self.written += data
        return self.written


@pytest.fixture
def terminal():
    terminal = Terminal()
    yield terminal
    os.close(terminal.ours)


def test_a_slow_download_shows_a_bar_and_leaves_nothing_behind(box, terminal):
    box.output("head -c 8000000 /dev/zero > data")
    argv = [*box.server.program, "cp", f"{box.name}:data", "/dev/stdout"]
    copying = terminal.start(argv, box.server.env, stdout=subprocess.PIPE)
    terminal.wait_for(rb"data .*/8\.0 MB")
    assert copying.communicate()[0] == bytes(8_000_000)
    assert terminal.read_to_end().endswith(ERASE_LINE)
    assert b"\n" not in terminal.written


def test_a_slow_request_shows_its_step(box, terminal):
    (guest,) = psutil.Process(box.outer_pid).children()
    guest.suspend()
    try:
        running = terminal.start([*box.server.program, "exec", "-n", box.name, "echo said >&2"], box.server.env)
        terminal.wait_for(rb"Preparing the box.* \d:\d\d:\d\d")
    finally:
        guest.resume()
    assert terminal.read_to_end().endswith(ERASE_LINE + b"said\r\n")
    assert running.wait() == 0


def test_a_note_gets_a_line_of_its_own_and_a_long_label_does_not_wrap(terminal):
    script = """
from deskbox.cli import output
with output.working("outer"), output.working("\\x1b]0;" + "long " * 50):
    input()
    output.print_note("note")
"""
    working = terminal.start([sys.executable, "-c", script], dict(os.environ), stdin=subprocess.PIPE)
    terminal.wait_for(rb"\?\]0;long")
    working.communicate(b"\n")
    frames = re.sub(rb"\x1b\[[\d;]*m", b"", terminal.read_to_end()).split(ERASE_LINE)
    assert b"note\r\n" in frames
    assert max(len(frame.decode()) for frame in frames) < 80


def test_quick_work_draws_nothing_and_imports_no_renderer(terminal):
    script = """
import sys
from deskbox.cli import output, progress
progress._DELAY = 600  # however busy the machine is, this work is quick
with output.transfer_progress("copying", 10) as advance:
    advance(10)
assert "rich" not in sys.modules
"""
    working = terminal.start([sys.executable, "-c", script], dict(os.environ))
    assert (terminal.read_to_end(), working.wait()) == (b"", 0)
