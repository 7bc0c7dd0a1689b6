"""Routes for images and volumes."""

from typing import Annotated

from fastapi import APIRouter, Query, Request, Response

from ...catalog.images import ImageInfo
from ...catalog.volumes import VolumeInfo
from ...runtimes import Report
from ...state.spec import ImageName, Label, StrictModel
from ..routing.context import Body, boxes_of, principal_of
from ..routing.streaming import with_progress

router = APIRouter(prefix="/v1", tags=["images"])

RuntimeName = Annotated[str | None, Query(description="Default: the server's runtime.")]


class ImageList(Body):
    images: list[ImageInfo]


class VolumeList(Body):
    volumes: list[VolumeInfo]


class PullBody(StrictModel):
    name: ImageName
    if_missing: bool = False
    """Do not ask the registry about an image that the server already has."""


class CopyBody(StrictModel):
    source: ImageName
    """The image's name or id in the Docker engine."""
    name: Label | None = None
    """Default: the same as `source`."""


def _runtime(request: Request, runtime: str | None) -> str | None:
    if runtime not in (None, boxes_of(request).settings.runtime):
        principal_of(request).require_owner("pick a runtime")
    return runtime


@router.get("/images")
async def list_images(request: Request, runtime: RuntimeName = None) -> ImageList:
    """List the images on this server."""
    return ImageList(images=[*await boxes_of(request).images.list(principal_of(request), _runtime(request, runtime))])


@router.post("/images/pull", response_model=ImageList)
async def pull_image(request: Request, body: PullBody, runtime: RuntimeName = None) -> Response:
    """Fetch an image from its registry."""
    catalog, principal = boxes_of(request).images, principal_of(request)
    principal.require_all_boxes("pull an image")

    async def pull(report: Report) -> ImageList:
        chosen = _runtime(request, runtime)
        image = await catalog.obtain(principal.role, chosen, body.name, report, fresh=not body.if_missing)
        return ImageList(images=[catalog.describe(principal, image)])

    return await with_progress(request, pull)


@router.post("/images/import", response_model=ImageList)
async def import_archive(request: Request, name: str | None = None, runtime: RuntimeName = None) -> Response:
    """Import the request's body: the output of `docker save`, an OCI archive or a root file system. Owner only."""
    catalog = boxes_of(request).images
    archive, name = await catalog.receive_archive(principal_of(request), runtime, request.stream(), name)

    async def load(report: Report) -> ImageList:
        images = await catalog.load(runtime, archive, name, report)
        return ImageList(images=[catalog.describe(principal_of(request), image) for image in images])

    return await with_progress(request, load)


@router.post("/images/import-from-docker", response_model=ImageList)
async def import_from_docker(request: Request, body: CopyBody, runtime: RuntimeName = None) -> Response:
    """Copy an image from the server's Docker engine. Owner only."""
    catalog = boxes_of(request).images
    principal_of(request).require_owner("import an image")

    async def copy(report: Report) -> ImageList:
        images = await catalog.copy_from_engine(runtime, body.source, body.name, report)
        return ImageList(images=[catalog.describe(principal_of(request), image) for image in images])

    return await with_progress(request, copy)


@router.post("/images/prune")
async def prune_images(
    request: Request, include_named: Annotated[bool, Query(alias="all")] = False, runtime: RuntimeName = None
) -> ImageList:
    """Remove the images that have no name, or with `all` every one, unless a box needs them. Owner only."""
    return ImageList(images=[*await boxes_of(request).images.prune(principal_of(request), runtime, include_named)])


@router.delete("/images", status_code=204)
async def remove_image(request: Request, name: str, runtime: RuntimeName = None) -> None:
    """Remove a name, and with the last name the image. Owner only."""
    await boxes_of(request).images.remove(principal_of(request), runtime, name)


@router.get("/volumes")
async def list_volumes(request: Request) -> VolumeList:
    """List the volumes, and the boxes that use each."""
    return VolumeList(volumes=await boxes_of(request).volumes.list(principal_of(request)))


@router.delete("/volumes/{name}", status_code=204)
async def delete_volume(request: Request, name: str) -> None:
    """Delete a volume that no box uses, with its files. Owner only."""
    await boxes_of(request).volumes.delete(principal_of(request), name)
