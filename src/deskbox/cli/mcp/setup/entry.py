"""Carrying what the person added to Deskbox's entry over to a new one, as much of it confines the agent."""

import contextlib
from argparse import ArgumentError, ArgumentParser, Namespace
from typing import Any
from urllib.parse import parse_qs, urlencode, urlsplit

from ...arguments import MCP_ARGUMENTS

Entry = dict[str, Any]

_ENV_KEYS = ("env", "environment")
_URL_KEYS = ("url", "httpUrl")
_HEADER_KEYS = ("headers", "http_headers")
# These say how to reach Deskbox. Any other setting in the entry is the person's to change.
_TRANSPORT_KEYS = ("type", "command", "args", *_URL_KEYS, *_HEADER_KEYS, *_ENV_KEYS)


def merge(old: Entry, new: Entry) -> tuple[Entry, list[str]]:
    """Returns the entry to write, and notes on what it keeps or replaces."""
    entry = new | {name: value for name, value in old.items() if name not in _TRANSPORT_KEYS}
    flags = _flags(old)
    tools = flags.tools or ",".join(parse_qs(urlsplit(url_of(old)).query).get("tools", []))
    kept = (_keep_for_stdio if "command" in new else _keep_for_http)(old, entry, tools)
    notes = [f"The entry keeps {', '.join(kept)}."] if kept else []
    if _words(old)[:1] not in ([], _words(new)[:1]):
        notes.append(f"The entry no longer runs {_words(old)[0]}.")
    if flags.box and "command" in new and not _flags(new).box:
        notes.append(f"The entry no longer names a box. To keep it, run this again with --box {flags.box}.")
    return entry, notes


def url_of(entry: Entry) -> str:
    return next((entry[name] for name in _URL_KEYS if isinstance(entry.get(name), str)), "")


def _keep_for_stdio(old: Entry, entry: Entry, tools: str) -> list[str]:
    key = "args" if "args" in entry else "command"
    words, kept = list(entry[key]), []
    if (root := _flags(old).root) and root != _flags(entry).root and not _flags(entry).box:
        # The person's folder takes the place of the client's.
        words = [word for word in words if word not in ("--client-root", "--root", _flags(entry).root)]
        words += ["--root", root]
        kept.append(f"--root {root}")
    if tools:
        words += ["--tools", tools]
        kept.append(f"--tools {tools}")
    entry[key] = words
    return kept + _keep_members(old, entry, _ENV_KEYS)


def _keep_for_http(old: Entry, entry: Entry, tools: str) -> list[str]:
    before, after = urlsplit(url_of(old)), urlsplit(url_of(entry))
    # A header may be a credential, which is not for another server.
    is_same_host = before.hostname == after.hostname
    query = before.query if is_same_host else urlencode({"tools": tools}, safe=",") if tools else ""
    entry |= {name: after._replace(query=query).geturl() for name in _URL_KEYS if name in entry}
    return ([f"?tools={tools}"] if tools else []) + _keep_members(old, entry, _HEADER_KEYS if is_same_host else ())


def _keep_members(old: Entry, entry: Entry, tables: tuple[str, ...]) -> list[str]:
    kept: list[str] = []
    for name in tables:
        if isinstance(old.get(name), dict) and (added := old[name].keys() - entry.get(name, {}).keys()):
            entry[name] = old[name] | entry.get(name, {})
            kept += sorted(added)
    return kept


def _words(entry: Entry) -> list[str]:
    """Returns the program that an entry runs and its arguments, which opencode has in one list."""
    parts = (entry[name] for name in ("command", "args") if name in entry)
    return [str(word) for part in parts for word in (part if isinstance(part, list) else [part])]


def _flags(entry: Entry) -> Namespace:
    """Returns the flags in an entry that choose the box and the tools. Any others may be a wrapper's own."""
    parser, flags = ArgumentParser(add_help=False, allow_abbrev=False, exit_on_error=False), Namespace()
    for add in MCP_ARGUMENTS:
        add(parser)
    with contextlib.suppress(ArgumentError):  # a flag that lacks its value has none to keep
        parser.parse_known_args([word for word in _words(entry) if word != "--"], flags)
    return flags
