"""The SDK's methods for projects."""

import os

from .. import models
from ..options import AnyPath
from ..responses import parse_response
from .resource import AsyncResource, OnProgress


class AsyncProjects(AsyncResource):
    """Folders of the server's machine, each with its deskbox.toml and its lasting box. Owner only."""

    async def open(
        self, folder: AnyPath = ".", *, review: bool | None = None, on_progress: OnProgress | None = None
    ) -> models.ProjectInfo:
        """Creates the box of the project that holds this folder, or updates it to the project's settings."""
        opened = await self._run_job(on_progress, "POST /v1/projects", cwd=os.path.abspath(folder), review=review)
        return parse_response(models.ProjectInfo, opened)

    async def refresh(self, folder: AnyPath = ".") -> models.ProjectRefresh:
        """Gives the project's boxes the settings that apply at once, without starting or restarting any."""
        return await self._model(models.ProjectRefresh, "POST /v1/projects/refresh", cwd=os.path.abspath(folder))

    async def changes(self, folder: AnyPath = ".") -> models.ProjectTrust:
        """Returns the changes to the project's settings that wait for trust."""
        return await self._model(models.ProjectTrust, "POST /v1/projects/changes", cwd=os.path.abspath(folder))

    async def trust(self, folder: AnyPath, digest: str) -> models.ProjectTrust:
        """Trusts the settings that `changes` returned with this digest. The next `open` applies them."""
        cwd = os.path.abspath(folder)
        return await self._model(models.ProjectTrust, "POST /v1/projects/trust", cwd=cwd, digest=digest)
