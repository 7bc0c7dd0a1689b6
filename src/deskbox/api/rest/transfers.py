"""Files and folders as streams of bytes, of any size."""

import posixpath
import re
from typing import Annotated
from urllib.parse import quote

from fastapi import APIRouter, Query, Request
from starlette.responses import Response

from ...abilities.files import filesystem
from ...abilities.files.paths import Scope
from ...base.errors import DeskboxError
from .context import Body, Stream, scope_of
from .files import PathQuery, UserQuery, WriteResult

BYTES = "application/octet-stream"
_TAR = "application/x-tar"
_RANGE = re.compile(r"bytes=(\d{0,18})-(\d{0,18})")

INERT = {"Content-Security-Policy": "sandbox"}
"""For whatever a box wrote, so that a browser never runs it as ours."""

router = APIRouter(prefix="/files", tags=["files"])


class Unpacked(Body):
    path: str
    entries: int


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


@router.put("/upload", openapi_extra=takes(BYTES))
@router.post("/upload", openapi_extra=takes(BYTES))
async def upload(
    request: Request, path: PathQuery, mode: Annotated[int | None, Query(ge=0, le=0o777)] = None, user: UserQuery = None
) -> WriteResult:
    """The body becomes the file. An upload that breaks off changes nothing."""
    refuse_forms(request)
    written = await filesystem.write(await scope_of(request, user), path, request.stream(), parents=True, mode=mode)
    return WriteResult(path=path, bytes=written.bytes, created=written.created)


@router.get("/download", response_class=Response, responses={200: {"content": {BYTES: {}, _TAR: {}}}})
async def download(request: Request, path: PathQuery, user: UserQuery = None) -> Response:
    """A file's bytes, honouring `Range`; or what is in a folder, as a tar archive."""
    scope = await scope_of(request, user)
    entry = await filesystem.describe(scope, path)
    if entry.type == "dir":
        name = posixpath.basename(scope.absolute(path)) or "root"
        return await Stream.of(filesystem.pack(scope, path), _TAR, as_download(f"{name}.tar"))
    return await file_response(request, scope, path, entry)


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


@router.put("/archive", openapi_extra=takes(_TAR))
async def upload_archive(request: Request, path: PathQuery, user: UserQuery = None) -> Unpacked:
    """Unpack a tar archive, compressed or not, into a folder."""
    refuse_forms(request)
    return Unpacked(path=path, entries=await filesystem.unpack(await scope_of(request, user), path, request.stream()))
