"""Finding the box that a command means, and translating between its paths and this machine's."""

import dataclasses
import functools
import os
from argparse import SUPPRESS, Action, ArgumentParser, Namespace
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, Literal

from ..base import workspace
from ..base.errors import DeskboxError
from ..base.workspace import PROJECT_FILE, REVIEW_SUFFIX, own_box_name
from ..client import local_server
from ..client.rest import RestClient, box_path
from ..guest.shared import names
from . import output
from .arguments import argument
from .connection import client_of, home_of, unchecked_client_of
from .project_opening import OpenedProject as OpenedProject
from .project_opening import current_folder as current_folder
from .project_opening import open_project as open_project
from .project_opening import reach_project as reach_project
from .project_opening import refresh_project

PATHS = argument("paths", nargs="*", metavar="PATH")
_BOX_HELP = "Default: the box that works on the current folder, or default."
_BOX_FLAG_HELP = "Another way to name the box."
BOX = argument("-b", "--box", help=_BOX_HELP)

# The commands that run something in the box, which therefore first gets the project's settings.
_RUNNING_COMMANDS = ("exec", "attach", "ssh", "start", "login")

_REVIEW_COMMANDS = ("apply", "discard")
_Kind = Literal["owners", "side", "other"]


class _OneBox(Action):
    def __call__(self, parser: ArgumentParser, namespace: Namespace, values: Any, _: str | None = None) -> None:
        if getattr(namespace, "box", None) not in (None, SUPPRESS):
            parser.error("name only one box")
        namespace.box = values


def _add_optional_box(parser: ArgumentParser) -> None:
    parser.add_argument("-b", "--box", action=_OneBox, help=_BOX_FLAG_HELP)
    parser.add_argument("box", nargs="?", action=_OneBox, default=SUPPRESS, help=_BOX_HELP)


OPTIONAL_BOX = _add_optional_box
"""The box as the next positional argument, or after -b."""
LEADING_BOX = (
    argument("leading_box", nargs="?", metavar="box", help=_BOX_HELP),
    argument("-b", "--box", help=_BOX_FLAG_HELP),
)
"""Like OPTIONAL_BOX, before a list of arguments. The handler calls `split_leading_box`."""


def split_leading_box(args: Namespace, items: list[str], is_item: Callable[[str], bool]) -> list[str]:
    """Returns the list's arguments, and sets `args.box` if the first argument is not one of them."""
    if args.leading_box is None:
        return items
    if args.box or is_item(args.leading_box):
        return [args.leading_box, *items]
    args.box = args.leading_box
    return items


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
    kind: _Kind = "other"
    """A `side` box, such as a branch's, is used only when it is named."""
    is_latest: bool = False
    sibling: "ProjectBox | None" = None
    """If the project has both a live box and a review box, and this is one of them, the other."""

    @property
    def is_review(self) -> bool:
        return self.name.endswith(REVIEW_SUFFIX)

    @property
    def is_projects(self) -> bool:
        """Whether it is the box that `deskbox run` uses here."""
        if self.kind != "owners":
            return False
        if self.here:
            return workspace.is_own_box(self.name, self.here.source)
        return self.name == own_box_name(current_folder()) + workspace.PRIVATE_SUFFIX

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


def find(args: Namespace, means_sibling: Callable[[ProjectBox], bool] = lambda _: False) -> ProjectBox:
    """Returns the box that `args.box` names, or else the one that works on the current folder, or else `default`.

    Where the project has two boxes and none is named, `means_sibling` can turn down the one that would be chosen.
    """
    name = args.box or (project_box_name(args) if args.command in _RUNNING_COMMANDS else None)
    _start_server_for_project(args)
    client = client_of(args)
    boxes = _boxes(client)
    if name is None:
        box_names = {box.name for box in boxes}
        for path in getattr(args, "paths", ()):
            if path in box_names and not os.path.lexists(path):
                raise DeskboxError("invalid_request", f"{path!r} is a box, not a path. Name it with -b {path}.")
        if candidates := _nearest(boxes):
            box = _with_sibling(_choose(args, candidates), boxes)
            if box.sibling and means_sibling(box):
                box = _with_sibling(box.sibling, boxes)
            if len(candidates) > 1:
                _say_which(box)
            if box.is_projects and _folder_with_settings(args):
                refresh_project(args)
            return box
        if folder := _folder_with_settings(args):
            raise _no_box_error(folder)
        _point_to_others(boxes)
        name = "default"
    named = (_with_sibling(box, boxes) for box in boxes if name in (box.id, box.name))
    return next(named, ProjectBox(client, name, None, ()))


def _with_sibling(box: ProjectBox, boxes: Sequence[ProjectBox]) -> ProjectBox:
    name = box.name.removesuffix(REVIEW_SUFFIX) if box.is_review else box.name + REVIEW_SUFFIX
    sibling = next((each for each in boxes if each.name == name and each.is_projects), None)
    return dataclasses.replace(box, sibling=sibling)


