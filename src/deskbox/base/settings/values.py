"""Parsers of the common types of setting. Each raises ValueError with a description of what it expected."""

import dataclasses
import math
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal, get_args

_TRUE, _FALSE = ("1", "true", "yes", "on"), ("0", "false", "no", "off")
Account = Literal["outlook", "whatsapp", "google-messages", "android"]
ACCOUNTS: tuple[Account, ...] = get_args(Account)


def plain_text(value: object) -> str:
    if not isinstance(value, str):
        raise ValueError("text")
    return value


def path_pattern(value: object) -> str:
    """Refuses a line of a .gitignore that could match nothing, and so would hide nothing without a word."""
    text = plain_text(value)
    steps = text.strip().lstrip("!").removeprefix("./").strip("/").split("/")
    is_cut_off = (len(text) - len(text.rstrip("\\"))) % 2
    if text.startswith(("#", "~/")) or "\n" in text or is_cut_off or {"", ".", ".."} & set(steps):
        raise ValueError("a pattern as in .gitignore, relative to the mounted folder")
    return text


def switch(value: object) -> bool:
    if str(value).lower() not in _TRUE + _FALSE:
        raise ValueError("true or false")
    return str(value).lower() in _TRUE


def lenient_switch(value: object) -> bool:
    """Parses a boolean, and takes any other word as false, so that ButterBox's configurations keep working."""
    if str(value).lower() not in _TRUE + _FALSE:
        print(f"deskbox: {value!r} is neither true nor false, so it counts as false", file=sys.stderr)
    return str(value).lower() in _TRUE


def integer(minimum: int, maximum: int = 1 << 40) -> Callable[[object], int]:
    def parse(value: object) -> int:
        if not (str(value).isdecimal() and minimum <= int(str(value)) <= maximum):
            raise ValueError(f"a whole number from {minimum}" + (f" to {maximum}" if maximum < 1 << 40 else " up"))
        return int(str(value))

    return parse


def number(value: object) -> float:
    try:
        parsed = float(str(value))
    except ValueError:
        parsed = -1
    if not (math.isfinite(parsed) and parsed >= 0):
        raise ValueError("a number from 0 up")
    return parsed


def one_of(*choices: str) -> Callable[[object], str]:
    def parse(value: object) -> str:
        if str(value).lower() not in choices:
            raise ValueError(" or ".join(choices))
        return str(value).lower()

    return parse


def local_path(value: object) -> Path:
    return Path(os.path.abspath(os.path.expanduser(plain_text(value))))


class ListOf:
    """A parser of lists: a TOML array, a repeated flag, or comma-separated values."""

    def __init__(self, item: Callable[[object], object]) -> None:
        self.item = item

    def __call__(self, value: object) -> tuple[object, ...]:
        pieces = (piece for item in (value if isinstance(value, list) else [value]) for piece in str(item).split(","))
        return tuple(self.item(piece.strip()) for piece in pieces if piece.strip())


def setting(default: Any, parse: Callable[[object], object], meaning: str, **names: str | None) -> Any:
    return dataclasses.field(default=default, metadata={"parse": parse, "meaning": meaning, **names})
