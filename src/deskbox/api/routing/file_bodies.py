"""Helpers for routes whose request or response body is a file's raw bytes."""

import posixpath
import re
from urllib.parse import quote

from fastapi import Request
from starlette.responses import Response

from ...abilities.files import filesystem
from ...abilities.files.paths import Scope
from ...base.errors import DeskboxError
from .streaming import Stream

BYTES = "application/octet-stream"
TAR = "application/x-tar"
_RANGE = re.compile(r"bytes=(\d{0,18})-(\d{0,18})")
INERT = {"Content-Security-Policy": "sandbox"}
"""For whatever a box wrote, so that a browser never runs it as ours."""


def takes(media_type: str) -> dict[str, object]:
    return {
        "requestBody": {"required": True, "content": {media_type: {"schema": {"type": "string", "format": "binary"}}}}
    }


def as_download(name: str) -> dict[str, str]:
    """A box wrote this, so a browser must save it and never run it."""
    plain = re.sub(r"[^A-Za-z0-9._ -]", "_", name)
    return {
        "Content-Disposition": f"attachment; filename=\"{plain}\"; filename*=UTF-8''{quote(name, safe='')}",
        **INERT,
    }


def refuse_forms(request: Request) -> None:
    if request.headers.get("content-type", "").startswith("multipart/"):
        raise DeskboxError("invalid_request", "Send the file itself as the body, not a form: curl -T FILE URL.")


async def file_response(request: Request, scope: Scope, path: str, entry: filesystem.Entry) -> Response:
    headers = as_download(posixpath.basename(scope.absolute(path))) | {"Accept-Ranges": "bytes"}
    if entry.size == 0:  # files under /proc say so, and yet have content
        return await Stream.of(filesystem.read(scope, path), BYTES, headers)
    start, end, status = 0, entry.size, 200
    if (wanted := _RANGE.fullmatch(request.headers.get("range", ""))) and any(wanted.groups()):
        first, last = wanted.groups()
        start = int(first) if first else max(0, end - int(last))
        end, status = min(end, int(last) + 1) if first and last else end, 206
        if start >= end:
            return Response(status_code=416, headers={"Content-Range": f"bytes */{entry.size}"})
        headers["Content-Range"] = f"bytes {start}-{end - 1}/{entry.size}"
    headers["Content-Length"] = str(end - start)
    return await Stream.of(filesystem.read(scope, path, start, end - start), BYTES, headers, status)
