"""`cp`. As with cp -r, the source goes inside a target that is a folder, and otherwise takes the target's name."""

import json
import os
import posixpath
import re
import stat
import threading
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ...base.errors import DeskboxError
from ...client.rest import RestClient, box_path
from ...guest.shared import archive, names
from ...guest.shared.protocol import GuestError
from .. import output, project, transfer
from ..arguments import CommandSet, argument
from ..connection import client_of

_BOX_AND_PATH = re.compile(r"(?P<box>[\w-]*):(?P<path>.*)", re.DOTALL)

commands = CommandSet()


@commands.command(
    "cp",
    "source",
    "target",
    argument("-b", "--box", help="The box of a side that is written :PATH. Default: the project's."),
)
def copy(args: Namespace) -> None:
    source, target = _BOX_AND_PATH.fullmatch(args.source), _BOX_AND_PATH.fullmatch(args.target)
    try:
        if target and not source:
            box = target["box"] or project.box_name(args, create=True)
            result = _upload(client_of(args), args.source, box, names.spell_typed(target["path"] or "."))
        elif source and not target:
            box = source["box"] or project.box_name(args)
            result = _download(client_of(args), box, names.spell_typed(source["path"] or "."), args.target)
        else:
            message = "Write exactly one side as BOX:PATH, as in: deskbox cp notes.txt default:"
            raise DeskboxError("invalid_request", message)
    except GuestError as error:
        raise DeskboxError("file_error", f"Cannot unpack what the box sent: {error}.") from None
    if args.json:
        output.print_json(result)


def _upload(client: RestClient, source: str, box: str, target: str) -> Any:
    info = os.stat(source)
    if target.endswith("/") or _is_folder_in_box(client, box, target):
        target = posixpath.join(target, names.spell(_base_name(source)))
    query: dict[str, object] = {"path": target}
    if stat.S_ISDIR(info.st_mode):
        route, content = "/files/archive", _tar_chunks(source)
    else:
        route, content = "/files/upload", _file_chunks(source)
        query["mode"] = info.st_mode & 0o777
    size = info.st_size if stat.S_ISREG(info.st_mode) else None
    with (
        output.transfer_progress(source, size) as advance,
        client.open("PUT", box_path(box, route), query=query, stream=transfer.with_progress(content, advance)) as sent,
    ):
        return json.loads(client.read(sent))


def _download(client: RestClient, box: str, source: str, target: str) -> Any:
    entry = client.call("GET", box_path(box, "/files/stat"), path=source)
    path = Path(target)
    if target.endswith("/") or path.is_dir():
        # The name is the one that the user typed: a box has no say in where its bytes land.
        path /= names.parse(_base_name(source))
        if path.is_symlink():
            message = f"{path} is a symlink, which a box may have made. Remove it, or name it in full."
            raise DeskboxError("file_error", message)
    is_folder = entry["type"] == "dir"
    with (
        client.open("GET", box_path(box, "/files/download"), query={"path": source}) as response,
        transfer.download(client, response, source, None if is_folder else entry["size"]) as body,
    ):
        if is_folder:
            return {"path": names.spell(str(path)), "entries": archive.unpack(body, str(path))}
        return {"path": names.spell(str(path)), "bytes": transfer.save(body, path, entry["mode"] & 0o777)}


def _base_name(source: str) -> str:
    """Returns the source's name inside a target folder. The contents of `..` go into the target, never above it."""
    name = posixpath.basename(source.rstrip("/"))
    return "." if name == ".." else name


def _is_folder_in_box(client: RestClient, box: str, path: str) -> bool:
    try:
        return bool(client.call("GET", box_path(box, "/files/stat"), path=path)["type"] == "dir")
    except DeskboxError as error:
        if error.code != "not_found":
            raise
        return False


def _read_error(error: OSError) -> DeskboxError:
    """Wraps a local read error, which as an OSError would be mistaken for a broken connection."""
    return DeskboxError("file_error", f"Cannot read {error.filename}: {error.strerror}.")


def _file_chunks(path: str) -> Iterator[bytes]:
    try:
        with open(path, "rb") as file:
            yield from transfer.chunks(file)
    except OSError as error:
        raise _read_error(error) from None


def _tar_chunks(folder: str) -> Iterator[bytes]:
    """Yields a tar archive of the folder while a thread writes it, so that it never lies on disk."""
    read_fd, write_fd = os.pipe()
    errors: list[OSError] = []

    def pack() -> None:
        try:
            with open(write_fd, "wb") as stream:
                archive.pack(folder, stream)
        except OSError as error:
            errors.append(error)

    packer = threading.Thread(target=pack, daemon=True)
    packer.start()
    with open(read_fd, "rb") as stream:
        yield from transfer.chunks(stream)
    packer.join()
    if errors:
        raise _read_error(errors[0])
