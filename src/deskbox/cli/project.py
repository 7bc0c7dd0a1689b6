"""Finding the box that works on the current folder, and translating between its paths and this machine's."""

import dataclasses
import functools
import hashlib
import os
import re
from argparse import Namespace
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from ..base import workspace
from ..base.errors import DeskboxError
from ..base.settings import OPTIONS, load
from ..client import local_server
from ..client.rest import RestClient, box_path
from ..client.server_settings import SettingsCheck
from ..guest.shared import names
from . import output
from .arguments import argument
from .connection import client_of, home_of, unchecked_client_of

PATHS = argument("paths", nargs="*", metavar="PATH")
_BOX_HELP = "Default: the box that works on the current folder, or default."
BOX = argument("-b", "--box", help=_BOX_HELP)
OPTIONAL_BOX = argument("box", nargs="?", help=_BOX_HELP)
REVIEW_SUFFIX = "-review"


def own_box_name(folder: Path) -> str:
    """Returns the name of the box that `deskbox mcp` makes for a folder."""
    digest = hashlib.sha256(os.fsencode(folder.resolve())).hexdigest()[:8]
    return f"{re.sub(r'[^A-Za-z0-9]+', '-', folder.name).strip('-')[:30] or 'project'}-{digest}"


@dataclasses.dataclass(frozen=True)
class SharedFolder:
    """A folder of this machine's that a box can change, at once or after review."""

    source: Path
    target: str
    review: bool

    def in_box(self, host_path: Path) -> str:
        return str(Path(self.target, host_path.relative_to(self.source)))


@dataclasses.dataclass(frozen=True)
class ProjectBox:
    client: RestClient
    name: str
    id: str | None
    """None if there is no such box, which the first request for it reports."""
    folders: Sequence[SharedFolder]
    """Inner ones first."""

    @functools.cached_property
    def here(self) -> SharedFolder | None:
        """The folder that holds the current one."""
        return self.folder_of(current_folder())

    def folder_of(self, host_path: Path) -> SharedFolder | None:
        return next((folder for folder in self.folders if host_path.is_relative_to(folder.source)), None)

    def folder_at(self, path: str) -> SharedFolder | None:
        """Returns the folder that holds a path of the box's."""
        holding = (folder for folder in self.folders if f"{path}/".startswith(f"{folder.target}/"))
        return max(holding, key=lambda folder: folder.target, default=None)

    def call(self, method: str, route: str, body: object = None, **query: Any) -> Any:
        return self.client.call(method, box_path(self.name, route), body, **query)

    def pages(self, route: str, **query: Any) -> Iterator[dict[str, Any]]:
        page = self.call("GET", route, **query)
        yield page
        while page["cursor"]:
            page = self.call("GET", route, **query, cursor=page["cursor"])
            yield page

    def paths_in_box(self, paths: Sequence[str]) -> list[str]:
        """Translates this machine's paths inside the box's folders to the box's. Any other is the box's already."""

        def translate(path: str) -> str:
            parent, name = os.path.split(path)
            host_path = Path(os.path.normpath(Path(current_folder(), parent).resolve() / name))
            folder = self.folder_of(host_path)
            return folder.in_box(host_path) if folder else path

        return [names.spell_typed(translate(path)) for path in paths]

    def path_to_show(self, path: str) -> str:
        """Returns a path of the box's as one would type it here: from the current folder, if it is in the project."""
        if (here := self.here) and Path(path).is_relative_to(here.target):
            return os.path.relpath(here.source / Path(path).relative_to(here.target), current_folder())
        return path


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
    """Sentences for the person, which the caller prints."""
    awaiting_trust: list[str]
    """The settings that do not apply until the person runs `deskbox trust`."""


def open_project(
    args: Namespace, *, root: Path | None = None, review: bool | None = None, search_parents: bool = True
) -> OpenedProject:
    """Starts the server unless one runs, and creates or updates the box of the project that we are in.

    `root` names the project's folder. Without `search_parents`, the project is the current folder itself.
    """
    home, client = home_of(args), unchecked_client_of(args)
    if client.remote_url:
        raise DeskboxError("invalid_request", "A server at DESKBOX_URL cannot mount this folder. Pass --box.")
    settings = load({"home": args.home, "root": root})
    if root is None and not os.environ.get(OPTIONS["root"].variable, "").strip():
        settings = dataclasses.replace(settings, root=None)  # config.toml's is the default box's, not a project's
    folder, mounted = settings.root or Path.cwd(), workspace.default_workspace(settings)
    review = settings.review if review is None else review
    local_server.ensure_server(home, workspace.search_path_without(mounted))
    SettingsCheck(client, home).require()
    name, notes = own_box_name(folder), []
    spec: dict[str, Any] = {"start_on_use": True, "labels": {"deskbox.project": folder.name[:200]}}
    if mounted:
        name += REVIEW_SUFFIX if review else ""
        mount = {"source": str(workspace.logical_path(mounted)), "target": str(mounted), "review": review}
        spec |= {"mounts": [mount], "workspace": str(mounted)}
    else:
        name += "-private"
        reason = workspace.unsafe_reason(folder, settings)
        notes.append(f"{folder} is not shared with the box, as {reason}. To share it, pass --root.")
    # A template names its own user, and on Docker the box runs as the folder's owner without being asked to.
    spec |= {"user": "user"} if settings.runtime == "namespaces" and not settings.template else {}
    try:
        info = client.call("POST", "/v1/boxes", spec | {"name": name, "containers": settings.containers})
    except DeskboxError as error:
        if error.code != "already_exists":
            raise
        # Any agent can create a box of any name, and could lie in wait for this project's work.
        info = next(box for box in client.call("GET", "/v1/boxes")["boxes"] if name in (box["name"], box["id"]))
        if info["made_by"] != "owner":
            raise DeskboxError("already_exists", f"An agent made the box {name}. Run: deskbox rm {name}") from None
        if settings.containers and not info["containers"]:
            client.call("PUT", box_path(info["id"], "/containers"), {"enabled": True})
    cwd = str(current_folder()) if mounted and current_folder().is_relative_to(mounted) else info["workspace"]
    return OpenedProject(client, info["id"], name, mounted, cwd, notes, [])