def box_name(args: Namespace, *, create: bool = False) -> str:
    """Like `find`, for a command that is about a whole box. See `project_box_name` for `create`."""
    if args.box is not None:
        return str(args.box)
    return project_box_name(args, create=create) or "default"


def project_box_name(args: Namespace, *, create: bool = False) -> str | None:
    """Returns the name of the project's box, or of the one box besides `default` that works on the current folder.

    A project that has a deskbox.toml and no box gets one if `create` is set, or if the command runs something.
    """
    runs = args.command in _RUNNING_COMMANDS
    with_settings = _folder_with_settings(args)
    if with_settings and (runs or create):
        reach_project(args)
    else:
        _start_server_for_project(args)
    boxes = _boxes(unchecked_client_of(args))
    found = _nearest(boxes)
    own = [box for box in found if box.is_projects]
    if own or with_settings:
        box = _choose(args, own) if own else None
        if (runs or (create and not box)) and _is_owners_own_server(args):
            # The server finds the same box from here, unless a deskbox.toml on the way starts another project.
            is_same = box and not (with_settings and box.here and box.here.source in with_settings.parents)
            review = box.is_review if box and is_same else None
            opened = open_project(args, review=review, run_setup=runs)
            opened.print_notes()
            if len(own) > 1:
                output.print_note(f"Using the box {opened.name}, which was opened last.")
            return opened.name
        if box is None:
            raise _no_box_error(with_settings)
        if with_settings:
            refresh_project(args)
    elif len(found) != 1 or found[0].name == "default":
        return None
    else:
        box = found[0]
    if not runs:
        _say_which(box)
    return box.name


def _say_which(box: ProjectBox) -> None:
    output.print_note(f"Using the box {box.name}, which works on this folder.")


def _choose(args: Namespace, candidates: Sequence[ProjectBox]) -> ProjectBox:
    """Of a project's live box and its review box, returns the one that was opened last, or that has a review."""
    is_review = args.command in _REVIEW_COMMANDS
    own = [box for box in candidates if box.is_projects]
    candidates = [box for box in own if (box.is_review if is_review else box.is_latest)] or candidates
    if len(candidates) > 1:
        listed = ", ".join(box.name for box in candidates)
        raise DeskboxError("invalid_request", f"Several boxes work on this folder: {listed}. Name one with -b.")
    return candidates[0]


def _no_box_error(folder: Path | None) -> DeskboxError:
    message = f"The project {folder} has no box yet. Create it with `deskbox run`, or name another box with -b."
    return DeskboxError("box_not_found", message)


def _is_owners_own_server(args: Namespace) -> bool:
    return bool(args.home) or not any(os.environ.get(name, "").strip() for name in ("DESKBOX_URL", "DESKBOX_TOKEN"))


def _folder_with_settings(args: Namespace) -> Path | None:
    folder = workspace.enclosing_project(current_folder(), home_of(args).path) if _is_owners_own_server(args) else None
    return folder if folder and os.path.lexists(folder / PROJECT_FILE) else None


def _boxes(client: RestClient) -> list[ProjectBox]:
    return [
        ProjectBox(client, box["name"], box["id"], _folders(box), _kind(box), workspace.LATEST_LABEL in box["labels"])
        for box in client.call("GET", "/v1/boxes")["boxes"]
    ]


def _kind(box: dict[str, Any]) -> _Kind:
    if box["labels"].keys() & workspace.SIDE_BOX_LABELS:
        return "side"
    return "owners" if box["made_by"] == "owner" else "other"


def _start_server_for_project(args: Namespace) -> None:
    """A server that `deskbox mcp` started exits when it is idle, which may be before the person looks at the work."""
    home = home_of(args)
    if unchecked_client_of(args).remote_url or local_server.is_running(home):
        return
    from ..box.projects.mounts import folders_mounted_in

    if holding := [folder for folder in folders_mounted_in(home) if current_folder().is_relative_to(folder)]:
        with output.working("Starting the server"):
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
    holding = [(here.source, box) for box in boxes if (here := box.here) and box.kind != "side"]
    if not holding:
        return [box for box in boxes if box.is_projects]
    source = max(source for source, _ in holding)
    candidates = [box for each, box in holding if each == source]
    return [box for box in candidates if box.is_projects] or candidates


def _folders(box: dict[str, Any]) -> list[SharedFolder]:
    found = (
        # A branch's copy has checkpoints, and so is compared and undone like a folder that is not under review.
        SharedFolder(
            Path(os.path.realpath(mount["source"])),
            mount["target"] or mount["source"],
            mount["review"] and not mount.get("branch"),
        )
        for mount in box["mounts"]
        if not mount["read_only"]
    )
    return sorted(found, key=lambda folder: folder.source, reverse=True)
