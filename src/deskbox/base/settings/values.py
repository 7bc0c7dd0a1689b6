"""Parsers of settings' values. Each raises ValueError with a description of what it expected."""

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


def url_path(value: object) -> str:
    if not plain_text(value).startswith("/") or any(mark in str(value) for mark in "?#{} "):
        raise ValueError("a URL path that starts with /")
    return str(value).rstrip("/") or "/"


def url_prefix(value: object) -> str:
    return url_path("/" + plain_text(value).strip("/")).rstrip("/")


def listen_address(value: object) -> tuple[str, int]:
    host, colon, port = plain_text(value).rpartition(":")
    if not (colon and port.isdecimal() and int(port) < 65536):
        raise ValueError("HOST:PORT, or :PORT for every interface")
    return host.strip("[]"), int(port)


def http_url(value: object) -> str:
    from urllib.parse import urlsplit

    expected = "a URL like https://box.example.com"
    try:
        parts = urlsplit(plain_text(value))
        usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        raise ValueError(expected) from None
    if not usable or parts.query or parts.fragment or "@" in parts.netloc:
        raise ValueError(expected)
    usual_port = ":443" if parts.scheme == "https" else ":80"
    return f"{parts.scheme}://{parts.netloc.lower().removesuffix(usual_port)}{parts.path.rstrip('/')}"


def address_range(value: object) -> str:
    import ipaddress

    try:
        return str(ipaddress.ip_network(plain_text(value), strict=False))
    except ValueError:
        raise ValueError("addresses or ranges like 10.0.0.0/8") from None


def shell_words(value: object) -> tuple[str, ...]:
    import shlex

    try:
        return tuple(map(str, value) if isinstance(value, list) else shlex.split(plain_text(value)))
    except ValueError:
        raise ValueError("arguments, quoted as for a shell") from None


def screen_dimensions(value: object) -> tuple[int, int]:
    width, _, height = plain_text(value).lower().partition("x")
    if not all(side.isdecimal() and 320 <= int(side) <= 7680 for side in (width, height)):
        raise ValueError("WIDTHxHEIGHT, each from 320 to 7680")
    return int(width), int(height)


def domain_name(value: object) -> str:
    name = plain_text(value).lower().removeprefix("*").strip(".")
    if not (name.isascii() and all(label.replace("-", "").isalnum() for label in name.split("."))):
        raise ValueError("a domain like preview.example.com")
    return name


def recipient_rule(value: object) -> str:
    account, _, recipient = plain_text(value).partition(":")
    if account.lower() not in ACCOUNTS or not recipient.strip():
        raise ValueError(f"ACCOUNT:RECIPIENT, the account being {' or '.join(ACCOUNTS)}")
    return f"{account.lower()}:{recipient.strip()}"


def token_text(value: object) -> str:
    if not (plain_text(value).isascii() and str(value).isprintable()):
        raise ValueError("printable ASCII")
    return str(value)


class ListOf:
    """A parser of lists: a TOML array, a repeated flag, or comma-separated values."""

    def __init__(self, item: Callable[[object], object]) -> None:
        self._item = item

    def __call__(self, value: object) -> tuple[object, ...]:
        pieces = (piece for item in (value if isinstance(value, list) else [value]) for piece in str(item).split(","))
        return tuple(self._item(piece.strip()) for piece in pieces if piece.strip())


def setting(default: Any, parse: Callable[[object], object], meaning: str, **names: str | None) -> Any:
    return dataclasses.field(default=default, metadata={"parse": parse, "meaning": meaning, **names})
