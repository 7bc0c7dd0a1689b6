# Generated from ../aio/images.py by scripts/generate_sdk.py. Do not edit.
"""The SDK's methods for images and volumes."""

from .. import models
from ..options import AnyPath
from ..primitives import Content
from ..responses import parse_list
from .resource import SLOW_CALL_TIMEOUT, OnProgress, Resource, open_if_path


class Images(Resource):
    """The server's images. `runtime` selects a runtime other than the default. Agents may only list and pull."""

    def pull(
        self, name: str, *, if_missing: bool = False, runtime: str | None = None, on_progress: OnProgress | None = None
    ) -> models.ImageInfo:
        """Pulls an image from its registry. With `if_missing`, an image that the server has is not pulled again."""
        query = {"runtime": runtime}
        job = self._run_job(on_progress, "POST /v1/images/pull", name=name, if_missing=if_missing, _query=query)
        return parse_list(models.ImageInfo, (job)["images"])[0]

    def load(
        self,
        archive: AnyPath | Content,
        name: str | None = None,
        *,
        runtime: str | None = None,
        on_progress: OnProgress | None = None,
    ) -> list[models.ImageInfo]:
        """Imports a `docker save` archive, an OCI archive or a root file system, from a local path or bytes."""
        with open_if_path(archive) as content:
            job = self._run_job(on_progress, "POST /v1/images/import", name=name, runtime=runtime, _content=content)
            return parse_list(models.ImageInfo, (job)["images"])

    def load_from_docker(
        self, source: str, name: str | None = None, *, runtime: str | None = None, on_progress: OnProgress | None = None
    ) -> list[models.ImageInfo]:
        """Copies an image from the server's Docker engine."""
        query = {"runtime": runtime}
        job = self._run_job(on_progress, "POST /v1/images/import-from-docker", source=source, name=name, _query=query)
        return parse_list(models.ImageInfo, (job)["images"])

    def delete(self, name: str, *, runtime: str | None = None) -> None:
        """Removes an image's name, and with its last name the image."""
        self._json("DELETE /v1/images", name=name, runtime=runtime, _wait=SLOW_CALL_TIMEOUT)

    def prune(self, *, named_too: bool = False, runtime: str | None = None) -> list[models.ImageInfo]:
        """Removes and returns the images that no box needs: those with no name, or with `named_too` all of them."""
        query = {"all": named_too, "runtime": runtime}
        return self._models(models.ImageInfo, "images", "POST /v1/images/prune", _query=query, _wait=SLOW_CALL_TIMEOUT)

    def list(self, *, runtime: str | None = None) -> list[models.ImageInfo]:
        return self._models(models.ImageInfo, "images", "GET /v1/images", runtime=runtime)


class Volumes(Resource):
    """The server's volumes. A volume is created when a box first names it."""

    def delete(self, name: str) -> None:
        """Deletes a volume that no box uses, with its files. Owner only."""
        self._json("DELETE /v1/volumes/{name}", name=name, _wait=SLOW_CALL_TIMEOUT)

    def list(self) -> list[models.VolumeInfo]:
        return self._models(models.VolumeInfo, "volumes", "GET /v1/volumes")
