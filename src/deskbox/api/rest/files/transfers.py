"""Uploads and downloads of files and folders, streamed and of any size."""

import posixpath
from typing import Annotated

from fastapi import APIRouter, Query, Request
from starlette.responses import Response

from ....abilities.files import filesystem
from ...routing.context import Body, scope_of
from ...routing.file_bodies import OCTET_STREAM, TAR, binary_body, download_headers, file_response, reject_multipart
from ...routing.streaming import Stream
from .routes import PathQuery, UserQuery, WriteResult

per_box = APIRouter(prefix="/files", tags=["files"])


class Unpacked(Body):
    path: str
    entries: int


@per_box.put("/upload", openapi_extra=binary_body(OCTET_STREAM))
@per_box.post("/upload", openapi_extra=binary_body(OCTET_STREAM))
async def upload(
    request: Request, path: PathQuery, mode: Annotated[int | None, Query(ge=0, le=0o777)] = None, user: UserQuery = None
) -> WriteResult:
    """Write the request's body to a file. An interrupted upload changes nothing."""
    reject_multipart(request)
    written = await filesystem.write(await scope_of(request, user), path, request.stream(), parents=True, mode=mode)
    return WriteResult(path=path, bytes=written.bytes, created=written.created)


@per_box.get("/download", response_class=Response, responses={200: {"content": {OCTET_STREAM: {}, TAR: {}}}})
async def download(request: Request, path: PathQuery, user: UserQuery = None) -> Response:
    """Download a file, honouring `Range`, or a folder's contents as a tar archive."""
    scope = await scope_of(request, user)
    entry = await filesystem.describe(scope, path)
    if entry.type == "dir":
        name = posixpath.basename(scope.absolute(path)) or "root"
        return await Stream.of(filesystem.pack(scope, path), TAR, download_headers(f"{name}.tar"))
    return await file_response(request, scope, path, entry)


@per_box.put("/archive", openapi_extra=binary_body(TAR))
async def upload_archive(request: Request, path: PathQuery, user: UserQuery = None) -> Unpacked:
    """Unpack a tar archive, compressed or not, into a folder."""
    reject_multipart(request)
    return Unpacked(path=path, entries=await filesystem.unpack(await scope_of(request, user), path, request.stream()))
