"""The SDK's methods for images and volumes."""

from .. import models
from ..options import AnyPath
from ..primitives import AsyncContent
from ..responses import parse_list
from .resource import SLOW_CALL_TIMEOUT, AsyncResource, OnProgress, open_if_path


class AsyncImages(AsyncResource):
    """The server's images. `runtime` selects a runtime other than the default. Agents may only list and pull."""

    async def pull(
        self, name: str, *, if_missing: bool = False, runtime: str | None = None, on_progress: OnProgress | None = None
    ) -> models.ImageInfo:
        """Pulls an image from its registry. With `if_missing`, an image that the server has is not pulled again."""
        query = {"runtime": runtime}
        job = self._run_job(on_progress, "POST /v1/images/pull", name=name, if_missing=if_missing, _query=query)
        return parse_list(models.ImageInfo, (await job)["images"])[0]

    async def load(
        self,
        archive: AnyPath | AsyncContent,
        name: str | None = None,
        *,
        runtime: str | None = None,
        on_progress: OnProgress | None = None,
    ) -> list[models.ImageInfo]:
        """Imports a `docker save` archive, an OCI archive or a root file system, from a local path or bytes."""
        async with open_if_path(archive) as content:
            job = self._run_job(on_progress, "POST /v1/images/import", name=name, runtime=runtime, _content=content)
            return parse_list(models.ImageInfo, (await job)["images"])

    async def load_from_docker(
        self, source: str, name: str | None = None, *, runtime: str | None = None, on_progress: OnProgress | None = None
    ) -> list[models.ImageInfo]:
        """Copies an image from the server's Docker engine."""
        query = {"runtime": runtime}
        job = self._run_job(on_progress, "POST /v1/images/import-from-docker", source=source, name=name, _query=query)
        return parse_list(models.ImageInfo, (await job)["images"])

    async def delete(self, name: str, *, runtime: str | None = None) -> None:
        """Removes an image's name, and with its last name the image."""
        await self._json("DELETE /v1/images", name=name, runtime=runtime, _wait=SLOW_CALL_TIMEOUT)

    async def prune(self, *, named_too: bool = False, runtime: str | None = None) -> list[models.ImageInfo]:
        """Removes and returns the images that no box needs: those with no name, or with `named_too` all of them."""
        query = {"all": named_too, "runtime": runtime}
        return await self._models(
            models.ImageInfo, "images", "POST /v1/images/prune", _query=query, _wait=SLOW_CALL_TIMEOUT
        )

    async def list(self, *, runtime: str | None = None) -> list[models.ImageInfo]:
        return await self._models(models.ImageInfo, "images", "GET /v1/images", runtime=runtime)


class AsyncVolumes(AsyncResource):
    """The server's volumes. A volume is created when a box first names it."""

    async def delete(self, name: str) -> None:
        """Deletes a volume that no box uses, with its files. Owner only."""
        await self._json("DELETE /v1/volumes/{name}", name=name, _wait=SLOW_CALL_TIMEOUT)

    async def list(self) -> list[models.VolumeInfo]:
        return await self._models(models.VolumeInfo, "volumes", "GET /v1/volumes")
