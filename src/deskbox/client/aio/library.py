"""What a server keeps besides boxes."""

from collections.abc import Sequence
from typing import Literal, Unpack

from .. import models
from ..options import AccountName, AnyPath, Quota, TemplateOptions
from ..primitives import AsyncContent
from ..responses import read_as
from .resource import SLOW, AsyncPart, OnProgress, opened, save


class AsyncImages(AsyncPart):
    """`runtime` names another than the server's. All but listing and pulling is for the owner."""

    async def pull(
        self, name: str, *, if_missing: bool = False, runtime: str | None = None, on_progress: OnProgress | None = None
    ) -> models.ImageInfo:
        query = {"runtime": runtime}
        return _images(
            await self._follow(on_progress, "POST /v1/images/pull", name=name, if_missing=if_missing, _query=query)
        )[0]

    async def load(
        self,
        archive: AnyPath | AsyncContent,
        name: str | None = None,
        *,
        runtime: str | None = None,
        on_progress: OnProgress | None = None,
    ) -> list[models.ImageInfo]:
        """Imports what `docker save` writes, an OCI archive or a root file system: a path here, or its bytes."""
        async with opened(archive) as content:
            return _images(
                await self._follow(on_progress, "POST /v1/images/import", name=name, runtime=runtime, _content=content)
            )

    async def load_from_docker(
        self, source: str, name: str | None = None, *, runtime: str | None = None, on_progress: OnProgress | None = None
    ) -> list[models.ImageInfo]:
        """Copies an image from the server's Docker engine."""
        query = {"runtime": runtime}
        return _images(
            await self._follow(
                on_progress, "POST /v1/images/import-from-docker", source=source, name=name, _query=query
            )
        )

    async def delete(self, name: str, *, runtime: str | None = None) -> None:
        """Removes a name, and with the last name the image."""
        await self._json("DELETE /v1/images", name=name, runtime=runtime, _wait=SLOW)

    async def prune(self, *, named_too: bool = False, runtime: str | None = None) -> list[models.ImageInfo]:
        """Removes and returns those that have no name, unless a box needs them."""
        query = {"all": named_too, "runtime": runtime}
        return _images(await self._json("POST /v1/images/prune", _query=query, _wait=SLOW))

    async def list(self, *, runtime: str | None = None) -> list[models.ImageInfo]:
        return _images(await self._json("GET /v1/images", runtime=runtime))


class AsyncTemplates(AsyncPart):
    async def get(self, name: str) -> models.TemplateInfo:
        return await self._one(models.TemplateInfo, "GET /v1/templates/{name}", name=name)

    async def set(self, name: str, **template: Unpack[TemplateOptions]) -> models.TemplateInfo:
        """Defines or replaces one. For the owner."""
        return await self._one(models.TemplateInfo, "PUT /v1/templates/{name}", name=name, **template)

    async def build(
        self, name: str, *, again: bool = False, runtime: str | None = None, on_progress: OnProgress | None = None
    ) -> str | None:
        """Pulls its image and runs its set-up now, or `again`. Returns the image's id. For the owner."""
        query = {"again": again, "runtime": runtime}
        built = await self._follow(on_progress, "POST /v1/templates/{name}/build", name=name, _query=query)
        return read_as(models.Built, built).image_id

    async def delete(self, name: str) -> None:
        """Its boxes stay. For the owner."""
        await self._json("DELETE /v1/templates/{name}", name=name)

    async def list(self) -> list[models.TemplateInfo]:
        return await self._many(models.TemplateInfo, "templates", "GET /v1/templates")


class AsyncVolumes(AsyncPart):
    """One is made when a box first names it."""

    async def delete(self, name: str) -> None:
        """One that no box has, with its files. For the owner."""
        await self._json("DELETE /v1/volumes/{name}", name=name, _wait=SLOW)

    async def list(self) -> list[models.VolumeInfo]:
        return await self._many(models.VolumeInfo, "volumes", "GET /v1/volumes")


