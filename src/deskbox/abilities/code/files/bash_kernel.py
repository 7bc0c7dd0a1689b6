"""Runs in the box: cells for one bash. It is interactive, since only then does an interrupt end a cell and no more."""

from __future__ import annotations

import os
import select
import shlex
import shutil
import signal
import sys
from typing import TYPE_CHECKING, NoReturn

if TYPE_CHECKING:
    from .bridge import Bridge, exit_unavailable
else:
    from bridge import Bridge, exit_unavailable

# Scripts take the low numbers for themselves.
_STATUS_FD = 97


class BashBridge(Bridge):
    def __init__(self, folder: str) -> None:
        super().__init__(folder)
        self._input, self._commands = os.pipe()
        self._statuses, self._status_writer = os.pipe()
        self._count = 0
        self._has_begun = self._is_interrupt_pending = self._was_interrupted = False
        self._status: str | None = None

    def exec_kernel(self) -> NoReturn:
        os.dup2(self._input, 0)
        os.dup2(self._status_writer, _STATUS_FD)
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)
        os.execvp("bash", ["bash", "--norc", "--noediting", "+m", "+H", "+o", "history", "-i"])

    def attach(self) -> int:
        # The prompt is cleared each time, as activating a virtual environment sets one.
        report = f"{{ echo $? >&{_STATUS_FD}; PS1=; }} 2>/dev/null"
        self._type(f"unset HISTFILE; readonly PROMPT_COMMAND={shlex.quote(report)}")
        while not select.select([self._statuses], [], [], 0.1)[0]:
            self.exit_if_kernel_died()
        return self._statuses

    def begin(self, code: str, env: dict[str, str]) -> None:
        self._count += 1
        self._status = None
        self._has_begun = self._is_interrupt_pending = self._was_interrupted = False
        cell = f"{self.folder}/cell"
        with open(cell, "w", encoding="utf-8") as file:
            file.write(code)
        names = [name for name in env if name.isascii() and name.isidentifier()]
        variables = "".join(f"{name}={shlex.quote(env[name])} " for name in names)
        line = f"echo begun >&{_STATUS_FD}; {variables}. {shlex.quote(cell)} </dev/null"
        with open(f"{cell}.line", "w", encoding="utf-8") as file:  # a value may have line breaks
            file.write(line)
        self._type(f"builtin source {shlex.quote(f'{cell}.line')}")

    def interrupt(self) -> None:
        self._is_interrupt_pending = not self._has_begun
        if self._has_begun:
            self._was_interrupted = True
            super().interrupt()
            self._type("")  # for another report, in case it was the report that got interrupted

    def poll_kernel(self) -> None:
        if not select.select([self._statuses], [], [], 0)[0]:
            return
        for word in os.read(self._statuses, 4096).decode(errors="replace").split():
            if word == "begun":
                self._has_begun = True
                if self._is_interrupt_pending:
                    self.interrupt()
            elif self.is_busy and self._has_begun:
                self._status = self._status or word
                if self._was_interrupted and word != "calm":
                    # An interrupt that came too late for this cell is kept for the next command, so give it one.
                    self._type(f"echo calm >&{_STATUS_FD}")
                    continue
                if self._status != "0":
                    self.emit("exception", {"name": "ExitStatus", "value": self._status, "traceback": ""})
                self.finish(self._count)

    def _type(self, line: str) -> None:
        os.write(self._commands, f"  {line}\n".encode())  # an interrupt can cost the first byte


if __name__ == "__main__":
    if not shutil.which("bash"):
        exit_unavailable("The box has no bash. Install it.")
    BashBridge(os.path.dirname(__file__)).serve(sys.argv[1:])
