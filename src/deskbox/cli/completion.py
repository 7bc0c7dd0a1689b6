"""Answering a shell's Tab key. argcomplete reads commands and flags off the parser, and this module adds values.

An argument gets its values by its metavar or its name, so a new command that takes a `box` needs nothing here.
"""

import contextlib
import os
import signal
from argparse import Action, ArgumentParser, Namespace
from collections.abc import Callable
from typing import Any

import argcomplete
from argcomplete.completers import DirectoriesCompleter, FilesCompleter

from ..base.errors import DeskboxError
from .parser import build_parser

# A server that is slower than this is not worth a shell that seems to hang.
_TIMEOUT = 3

Values = dict[str, str]
"""Possible values, each with the description that zsh and fish show beside it."""
Source = Callable[[str, Namespace], Values]
"""Returns the values of an argument, given what is typed of it and the arguments before it."""


def complete() -> None:
    """Writes the completions of COMP_LINE where the shell's script reads them, and exits."""
    words = os.environ.get("COMP_LINE", "").split()
    command = words[1] if len(words) > 1 else ""
    argcomplete.autocomplete(
        build_parser(only=command),
        always_complete_options=False,
        default_completer=_complete_value,  # type: ignore[arg-type]
    )


def _complete_value(prefix: str, action: Action, parser: ArgumentParser, parsed_args: Namespace) -> Values:
    command = parser.prog.split()[1:]
    keys = [f"{' '.join(command)} {action.dest}", str(action.metavar).lower(), action.dest]
    # `image rm NAME` and `token revoke ID` take what their group lists.
    is_operand = not action.option_strings and action.dest in ("name", "names", "id")
    if is_operand and command[1:] and command[1] not in _CREATING_ACTIONS:
        keys.append(command[0])
    source = next((_SOURCES[key] for key in keys if key in _SOURCES), None)
    values = {}
    with contextlib.suppress(DeskboxError, OSError):  # with no server there is nothing to offer, and none is started
        values = source(prefix, parsed_args) if source else {}
    # A box chooses the names of its files, and an agent those of its snapshots.
    return {value: text if text.isprintable() else "" for value, text in values.items() if value.isprintable()}


def _get(args: Namespace, path: str, **query: object) -> Any:
    from .connection import unchecked_client_of

    # Unlike a socket's timeout, this also ends a look-up of the server's name. The shell then offers nothing.
    signal.alarm(_TIMEOUT)
    return unchecked_client_of(args).call("GET", path, **query)


def _listed(collection: str, value: str = "name", description: str = "") -> Source:
    return lambda _, args: {
        each[value]: each.get(description) or "" for each in _get(args, f"/v1/{collection}")[collection]
    }


_boxes = _listed("boxes", description="state")


def _snapshots(prefix: str, args: Namespace) -> Values:
    from ..client.rest import box_path

    box = getattr(args, "box", None)
    listing = _get(args, box_path(box, "/snapshots")) if box else _get(args, "/v1/snapshots", all=True)
    return {each["id"]: each["name"] or "" for each in listing["snapshots"]} | {
        each["name"]: each["id"] for each in listing["snapshots"] if each["name"]
    }


def _images(prefix: str, args: Namespace) -> Values:
    return {name: "" for image in _get(args, "/v1/images")["images"] for name in image["names"]}


def _agents(prefix: str, args: Namespace) -> Values:
    from ..agents import files
    from .connection import home_of

    return dict.fromkeys(files.by_name(home_of(args).path), "")


def _first_word(source: Source) -> Source:
    return lambda prefix, args: {} if args.words else source(prefix, args)


def _files(prefix: str, args: Namespace) -> Values:
    return dict.fromkeys(sorted(FilesCompleter()(prefix)), "")


def _folders(prefix: str, args: Namespace) -> Values:
    return dict.fromkeys(sorted(DirectoriesCompleter()(prefix)), "")


def _files_or_boxes(prefix: str, args: Namespace) -> Values:
    boxes = {}
    with contextlib.suppress(DeskboxError):
        boxes = {f"{name}:": state for name, state in _boxes(prefix, args).items()}
    return boxes | _files(prefix, args)


_CREATING_ACTIONS = ("add", "import", "template")
# By "COMMAND NAME", else by metavar, else by name.
_SOURCES: dict[str, Source] = {
    "box": _boxes,
    "snapshot": _snapshots,
    "image": _images,
    "template": _listed("templates", description="description"),
    "secret": _listed("secrets"),
    "token": _listed("tokens", "id", "name"),
    "run words": _first_word(_agents),
    **dict.fromkeys(("exec words", "ssh words"), _first_word(_boxes)),
    "volume rm names": _listed("volumes"),
    **dict.fromkeys(("cp source", "cp target"), _files_or_boxes),
    **dict.fromkeys(("file", "path", "image import source", "replay what"), _files),
    **dict.fromkeys(("folder", "mount", "mounts"), _folders),
    # These folders are the box's.
    **dict.fromkeys(("exec cwd", "create workspace"), lambda prefix, args: {}),
}
