"""Writing to a person's terminal."""

import contextlib
import json
import sys
from collections.abc import Callable, Iterator, Sequence


def printable(text: str) -> str:
    """Names and messages can come from a box, which must not get to send the terminal commands."""
    return "".join(character if character.isprintable() else "?" for character in text)


def as_json(value: object) -> None:
    print(json.dumps(value, indent=2))


def table(rows: Sequence[Sequence[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print(printable("  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip()))


@contextlib.contextmanager
def progress(label: str, total: int | None) -> Iterator[Callable[[int], None]]:
    """A bar of bytes done, on a terminal only."""
    if not sys.stderr.isatty():
        yield lambda _: None
        return
    from rich import progress as bars
    from rich.console import Console

    columns = bars.TextColumn("{task.description}", markup=False), bars.BarColumn(), bars.DownloadColumn()
    with bars.Progress(*columns, bars.TransferSpeedColumn(), console=Console(stderr=True)) as bar:
        task = bar.add_task(printable(label), total=total)
        yield lambda done: bar.advance(task, done)
