"""A person's terminal: a real pseudo-terminal with a command on it, whose bytes a test reads and writes."""

import contextlib
import os
import select
import subprocess
import termios

import avt

from deskbox.guest.core import ptys

from .beds import DEADLINE


class Pty:
    def __init__(self, argv, env, cwd=None, cols=100, rows=30, **streams):
        self._master, self._slave = ptys.open_pair(cols, rows)
        self._size, self.received = (cols, rows), b""
        self.first_modes = self.modes
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), self._slave) | streams
        self.process = subprocess.Popen(["setsid", "--ctty", *argv], env=env, cwd=cwd, **streams)

    @property
    def modes(self):
        return termios.tcgetattr(self._slave)

    @property
    def screen(self):
        emulator = avt.Vt(*self._size, 10_000)
        emulator.feed_str(self.received.decode(errors="replace"))
        return emulator

    def type(self, keys):
        os.write(self._master, keys)

    def resize(self, cols, rows):
        ptys.resize(self._master, cols, rows)

    def expect(self, wanted):
        while wanted not in self.received:
            assert select.select([self._master], [], [], DEADLINE)[0], f"no {wanted} in {self.received[-2000:]}"
            self.received += os.read(self._master, 1 << 16)

    def wait(self):
        """Reads all the output, and returns the exit code."""
        exited, parts = os.pidfd_open(self.process.pid), [self.received]
        try:
            while self._master in (ready := select.select([self._master, exited], [], [], DEADLINE)[0]):
                parts.append(os.read(self._master, 1 << 16))
        finally:
            os.close(exited)
        self.received = b"".join(parts)
        assert ready, f"it is still running after {self.received[-2000:]}"
        return self.process.wait()

    def hang_up(self):
        os.close(self._master)
        self._master = -1

    def close(self):
        self.process.kill()
        self.process.wait()
        for fd in (self._master, self._slave):
            with contextlib.suppress(OSError):
                os.close(fd)
