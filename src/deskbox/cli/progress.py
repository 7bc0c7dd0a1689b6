"""The progress line: a spinner or a bar on a terminal's stderr, drawn only once work has proved slow.

Steps nest, and the line shows the innermost. A quick command pays for one idle thread, and never imports rich.
"""

import contextlib
import os
import sys
import threading
from collections.abc import Iterator

_DELAY = 0.5
_FRAME_SECONDS = 0.1
_BAR_COLUMNS = 24
_ERASE_LINE = "\r\x1b[K"


class Step:
    """One piece of work. Its attributes may be assigned while it is shown, and its label must be printable."""

    def __init__(self, label: str, total_bytes: int | None = None) -> None:
        self.label, self.total_bytes = label, total_bytes
        self.done_bytes = 0

    def advance(self, size: int) -> None:
        self.done_bytes += size


class _Line:
    def __init__(self) -> None:
        self.steps: list[Step] = []
        self.lock = threading.RLock()
        self._is_drawn = False
        self._ended = threading.Event()

    def add(self, step: Step) -> None:
        with self.lock:
            self.steps.append(step)
            if len(self.steps) == 1:
                self._ended = threading.Event()
                threading.Thread(target=self._draw_until, args=(self._ended,), daemon=True).start()

    def remove(self, step: Step) -> None:
        with self.lock:
            self.steps.remove(step)
            if not self.steps:
                self._ended.set()
                self.erase()

    def erase(self) -> None:
        if self._is_drawn:
            self._is_drawn = False
            self._write("")

    def _draw_until(self, ended: threading.Event) -> None:
        if ended.wait(_DELAY):
            return
        renderer = _Renderer()
        while True:
            with self.lock:
                if ended.is_set():
                    return
                if _is_in_foreground():
                    self._is_drawn = True
                    self._write(renderer.render(self.steps[-1]))
            ended.wait(_FRAME_SECONDS)

    def _write(self, text: str) -> None:
        with contextlib.suppress(OSError):  # the terminal has gone, which is no reason for the work to fail
            os.write(2, (_ERASE_LINE + text).encode(sys.stderr.encoding, "replace"))


class _Renderer:
    """Renders frames with rich. Its live display is not used: that hides the cursor, for good if we are killed."""

    def __init__(self) -> None:
        from rich import progress
        from rich.console import Console

        self._console = Console(stderr=True)
        self._spinner = progress.SpinnerColumn("line" if self._console.options.ascii_only else "dots")
        self._elapsed, self._bar = progress.TimeElapsedColumn(), progress.BarColumn(_BAR_COLUMNS)
        self._amounts = progress.DownloadColumn(), progress.FileSizeColumn(), progress.TransferSpeedColumn()
        self._tasks = progress.Progress(console=self._console, disable=True)
        self._shown: tuple[Step, str] | None = None

    def render(self, step: Step) -> str:
        from rich.table import Table
        from rich.text import Text

        if self._shown != (step, step.label):
            self._shown = step, step.label
            self._tasks.add_task("", total=None, completed=step.done_bytes)
        task = self._tasks.tasks[-1]
        self._tasks.update(task.id, completed=step.done_bytes, total=step.total_bytes)
        done_of_total, done, speed = self._amounts
        if step.total_bytes:
            columns = [self._bar, done_of_total, speed]
        else:
            columns = [done, speed] if step.done_bytes else [self._elapsed]
        # One column stays free, as a full line would wrap and could not be erased.
        width = self._console.width - 1
        label = Text(step.label)
        label.truncate(max(width - (56 if step.total_bytes else 26), 12), overflow="ellipsis")
        row = Table.grid(padding=(0, 1))
        row.add_row(self._spinner(task), label, *(column(task) for column in columns))
        with self._console.capture() as capture:
            self._console.print(row, width=width, no_wrap=True)
        return capture.get().partition("\n")[0]


_line = _Line()


def is_available() -> bool:
    return os.isatty(2) and os.environ.get("TERM") != "dumb"


def is_busy() -> bool:
    return bool(_line.steps)


def _is_in_foreground() -> bool:
    try:
        return os.tcgetpgrp(2) == os.getpgrp()
    except OSError:  # it is not our controlling terminal, so no shell's prompt is in the way
        return True


@contextlib.contextmanager
def showing(step: Step) -> Iterator[Step]:
    if not is_available():
        yield step
        return
    _line.add(step)
    try:
        yield step
    finally:
        _line.remove(step)


@contextlib.contextmanager
def hidden() -> Iterator[None]:
    """Takes the line off the screen during the block, so that the block can print whole lines or ask a question."""
    with _line.lock:
        _line.erase()
        yield
