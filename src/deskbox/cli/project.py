"""The box that belongs to a project folder."""

import hashlib
import os
import re
import sys
from pathlib import Path

from ..base import workspace
from ..base.errors import DeskboxError
from ..base.settings import Settings
from ..client.rest import RestClient

_LABEL = "deskbox.project"


class Project:
    """A project folder and the name of its box. `mounted` is None if the folder is not safe to share."""

    def __init__(self, settings: Settings) -> None:
        self._folder = settings.root or Path.cwd()
        self.mounted = workspace.default_workspace(settings)
        digest = hashlib.sha256(os.fsencode(self._folder.resolve())).hexdigest()[:8]
        self.box = f"{re.sub(r'[^A-Za-z0-9]+', '-', self._folder.name).strip('-')[:30] or 'project'}-{digest}"
        self._review = settings.review
        if self.mounted and self._review:
            self.box += "-review"
        if self.mounted is None:
            self.box += "-private"
            reason = workspace.unsafe_reason(self._folder, settings)
            message = f"deskbox: {self._folder} is not shared with the box, as {reason}. To share it, pass --root."
            print(message, file=sys.stderr)

    def ensure_box(self, client: RestClient) -> str:
        """Creates the box unless it exists. Returns its id, which unlike its name cannot pass to another box."""
        mounts = []
        if self.mounted:
            source = workspace.logical_path(self.mounted)
            mounts.append({"source": str(source), "target": str(self.mounted), "review": self._review})
        folder = self.mounted and str(self.mounted)
        spec = {"name": self.box, "mounts": mounts, "workspace": folder, "start_on_use": True}
        try:
            info = client.call("POST", "/v1/boxes", spec | {"labels": {_LABEL: self._folder.name[:200]}})
        except DeskboxError as error:
            if error.code != "already_exists":
                raise
            # Any agent can create a box of any name, and could lie in wait for this project's work.
            info = next(box for box in client.call("GET", "/v1/boxes")["boxes"] if self.box in (box["name"], box["id"]))
            if info["made_by"] != "owner":
                message = f"An agent made the box {self.box}. Run: deskbox rm {self.box}"
                raise DeskboxError("already_exists", message) from None
        return str(info["id"])
