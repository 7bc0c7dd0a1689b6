"""Writing to a person's terminal."""

import contextlib
import json
import sys
from argparse import Namespace
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

from ..base.errors import DeskboxError

if TYPE_CHECKING:
    from rich.progress import Progress


def printable(text: str) -> str:
    """Names and messages can come from a box, which must not get to send the terminal commands."""
    return "".join(character if character.isprintable() else "?" for character in text)


def as_json(value: object) -> None:
    print(json.dumps(value, indent=2))


def table(rows: Sequence[Sequence[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print(printable("  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip()))


def problem(error: DeskboxError) -> None:
    print("deskbox:", "\n".join(map(printable, error.message.split("\n"))), file=sys.stderr)


def each_removed(args: Namespace, remove: Callable[[str], object]) -> int:
    """One failure does not keep the other names from their turn."""
    removed, errors = [], []
    for name in args.names:
        try:
            remove(name)
            removed.append(name)
        except DeskboxError as error:
            errors.append({"name": name, "detail": error.message, "code": error.code})
            problem(error)
    if args.json:
        as_json({"removed": removed, "errors": errors})
    else:
        for name in removed:
            print(f"{name} is removed")
    return 1 if errors else 0


@contextlib.contextmanager
def progress(label: str, total: int | None) -> Iterator[Callable[[int], None]]:
    """A bar of bytes done, on a terminal only."""
    if not sys.stderr.isatty():
        yield lambda _: None
        return
    with _bars() as bars:
        task = bars.add_task(printable(label), total=total)
        yield lambda done: bars.advance(task, done)


@contextlib.contextmanager
def steps() -> Iterator[Callable[[dict[str, Any]], None]]:
    """A bar for each step of a server's job or, with no terminal, a line."""
    seen: dict[str, Any] = {}
    with _bars() if sys.stderr.isatty() else contextlib.nullcontext() as bars:

        def report(news: dict[str, Any]) -> None:
            step = printable(news["step"])
            if bars is None:
                if step not in seen:
                    seen[step] = print(step, file=sys.stderr)
                return
            if step not in seen:
                for earlier in seen.values():
                    bars.remove_task(earlier)
                seen.clear()
                seen[step] = bars.add_task(step, total=None)
            bars.update(seen[step], completed=news["done"], total=news["total"])

        yield report


def _bars() -> "Progress":
    from rich import progress as bars
    from rich.console import Console

    columns = bars.TextColumn("{task.description}", markup=False), bars.BarColumn(), bars.DownloadColumn()
    return bars.Progress(*columns, bars.TransferSpeedColumn(), console=Console(stderr=True), transient=True)
