"""cp. As with cp -r, a source goes inside a target that is a folder, and otherwise takes the target's name."""

import io
import json
import os
import posixpath
import re
import stat
import threading
from argparse import Namespace
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from ..base.errors import DeskboxError
from ..client.http import Client, box_path
from ..guest.shared import archive
from ..guest.shared.protocol import Refusal
from . import show
from .saving import save
from .session import client_of

_IN_A_BOX = re.compile(r"(?P<box>[\w-]*):(?P<path>.*)", re.DOTALL)
_CHUNK = 1 << 20


def run(args: Namespace) -> None:
    source, target = _IN_A_BOX.fullmatch(args.source), _IN_A_BOX.fullmatch(args.target)
    try:
        if target and not source:
            done = _upload(client_of(args), args.source, target["box"] or "default", target["path"] or ".")
        elif source and not target:
            done = _download(client_of(args), source["box"] or "default", source["path"] or ".", args.target)
        else:
            raise DeskboxError(
                "invalid_request", "Write exactly one side as BOX:PATH, as in: deskbox cp notes.txt default:"
            )
    except Refusal as refusal:
        raise DeskboxError("file_error", f"Cannot unpack what the box sent: {refusal}.") from None
    if args.json:
        show.as_json(done)


def _upload(client: Client, source: str, box: str, target: str) -> Any:
    info = os.stat(source)
    if target.endswith("/") or _entry(client, box, target).get("type") == "dir":
        target = posixpath.join(target, _name_of(source))
    is_folder = stat.S_ISDIR(info.st_mode)
    size = info.st_size if stat.S_ISREG(info.st_mode) else None
    with show.progress(source, size) as advance:

        def chunks() -> Iterator[bytes]:
            for chunk in _packed(source) if is_folder else _content(source):
                advance(len(chunk))
                yield chunk

        route, query = ("/files/archive", {}) if is_folder else ("/files/upload", {"mode": info.st_mode & 0o777})
        with client.open("PUT", box_path(box, route), query={"path": target, **query}, stream=chunks()) as response:
            return json.loads(client.read(response))


def _name_of(source: str) -> str:
    """What `..` holds goes into the target itself, and never above it."""
    name = posixpath.basename(source.rstrip("/"))
    return "." if name == ".." else name


def _entry(client: Client, box: str, path: str) -> Any:
    try:
        return client.call("GET", box_path(box, "/files/stat"), path=path)
    except DeskboxError as error:
        if error.code != "not_found":
            raise
        return {}


def _unreadable(error: OSError) -> DeskboxError:
    """As an OSError it would be taken for a broken connection."""
    return DeskboxError("file_error", f"Cannot read {error.filename}: {error.strerror}.")


def _content(path: str) -> Iterator[bytes]:
    try:
        with open(path, "rb") as file:
            while chunk := file.read(_CHUNK):
                yield chunk
    except OSError as error:
        raise _unreadable(error) from None


def _packed(folder: str) -> Iterator[bytes]:
    reader, writer = os.pipe()
    failures: list[OSError] = []

    def pack() -> None:
        try:
            with open(writer, "wb") as stream:
                archive.pack(folder, stream)
        except OSError as error:
            failures.append(error)

    packing = threading.Thread(target=pack, daemon=True)
    packing.start()
    with open(reader, "rb") as stream:
        while chunk := stream.read(_CHUNK):
            yield chunk
    packing.join()
    if failures:
        raise _unreadable(failures[0])


class _Arriving(io.RawIOBase):
    def __init__(self, read: Callable[[int], bytes]) -> None:
        self._read = read

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._read(len(buffer))
        buffer[: len(data)] = data
        return len(data)


def _download(client: Client, box: str, source: str, target: str) -> Any:
    entry = client.call("GET", box_path(box, "/files/stat"), path=source)
    path = Path(target)
    if target.endswith("/") or path.is_dir():
        # The name is the one that the person typed: a box has no say in where its bytes land.
        path /= _name_of(source)
        if path.is_symlink():
            raise DeskboxError(
                "file_error", f"{path} is a link, which a box may have made. Remove it, or name it in full."
            )
    is_folder = entry["type"] == "dir"
    with (
        client.open("GET", box_path(box, "/files/download"), query={"path": source}) as response,
        show.progress(source, None if is_folder else entry["size"]) as advance,
    ):

        def read(size: int) -> bytes:
            data = client.read(response, size)
            advance(len(data))
            return data

        if is_folder:
            return {"path": str(path), "entries": archive.unpack(io.BufferedReader(_Arriving(read), _CHUNK), str(path))}
        return {"path": str(path), "bytes": save(read, path, entry["mode"] & 0o777)}
