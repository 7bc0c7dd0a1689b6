"""Printing results, errors and progress."""

import contextlib
import functools
import json
import sys
import time
from argparse import Namespace
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TextIO

from ..base.errors import DeskboxError
from . import progress


def printable(text: str) -> str:
    """Replaces control characters with `?`, so that text from a box cannot send the terminal escape sequences."""
    return "".join(character if character.isprintable() else "?" for character in text)


def format_age(timestamp: float) -> str:
    """Returns the time since `timestamp` in its largest whole unit, such as `3h`."""
    seconds = max(0, int(time.time() - timestamp))
    for unit, length in (("d", 86400), ("h", 3600), ("m", 60)):
        if seconds >= length:
            return f"{seconds // length}{unit}"
    return f"{seconds}s"


def format_time(timestamp: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(timestamp))


def _print(text: str, file: TextIO | None = None) -> None:
    with progress.hidden():
        print(text, file=file)


def print_json(value: object) -> None:
    _print(json.dumps(value, indent=2))


def print_table(rows: Sequence[Sequence[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        _print(printable("  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip()))


def print_result(args: Namespace, result: object, text: str) -> None:
    """Prints `result` with --json, and otherwise `text`."""
    if args.json:
        print_json(result)
    else:
        _print(text)


def print_listing(args: Namespace, result: object, header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """Prints `result` with --json, and otherwise a table."""
    if args.json:
        print_json(result)
    else:
        print_table([header, *rows])


def print_note(text: str) -> None:
    _print(printable(text), sys.stderr)


def confirm(question: str) -> bool:
    """Asks the person at the terminal. Anything but yes means no."""
    with progress.hidden():
        print(f"{question} [y/N] ", end="", file=sys.stderr, flush=True)
        return sys.stdin.readline().strip().lower() in ("y", "yes")


def print_left_out(left_out: Sequence[str]) -> None:
    """Names what a snapshot or a diff does not cover."""
    if left_out:
        print_note(f"not included: {'; '.join(left_out)}")


def print_error(error: DeskboxError) -> None:
    _print("deskbox: " + "\n".join(map(printable, error.message.split("\n"))), sys.stderr)


def act_on_each(args: Namespace, key: str, action: Callable[[str], tuple[object, str]]) -> int:
    """Calls `action` with each of `args.names`, going on after a failure, and returns the exit code.

    `action` returns a result, which --json lists under `key`, and a line to print otherwise.
    """
    outcomes, errors = [], []
    for name in args.names:
        try:
            outcomes.append(action(name))
        except DeskboxError as error:
            errors.append({"name": name, "detail": error.message, "code": error.code})
            print_error(error)
    if outcomes or args.json:
        results = {key: [result for result, _ in outcomes], "errors": errors}
        print_result(args, results, "\n".join(line for _, line in outcomes))
    return 1 if errors else 0


def remove_each(args: Namespace, remove: Callable[[str], object]) -> int:
    def remove_one(name: str) -> tuple[str, str]:
        remove(name)
        return name, f"{name} is removed"

    return act_on_each(args, "removed", remove_one)


def working(label: str) -> contextlib.AbstractContextManager[progress.Step]:
    """Shows a spinner with this label on a terminal, if the block proves slow. Only this module may print in it."""
    return progress.showing(progress.Step(printable(label)))


@contextlib.contextmanager
def transfer_progress(label: str, total_bytes: int | None) -> Iterator[Callable[[int], None]]:
    """Is like `working`, with a bar if the total is known. Yields a function that advances it by a number of bytes."""
    with progress.showing(progress.Step(printable(label), total_bytes)) as step:
        yield step.advance


@contextlib.contextmanager
def job_progress() -> Iterator[Callable[[dict[str, Any]], None]]:
    """Yields a function that shows a job's progress events: a bar for each step or, with no terminal, a line."""
    if not progress.is_available():
        print_once = functools.cache(print_note)
        yield lambda event: print_once(event["step"])
        return
    with working("Waiting for the server") as step:

        def on_progress(event: dict[str, Any]) -> None:
            step.label, step.done_bytes, step.total_bytes = printable(event["step"]), event["done"], event["total"]

        yield on_progress
