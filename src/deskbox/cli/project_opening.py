"""Opening the project that we are in: starting the server, and asking it for the project's box."""

import dataclasses
import os
from argparse import Namespace
from pathlib import Path
from typing import Any

from ..base import workspace
from ..base.errors import DeskboxError
from ..base.settings import OPTIONS, value_of
from ..base.settings.environment import TOKEN_VARIABLES
from ..client import local_server
from ..client.rest import RestClient
from ..client.server_settings import SettingsCheck
from . import output
from .connection import home_of, unchecked_client_of
from .jobs import follow_job


@dataclasses.dataclass(frozen=True)
class OpenedProject:
    client: RestClient
    id: str
    """The box's id, which unlike its name cannot pass to another box."""
    name: str
    folder: Path | None
    """The project's folder, or None if it is not safe to share."""
    cwd: str
    """The current folder as the box sees it, or the box's workspace if the box does not see it."""
    notes: list[str]
    """Sentences for the person, which the caller prints. One says what waits for trust."""
    awaiting_trust: list[str]
    """The keys of the project's settings whose change does not apply until the person runs `deskbox trust`."""

    def print_notes(self) -> None:
        for note in self.notes:
            output.print_note(f"deskbox: {note}")


def open_project(
    args: Namespace,
    *,
    root: Path | None = None,
    review: bool | None = None,
    search_parents: bool = True,
    run_setup: bool = True,
) -> OpenedProject:
    """Starts the server unless one runs, and creates or updates the box of the project that we are in.

    `root` names the project's folder. Without `search_parents`, the project is SANDBOX_ROOT or the current folder.
    """
    client, place = reach_project(args, root, search_parents=search_parents)
    SettingsCheck(client, home_of(args), for_project=True).require()
    try:
        opened = follow_job(client, "/v1/projects", place | {"review": review, "run_setup": run_setup})
    except DeskboxError as error:
        if error.code != "not_found":
            raise
        message = f"{error} If the server is of an earlier release, run `deskbox shutdown` and try again."
        raise DeskboxError(error.code, message) from None
    box, folder = opened["box"], opened["folder"] and Path(opened["folder"])
    notes, awaiting = opened["notes"], opened["awaiting_trust"]
    if awaiting:
        source = f"{opened['file']} changes" if opened["file"] else "With no deskbox.toml, the project changes"
        notes.append(f"{source} {', '.join(awaiting)}, which does not apply until you run `deskbox trust`.")
    return OpenedProject(client, box["id"], box["name"], folder, opened["cwd"], notes, awaiting)


def refresh_project(args: Namespace) -> None:
    """Has the running server apply the project's settings that need no restart, and prints what came of that."""
    try:
        notes = unchecked_client_of(args).call("POST", "/v1/projects/refresh", _place(None, search_parents=True))[
            "notes"
        ]
    except DeskboxError as error:  # a mistake in the file must not keep anyone from stopping the box or undoing
        notes = [f"The project's settings were not applied. {error}"]
    for note in notes:
        output.print_note(f"deskbox: {note}")


def reach_project(
    args: Namespace, root: Path | None = None, *, search_parents: bool = True
) -> tuple[RestClient, dict[str, Any]]:
    """Starts the server unless one runs. Returns a client, and the fields that tell the server which project."""
    home, client, cwd = home_of(args), unchecked_client_of(args), current_folder()
    if client.remote_url:
        raise DeskboxError("invalid_request", "A server at DESKBOX_URL cannot mount this folder. Pass --box.")
    given = root or (None if search_parents else value_of(OPTIONS["root"], os.environ))
    root = Path(os.path.abspath(os.path.expanduser(given))) if given else None
    shared = root or workspace.enclosing_project(cwd, home.path)
    if not (shared or workspace.unsafe_reason(cwd, home.path)):
        shared = cwd
    with output.working("Starting the server"):
        local_server.ensure_server(home, workspace.search_path_without(shared))
    return client, _place(root, search_parents=search_parents)


def _place(root: Path | None, *, search_parents: bool) -> dict[str, Any]:
    unsent = (*TOKEN_VARIABLES, "DESKBOX_TOKEN")
    variables = {name: text for name, text in os.environ.items() if name.startswith("DESKBOX_") and name not in unsent}
    place = {"cwd": str(workspace.logical_path(current_folder())), "root": root and str(workspace.logical_path(root))}
    return place | {"search_parents": search_parents, "variables": variables}


def current_folder() -> Path:
    try:
        return Path.cwd()
    except FileNotFoundError:  # a box may have deleted it, which is just when one wants to see that or undo it
        return Path(os.path.realpath(os.environ.get("PWD", "/")))
