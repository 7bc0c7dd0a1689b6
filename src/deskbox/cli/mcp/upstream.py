"""The real server's MCP endpoint for one box: the current folder's, unless another is named."""

import contextlib
from argparse import Namespace
from urllib.parse import urlencode

from ...base import workspace
from ...base.errors import DeskboxError
from ...client.local_server import ensure_server
from ...client.rest import box_path
from ...client.server_settings import SettingsCheck
from .. import output
from ..connection import home_of, unchecked_client_of
from ..project import open_project


class Upstream:
    """The way to one box, which outlives restarts of the server and follows a project to its next box."""

    def __init__(self, args: Namespace) -> None:
        self._args = args
        self.home = home_of(args)
        self.rest = unchecked_client_of(args)
        self.settings_check = SettingsCheck(
            self.rest, self.home, uses_default_box=args.box == "default", for_project=not args.box
        )
        if args.box and args.root:
            raise DeskboxError("invalid_request", "A box that exists has its folders already. Pass --box or --root.")
        if self.rest.remote_url and not args.box:
            raise DeskboxError("invalid_request", "A server at DESKBOX_URL cannot mount this folder. Pass --box.")
        self.box: str = args.box or ""
        """A project's box is known once it is prepared."""
        self._project_box_name = ""
        self.query = urlencode({"tools": args.tools})
        self.is_prepared = False

    def prepare(self) -> list[str]:
        """Starts the server and creates the project's box, if either is missing. Returns the notes that it printed."""
        if self.is_prepared:
            with contextlib.suppress(DeskboxError):
                self.settings_check.require()
                if self._project_box_name:
                    self._follow_project()
                self._check_box()
                return []
        notes = []
        if self._args.box:
            if not self.rest.remote_url:
                ensure_server(self.home, workspace.search_path_without(None))
            self.settings_check.require()
        else:
            project = open_project(self._args, root=self._args.root, search_parents=False)
            self.box, self._project_box_name, notes = project.id, project.name, project.notes
        for note in notes:
            output.print_note(f"deskbox: {note}")
        self._check_box()
        self.is_prepared = True
        return notes

    def _follow_project(self) -> None:
        """Takes the box that the project has now. Opening the project could undo another command's DESKBOX_IMAGE."""
        box = self.rest.call("GET", box_path(self._project_box_name))
        if box["made_by"] != "owner":  # an agent can take the name of a deleted box
            raise DeskboxError("box_not_found", "The project's box has been deleted.")
        self.box = box["id"]

    def _check_box(self) -> None:
        self.rest.call("GET", box_path(self.box, "/control"))

    def token(self) -> str | None:
        """Returns the command line's own token, which the endpoint narrows to an agent's rights in one box."""
        return self.rest.token("owner")
