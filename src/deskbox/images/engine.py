"""A client for Docker's HTTP API, which Podman serves too."""

import asyncio
import base64
import contextlib
import json
from collections.abc import AsyncIterator, Callable, Mapping
from pathlib import Path
from typing import Any, Self
from urllib.parse import quote

import httpx2

from ..base.errors import DeskboxError
from ..transport import sanitize
from . import engine_address
from .progress import Progress, Report

TIMEOUT = 120
CHUNK_BYTES = 1 << 20

_CONNECT_TIMEOUT = 15
_MIN_API_VERSION = (1, 41)
# An engine leaves out fields only for callers that ask for a newer version.
_MAX_API_VERSION = (1, 52)


class EngineError(DeskboxError):
    def __init__(self, http_status: int, detail: str) -> None:
        self.http_status, self.detail = http_status, sanitize(detail.strip())
        super().__init__("runtime_unavailable", f"Docker refused: {self.detail}. `deskbox doctor` checks the engine.")


class Engine:
    """A connection to Docker or Podman, at an API version that both sides know."""

    def __init__(self, address: engine_address.Address, http: httpx2.AsyncClient) -> None:
        self.address = address
        self.version: dict[str, Any] = {}
        self._http = http
        self._prefix = ""
        self._storage: dict[str, str] | None = None

    @classmethod
    @contextlib.asynccontextmanager
    async def connected(cls) -> AsyncIterator[Self]:
        address = await asyncio.to_thread(engine_address.find)
        async with address.client() as http:
            engine = cls(address, http)
            try:
                engine.version = await engine.call("GET", "/version", timeout=_CONNECT_TIMEOUT)
                api = tuple(map(int, engine.version["ApiVersion"].split(".")))
            except (ValueError, LookupError, TypeError):
                raise DeskboxError("runtime_unavailable", f"{address.host} is not Docker. Check DOCKER_HOST.") from None
            if api < _MIN_API_VERSION:
                message = "This engine is too old. Use Docker 20.10, Podman 4 or later."
                raise DeskboxError("runtime_unavailable", message)
            oldest = tuple(map(int, engine.version.get("MinAPIVersion", "1.0").split(".")))
            engine._prefix = "/v{}.{}".format(*max(oldest, min(api, _MAX_API_VERSION)))
            yield engine

    @property
    def is_podman(self) -> bool:
        return any("Podman" in component.get("Name", "") for component in self.version.get("Components") or ())

    async def commits_every_edit(self) -> bool:
        """Returns whether a commit is exact. Other storage drivers compare only sizes, and times to the second."""
        if self._storage is None:
            self._storage = dict((await self.call("GET", "/info")).get("DriverStatus") or ())
        is_containerd = "io.containerd.snapshotter" in self._storage.get("driver-type", "")  # it compares content too
        return is_containerd or self._storage.get("Native Overlay Diff") == "true"

    async def call(self, method: str, path: str, body: object = None, /, **options: Any) -> Any:
        """Sends a request and returns its JSON response. Options are as for `stream`."""
        async with self.stream(method, path, body, **options) as response:
            data = await response.aread()
        return json.loads(data) if data.strip() else None

    async def call_or_none(self, method: str, path: str, body: object = None, /, **options: Any) -> Any:
        """Like `call`, but returns None if the engine responds with 404."""
        try:
            return await self.call(method, path, body, **options)
        except EngineError as error:
            if error.http_status != 404:
                raise
            return None

    async def image(self, name: str | None) -> Any:
        """Returns an image's details, or None if the engine has no such image. See `is_described`."""
        return await self.call_or_none("GET", f"/images/{name}/json")

    async def container(self, name: str, **query: Any) -> Any:
        """Returns a container's details, or None if the engine has no such container."""
        return await self.call_or_none("GET", f"/containers/{name}/json", **query)

    async def events(self, path: str, /, **options: Any) -> AsyncIterator[dict[str, Any]]:
        """Sends a POST and yields the progress events that follow. Raises EngineError for a failure among them."""
        async with self.stream("POST", path, **options) as response:
            async for line in response.aiter_lines():
                event = json.loads(line or "{}")
                if failure := event.get("error") or (event.get("errorDetail") or {}).get("message"):
                    raise EngineError(500, failure)
                yield event

    @contextlib.asynccontextmanager
    async def stream(
        self,
        method: str,
        path: str,
        body: object = None,
        /,
        *,
        timeout: float | None = TIMEOUT,
        headers: dict[str, str] | None = None,
        content: bytes | AsyncIterator[bytes] | None = None,
        **query: Any,
    ) -> AsyncIterator[httpx2.Response]:
        """Sends a request and yields its unread response. Further keywords become query parameters."""
        timeouts = httpx2.Timeout(timeout, connect=_CONNECT_TIMEOUT)
        url = self._prefix + quote(path, safe="/:@")
        headers = ({"Content-Type": "application/x-tar"} if content else {}) | (headers or {})
        try:
            async with self._http.stream(
                method, url, params=query, json=body, content=content, headers=headers, timeout=timeouts
            ) as response:
                if response.status_code >= 400:
                    raise EngineError(response.status_code, _error_message(await response.aread()))
                yield response
        except httpx2.TransportError as error:
            raise self._unreachable(error) from error

    async def stat(self, container: str, path: str) -> dict[str, Any] | None:
        """Returns the metadata of a path in a container, which need not be running, or None if there is none."""
        try:
            async with self.stream("HEAD", f"/containers/{container}/archive", path=path) as response:
                header = response.headers["X-Docker-Container-Path-Stat"]
        except EngineError:
            return None
        return dict(json.loads(base64.urlsafe_b64decode(header)))

    async def ensure_volume(self, name: str, labels: dict[str, str]) -> None:
        if not await self.call_or_none("GET", f"/volumes/{name}"):
            await self.call("POST", "/volumes/create", {"Name": name, "Labels": labels})

    async def save(self, name: str, archive: Path, report: Report) -> None:
        """Writes an image as `docker save` does."""
        if not (image := await self.image(name)):
            raise DeskboxError("image_not_found", f"Docker has no image {name}. `docker images` lists those it has.")
        if not is_described(image):
            message = f"Docker has not downloaded all layers of {name}, and so cannot save it."
            raise DeskboxError("unsupported", f"{message} Get it from its registry, with `deskbox image pull`.")
        step, size = f"copying {name} from Docker", image["Size"]
        await self.download(f"/images/{name}/get", archive, lambda done: report(Progress(step, done, max(done, size))))

    async def load(self, archive: Path) -> None:
        """Reads an archive as `docker load` does."""
        content = read_with_progress(archive, "", lambda _: None)
        async for _ in self.events("/images/load", content=content, timeout=None):
            pass

    async def download(self, path: str, target: Path, on_progress: Callable[[int], None] = lambda _: None) -> None:
        """Writes the body of a GET response to `target`. `on_progress` is given the number of bytes so far."""
        async with self.stream("GET", path, timeout=None) as response:
            with target.open("wb") as file:
                async for data in response.aiter_bytes(CHUNK_BYTES):
                    await asyncio.to_thread(file.write, data)
                    on_progress(file.tell())

    def _unreachable(self, error: BaseException) -> DeskboxError:
        while error.__cause__ or error.__context__:
            error = error.__cause__ or error.__context__ or error
        where = f"Cannot reach Docker at {self.address.host}"
        if isinstance(error, PermissionError):
            message = f"{where}: permission denied. Add your user to the group docker."
            return DeskboxError("runtime_unavailable", message)
        reason = getattr(error, "strerror", None) or (str(error) if isinstance(error, Exception) else "") or "no answer"
        return DeskboxError("runtime_unavailable", f"{where}: {reason}. Start Docker, or set DOCKER_HOST.")


def is_described(image: Mapping[str, Any]) -> bool:
    """Returns whether an image's details have its configuration, architecture and layers.

    The containerd store does not download a layer whose files it has from another image. Docker 28 then leaves these
    empty, though the image runs.
    """
    return bool((image.get("RootFS") or {}).get("Type"))


async def read_with_progress(path: Path, step: str, report: Report) -> AsyncIterator[bytes]:
    with path.open("rb") as file:
        size = path.stat().st_size
        while data := await asyncio.to_thread(file.read, CHUNK_BYTES):
            report(Progress(step, file.tell(), size))
            yield data


def _error_message(body: bytes) -> str:
    try:
        return str(json.loads(body)["message"])
    except (ValueError, LookupError, TypeError):
        return body.decode(errors="replace")
