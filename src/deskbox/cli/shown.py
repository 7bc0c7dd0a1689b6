"""The versions of pending changes that `deskbox diff` has shown, so that `apply` and `discard` act on no others."""

from argparse import Namespace
from collections.abc import Mapping, Sequence
from pathlib import PurePosixPath

from ..base.state_file import StateFile
from .connection import home_of
from .project import ProjectBox


def versions(args: Namespace, box: ProjectBox) -> dict[str, str] | None:
    """Returns the versions that were shown last, by path, or None if nothing of this box's has been."""
    return _file(args, box).load(lambda fields: dict(fields["versions"]))


def record(args: Namespace, box: ProjectBox, under: Sequence[str], shown: Mapping[str, str]) -> None:
    """Records a listing of the paths `under`, or of all if there are none. It replaces what was known of those."""
    known = (versions(args, box) or {}) if under else {}
    kept = {path: version for path, version in known.items() if not any(map(PurePosixPath(path).is_relative_to, under))}
    file = _file(args, box)
    file.path.parent.mkdir(0o700, parents=True, exist_ok=True)
    file.write({"versions": kept | dict(shown)}, durable=False)


def forget(args: Namespace, box: ProjectBox) -> None:
    _file(args, box).path.unlink(missing_ok=True)


def _file(args: Namespace, box: ProjectBox) -> StateFile:
    home = home_of(args)
    # The folder of a box of this home goes when the box does.
    folder = home.path / "shown" / str(box.id) if box.client.remote_url else home.boxes / str(box.id)
    return StateFile(folder / "shown.json", 1, "Run `deskbox diff` again.")
