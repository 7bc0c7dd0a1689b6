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

OCTET_STREAM = "application/octet-stream"
TAR = "application/x-tar"
_RANGE = re.compile(r"bytes=(\d{0,18})-(\d{0,18})")
SANDBOX_HEADERS = {"Content-Security-Policy": "sandbox"}
"""Response headers for content from a box, so that a browser never runs it on the API's origin."""


def binary_body(media_type: str) -> dict[str, object]:
    """Returns the OpenAPI description of a binary request body."""
    content = {media_type: {"schema": {"type": "string", "format": "binary"}}}
    return {"requestBody": {"required": True, "content": content}}


def download_headers(name: str) -> dict[str, str]:
    """Returns the headers that make a browser save a file from a box, and never run it."""
    ascii_name = re.sub(r"[^A-Za-z0-9._ -]", "_", name)
    disposition = f"attachment; filename=\"{ascii_name}\"; filename*=UTF-8''{quote(name, safe='')}"
    return {"Content-Disposition": disposition, **SANDBOX_HEADERS}


def reject_multipart(request: Request) -> None:
    if request.headers.get("content-type", "").startswith("multipart/"):
        raise DeskboxError("invalid_request", "Send the file itself as the body, not a form: curl -T FILE URL.")


async def file_response(request: Request, scope: Scope, path: str, entry: filesystem.Entry) -> Response:
    """Streams a file from a box, honouring the request's `Range` header."""
    headers = download_headers(posixpath.basename(scope.absolute(path))) | {"Accept-Ranges": "bytes"}
    if entry.size == 0:  # files under /proc report no size, yet have content
        return await Stream.of(filesystem.read(scope, path), OCTET_STREAM, headers)
    start, end, status = 0, entry.size, 200
    if (byte_range := _RANGE.fullmatch(request.headers.get("range", ""))) and any(byte_range.groups()):
        first, last = byte_range.groups()
        start = int(first) if first else max(0, end - int(last))
        end, status = min(end, int(last) + 1) if first and last else end, 206
        if start >= end:
            return Response(status_code=416, headers={"Content-Range": f"bytes */{entry.size}"})
        headers["Content-Range"] = f"bytes {start}-{end - 1}/{entry.size}"
    headers["Content-Length"] = str(end - start)
    return await Stream.of(filesystem.read(scope, path, start, end - start), OCTET_STREAM, headers, status)
