"""The SDK's methods for templates."""

from typing import Unpack

from .. import models
from ..options import TemplateOptions
from ..responses import parse_response
from .resource import AsyncResource, OnProgress


class AsyncTemplates(AsyncResource):
    """The server's templates: named settings and setup steps for new boxes."""

    async def get(self, name: str) -> models.TemplateInfo:
        return await self._model(models.TemplateInfo, "GET /v1/templates/{name}", name=name)

    async def set(self, name: str, **template: Unpack[TemplateOptions]) -> models.TemplateInfo:
        """Defines or replaces a template. Owner only."""
        return await self._model(models.TemplateInfo, "PUT /v1/templates/{name}", name=name, **template)

    async def build(
        self, name: str, *, again: bool = False, runtime: str | None = None, on_progress: OnProgress | None = None
    ) -> str | None:
        """Pulls and sets up a template's image now, and returns its id. `again` rebuilds it. Owner only."""
        query = {"again": again, "runtime": runtime}
        built = await self._run_job(on_progress, "POST /v1/templates/{name}/build", name=name, _query=query)
        return parse_response(models.TemplateBuild, built).image_id

    async def delete(self, name: str) -> None:
        """Deletes a template. Its boxes stay. Owner only."""
        await self._json("DELETE /v1/templates/{name}", name=name)

    async def list(self) -> list[models.TemplateInfo]:
        return await self._models(models.TemplateInfo, "templates", "GET /v1/templates")
