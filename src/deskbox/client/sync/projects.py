# Generated from ../aio/projects.py by scripts/generate_sdk.py. Do not edit.
"""The SDK's methods for projects."""

import os

from .. import models
from ..options import AnyPath
from ..responses import parse_response
from .resource import OnProgress, Resource


class Projects(Resource):
    """Folders of the server's machine, each with its deskbox.toml and its lasting box. Owner only."""

    def open(
        self, folder: AnyPath = ".", *, review: bool | None = None, on_progress: OnProgress | None = None
    ) -> models.ProjectInfo:
        """Creates the box of the project that holds this folder, or updates it to the project's settings."""
        opened = self._run_job(on_progress, "POST /v1/projects", cwd=os.path.abspath(folder), review=review)
        return parse_response(models.ProjectInfo, opened)

    def refresh(self, folder: AnyPath = ".") -> models.ProjectRefresh:
        """Gives the project's boxes the settings that apply at once, without starting or restarting any."""
        return self._model(models.ProjectRefresh, "POST /v1/projects/refresh", cwd=os.path.abspath(folder))

    def changes(self, folder: AnyPath = ".") -> models.ProjectTrust:
        """Returns the changes to the project's settings that wait for trust."""
        return self._model(models.ProjectTrust, "POST /v1/projects/changes", cwd=os.path.abspath(folder))

    def trust(self, folder: AnyPath, digest: str) -> models.ProjectTrust:
        """Trusts the settings that `changes` returned with this digest. The next `open` applies them."""
        cwd = os.path.abspath(folder)
        return self._model(models.ProjectTrust, "POST /v1/projects/trust", cwd=cwd, digest=digest)
