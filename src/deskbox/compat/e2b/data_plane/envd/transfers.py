"""`/files`: downloads and uploads of any size."""

import contextlib
from collections.abc import AsyncIterable, AsyncIterator

from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from .....abilities.files import filesystem
from .....abilities.files.paths import Scope
from .....api.routing.file_bodies import OCTET_STREAM, file_response
from .....base.errors import DeskboxError
from ..gateway import sandbox_of
from . import files
from .bodies import MultipartForm, gunzip
from .messages import Reply
from .users import from_home, scope_of

_METADATA = "x-metadata-"
_MAX_FILES = 100_000


@contextlib.asynccontextmanager
async def _scope_of(request: Request) -> AsyncIterator[Scope]:
    if any(len(request.query_params.getlist(name)) > 1 for name in ("path", "username")):
        raise DeskboxError("invalid_request", "Give path and username once each.")
    try:
        yield await scope_of(sandbox_of(request), request.query_params.get("username"))
    except DeskboxError as error:
        if error.code == "user_not_found":  # to the SDK, a 404 is a missing file
            raise DeskboxError("unauthorized", error.message) from None
        raise


async def download(request: Request) -> Response:
    path = from_home(request.query_params.get("path", ""))
    async with _scope_of(request) as scope:
        entry = await filesystem.describe(scope, path)
        if entry.type == "dir":
            raise DeskboxError("is_directory", f"read file: {scope.absolute(path)}: is a directory")
        return await file_response(request, scope, path, entry)


async def upload(request: Request) -> Response:
    headers, path = request.headers, request.query_params.get("path", "")
    metadata = {name.removeprefix(_METADATA): value for name, value in headers.items() if name.startswith(_METADATA)}
    content_type = headers.get("content-type", OCTET_STREAM)
    async with _scope_of(request) as scope:
        body = _decoded(request, scope)
        if content_type.lower().startswith("multipart/"):
            return JSONResponse(await _write_form(scope, MultipartForm(body, content_type), path, metadata))
        if not path:
            raise DeskboxError("invalid_request", "path is required")
        return JSONResponse([await files.write(scope, path, body, metadata)])


def _decoded(request: Request, scope: Scope) -> AsyncIterable[bytes]:
    encoding = request.headers.get("content-encoding", "identity").lower()
    if encoding == "gzip":
        return gunzip(request.stream(), scope.box.settings.max_upload_mb)
    if encoding != "identity":
        raise DeskboxError("invalid_request", f"Content-Encoding {encoding[:40]!r} is not understood. Use gzip.")
    return request.stream()


async def _write_form(scope: Scope, form: MultipartForm, path: str, metadata: dict[str, str]) -> list[Reply]:
    """Writes each file of a form. `path` overrides a file's own name, since it may be all that a signed URL allows."""
    written: list[Reply] = []
    while (name := await form.next_name()) is not None:
        if len(written) >= (1 if path else _MAX_FILES):
            raise DeskboxError("invalid_request", f"The form has too many files. The first {len(written)} got written.")
        if not (path or name):
            raise DeskboxError("invalid_request", "path is required, in the query or as the part's filename")
        written.append(await files.write(scope, path or name, form.content(), metadata))
    if not written:
        raise DeskboxError("invalid_request", "The form has no part named `file`.")
    return written