class AsyncSnapshots(AsyncPart):
    """Those of every box, deleted ones too. Each is named by its id or its name."""

    async def get(self, snapshot: str) -> models.SnapshotInfo:
        return await self._one(models.SnapshotInfo, "GET /v1/snapshots/{snapshot}", snapshot=snapshot)

    async def delete(self, snapshot: str) -> None:
        """Boxes that were made from it keep their files."""
        await self._json("DELETE /v1/snapshots/{snapshot}", snapshot=snapshot, _wait=SLOW)

    async def export(self, snapshot: str, target: AnyPath) -> None:
        """Writes all its files to an image archive on this machine. For the owner."""
        async with self._open("GET /v1/snapshots/{snapshot}/export", snapshot=snapshot, _wait=SLOW) as response:
            await save(response, target)

    async def load(
        self, archive: AnyPath | AsyncContent, name: str | None = None, *, runtime: str | None = None
    ) -> models.SnapshotInfo:
        """Imports an export: a path here, or its bytes. For the owner."""
        async with opened(archive) as content:
            return await self._one(
                models.SnapshotInfo,
                "POST /v1/snapshots/import",
                name=name,
                runtime=runtime,
                _content=content,
                _wait=SLOW,
            )

    async def list(self) -> list[models.SnapshotInfo]:
        """Oldest first."""
        return await self._many(models.SnapshotInfo, "snapshots", "GET /v1/snapshots", all=True)


class AsyncSecrets(AsyncPart):
    """Values that a box's requests carry, and that the box cannot read."""

    async def set(
        self,
        name: str,
        value: str | None = None,
        *,
        hosts: Sequence[str] | None = None,
        boxes: Sequence[str] | None = None,
        env: Sequence[str] | None = None,
        headers: Sequence[str] | None = None,
        username: str | None = None,
    ) -> models.SecretInfo:
        """What is left out stays as it was. A new one needs `value` and `hosts`. For the owner.

        `boxes` are names or ids, or `*` for all that the owner makes; by default it is the default box.
        """
        return await self._one(
            models.SecretInfo,
            "PUT /v1/secrets/{name}",
            name=name,
            value=value,
            hosts=hosts,
            boxes=boxes,
            env=env,
            headers=headers,
            username=username,
        )

    async def delete(self, name: str) -> None:
        await self._json("DELETE /v1/secrets/{name}", name=name)

    async def list(self) -> list[models.SecretInfo]:
        """Without their values."""
        return await self._many(models.SecretInfo, "secrets", "GET /v1/secrets")


class AsyncTokens(AsyncPart):
    async def create(
        self,
        role: Literal["owner", "agent", "box"] | None = None,
        *,
        box: str | None = None,
        name: str | None = None,
        lifetime_seconds: float | None = None,
        accounts: Sequence[AccountName] | None = None,
        quota: Quota | None = None,
    ) -> models.NewToken:
        """For one box if that is named, and else an agent's."""
        return await self._one(
            models.NewToken,
            "POST /v1/tokens",
            role=role,
            box=box,
            name=name,
            lifetime_seconds=lifetime_seconds,
            accounts=accounts,
            quota=quota,
        )

    async def quota(self, token_id: str = "self") -> models.QuotaInfo:
        """What its boxes may add up to, and do. Another's than this client's is for the owner."""
        return await self._one(models.QuotaInfo, "GET /v1/tokens/{token_id}/quota", token_id=token_id)

    async def set_quota(self, token_id: str, **quota: Unpack[Quota]) -> models.QuotaInfo:
        """Replaces an agent token's. For the owner."""
        return await self._one(models.QuotaInfo, "PUT /v1/tokens/{token_id}/quota", token_id=token_id, **quota)

    async def revoke(self, token_id: str) -> None:
        """Also revokes the tokens that it made, and closes its open requests."""
        await self._json("DELETE /v1/tokens/{token_id}", token_id=token_id)

    async def list(self) -> list[models.TokenInfo]:
        """Without their secrets."""
        return await self._many(models.TokenInfo, "tokens", "GET /v1/tokens")


class AsyncRecordings(AsyncPart):
    """Of terminals."""

    async def download(self, recording_id: str, target: AnyPath) -> None:
        """As asciicast v2."""
        async with self._open("GET /v1/recordings/{recording_id}", recording_id=recording_id) as response:
            await save(response, target)

    async def delete(self, recording_id: str) -> None:
        await self._json("DELETE /v1/recordings/{recording_id}", recording_id=recording_id)

    async def list(self) -> list[models.Recording]:
        """Oldest first."""
        return await self._many(models.Recording, "recordings", "GET /v1/recordings")


def _images(answer: models.Json) -> list[models.ImageInfo]:
    return [read_as(models.ImageInfo, image) for image in answer["images"]]