def find(args: Namespace) -> ProjectBox:
    """Returns the box that `args.box` names, or else the one that works on the current folder, or else `default`."""
    _start_server_for_project(args)
    client = client_of(args)
    boxes = _boxes(client)
    if args.box is None:
        box_names = {box.name for box in boxes}
        for path in getattr(args, "paths", ()):
            if path in box_names and not os.path.lexists(path):
                raise DeskboxError("invalid_request", f"{path!r} is a box, not a path. Name it with -b {path}.")
        if candidates := _nearest(boxes):
            if len(candidates) > 1:
                listed = ", ".join(box.name for box in candidates)
                raise DeskboxError("invalid_request", f"Several boxes work on this folder: {listed}. Name one with -b.")
            return candidates[0]
        _point_to_others(boxes)
    name = args.box or "default"
    return next((box for box in boxes if name in (box.id, box.name)), ProjectBox(client, name, None, ()))


def box_name(args: Namespace) -> str:
    """Like `find`, for a command that is about a whole box. `default` is chosen unless the folder has one other box."""
    if args.box is not None:
        return str(args.box)
    boxes = _boxes(client_of(args))
    found = _nearest(boxes)
    if len(found) != 1 or any(box.name == "default" and box.here == found[0].here for box in boxes):
        return "default"
    output.print_note(f"Using the box {found[0].name}, which works on this folder.")
    return found[0].name


def _boxes(client: RestClient) -> list[ProjectBox]:
    return [
        ProjectBox(client, box["name"], box["id"], _folders(box)) for box in client.call("GET", "/v1/boxes")["boxes"]
    ]


def _start_server_for_project(args: Namespace) -> None:
    """A server that `deskbox mcp` started exits when it is idle, which may be before the person looks at the work."""
    home = home_of(args)
    if unchecked_client_of(args).remote_url or local_server.is_running(home):
        return
    from ..box.projects.mounts import folders_mounted_in

    if holding := [folder for folder in folders_mounted_in(home) if current_folder().is_relative_to(folder)]:
        local_server.ensure_server(home, workspace.search_path_without(min(holding)))


def _point_to_others(boxes: Sequence[ProjectBox]) -> None:
    """Names the boxes that the person may have meant."""
    places = [(box.name, folder.source) for box in boxes for folder in box.folders if box.name != "default"]
    hints = [
        f"{name} works on {path}" for name, path in places if path.is_relative_to(current_folder()) and path.exists()
    ]
    hints += [
        f"{name} worked on {path}, which is gone. If you renamed it, rename it back to see or undo that work"
        for name, path in places
        if not path.exists()
    ]
    if hints:
        output.print_note(f"No box works on this folder, so this is about `default`. {'; '.join(hints[:3])}.")


def _nearest(boxes: Sequence[ProjectBox]) -> list[ProjectBox]:
    """Returns the boxes of the innermost folder that holds the current one: the project's own, if it has any."""
    holding = [(here.source, box) for box in boxes if (here := box.here)]
    if not holding:
        return []
    source = max(source for source, _ in holding)
    candidates = [box for each, box in holding if each == source]
    # The start of the name may be that of a symlink to the folder.
    ending = "-" + own_box_name(source).rpartition("-")[2]
    return [box for box in candidates if box.name.removesuffix(REVIEW_SUFFIX).endswith(ending)] or candidates


def _folders(box: dict[str, Any]) -> list[SharedFolder]:
    found = (
        SharedFolder(Path(os.path.realpath(mount["source"])), mount["target"] or mount["source"], mount["review"])
        for mount in box["mounts"]
        if not mount["read_only"]
    )
    return sorted(found, key=lambda folder: folder.source, reverse=True)


def current_folder() -> Path:
    try:
        return Path.cwd()
    except FileNotFoundError:  # a box may have deleted it, which is just when one wants to see that or undo it
        return Path(os.path.realpath(os.environ.get("PWD", "/")))
