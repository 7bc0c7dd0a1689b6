"""Reading a stack of layers as an overlay would show it, without mounting one."""

import contextlib
import dataclasses
import errno
import os
import stat
from collections.abc import Iterator, Sequence

from .....guest.shared.inodes import closing
from .. import kernel

OPAQUE = "user.overlay.opaque"
# What a live tree can have become since it was listed.
VANISHED = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP)


class Layer:
    """An open layer folder. It lives in a short-lived job, whose exit closes its descriptor."""

    def __init__(self, path: str) -> None:
        self.path = path
        self.fd = kernel.open_beneath(os.open("/", os.O_PATH), path.lstrip("/"), os.O_PATH | os.O_DIRECTORY)

    def opened(self, path: str, flags: int = os.O_RDONLY | os.O_DIRECTORY) -> contextlib.AbstractContextManager[int]:
        return closing(kernel.open_beneath(self.fd, path, flags))

    def listing(self, path: str) -> list[tuple[str, os.stat_result, bool]]:
        """Returns each entry's name and metadata, and whether it is an opaque folder, which hides the lower layers'."""
        found = []
        with ignore_vanished(), self.opened(path) as fd, os.scandir(fd) as entries:
            for entry in entries:
                try:
                    info = entry.stat(follow_symlinks=False)
                except FileNotFoundError:
                    continue
                found.append((entry.name, info, stat.S_ISDIR(info.st_mode) and _is_opaque(fd, entry.name)))
        return found


@dataclasses.dataclass(slots=True)
class Entry:
    layer: Layer
    path: str
    info: os.stat_result
    layers: list[Layer]
    """For a folder, the layers that contribute to its content."""
    is_opaque: bool = False
    """For a folder, whether nothing below these layers shows through."""

    @property
    def mode(self) -> int:
        return self.info.st_mode

    @property
    def size(self) -> int:
        return self.info.st_size

    @property
    def is_folder(self) -> bool:
        return stat.S_ISDIR(self.info.st_mode)

    @property
    def is_whiteout(self) -> bool:
        return is_whiteout(self.info.st_mode)

    def children(self) -> dict[str, "Entry"]:
        """Returns the folder's entries by name, whiteouts included."""
        found: dict[str, Entry] = {}
        for layer in self.layers:
            for name, info, is_opaque in layer.listing(self.path):
                is_folder = stat.S_ISDIR(info.st_mode)
                if (above := found.get(name)) is None:
                    found[name] = Entry(layer, join(self.path, name), info, [layer] if is_folder else [], is_opaque)
                elif above.layers and not above.is_opaque:
                    if is_folder:
                        above.layers.append(layer)
                    above.is_opaque = is_opaque or not is_folder
        return found

    def visible(self) -> dict[str, "Entry"]:
        return {name: entry for name, entry in self.children().items() if not entry.is_whiteout}

    @contextlib.contextmanager
    def content(self) -> Iterator[int]:
        with self.layer.opened(self.path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY) as fd:
            if not stat.S_ISREG(os.fstat(fd).st_mode):
                raise FileNotFoundError(errno.ENOENT, f"{self.path} is no longer a file")
            yield fd

    def symlink_target(self) -> str:
        with self.layer.opened(self.path, os.O_PATH | os.O_NOFOLLOW) as fd:
            return os.readlink("", dir_fd=fd)


class Layers:
    """Opens each layer once, so that two stacks can be seen to share it."""

    def __init__(self) -> None:
        self._opened: dict[str, Layer] = {}

    def top(self, paths: Sequence[str]) -> Entry | None:
        """Returns the root of a stack. `paths` go from the top down, and one that does not exist is empty."""
        layers = [self._open(path) for path in paths if os.path.isdir(path)]
        return Entry(layers[0], "", os.fstat(layers[0].fd), layers) if layers else None

    def _open(self, path: str) -> Layer:
        return self._opened.get(path) or self._opened.setdefault(path, Layer(path))


def join(folder: str, name: str) -> str:
    return f"{folder}/{name}" if folder and name else folder or name


def is_whiteout(mode: int) -> bool:
    """Returns whether the mode is a whiteout's. Any character device is one, as a box can create no other."""
    return stat.S_ISCHR(mode)


@contextlib.contextmanager
def ignore_vanished() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in VANISHED:
            raise


def _is_opaque(folder: int, name: str) -> bool:
    try:
        return os.getxattr(f"/proc/self/fd/{folder}/{name}", OPAQUE, follow_symlinks=False) == b"y"
    except OSError:
        return False
