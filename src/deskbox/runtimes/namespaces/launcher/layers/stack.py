"""Reading a stack of layers as an overlay would show it, without mounting one."""

import contextlib
import dataclasses
import errno
import functools
import os
import stat
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from .....guest.shared.inodes import closing
from .. import kernel
from . import marks
from .marks import Mark

# What a live tree can have become since it was listed.
VANISHED = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP)


class Layer:
    """An open layer folder. It lives in a short-lived job, whose exit closes its descriptor."""

    def __init__(self, path: str, *, public_only: bool = False) -> None:
        """With `public_only`, a folder that not every user can read is empty."""
        self.path, self._public_only = path, public_only
        self.fd = kernel.open_beneath(os.open("/", os.O_PATH), path.lstrip("/"), os.O_PATH | os.O_DIRECTORY)
        self.format = marks.read(f"/proc/self/fd/{self.fd}/.", marks.FORMAT)

    def opened(self, path: str, flags: int = os.O_RDONLY | os.O_DIRECTORY) -> contextlib.AbstractContextManager[int]:
        return closing(kernel.open_beneath(self.fd, path, flags))

    @contextlib.contextmanager
    def named(self, path: str) -> Iterator[str]:
        """Yields a short name for `path`, on the way to which there is no symlink of the layer's."""
        folder, _, name = path.rpartition("/")
        with self.opened(folder, os.O_PATH | os.O_DIRECTORY) as fd:
            yield f"/proc/self/fd/{fd}/{name}"

    def listing(self, path: str) -> list[tuple[str, os.stat_result, Mark]]:
        """Returns each entry's name, metadata and mark."""
        found = []
        with ignore_vanished(), self.opened(path) as fd, os.scandir(fd) as entries:
            if self._public_only and not is_public(os.fstat(fd).st_mode):
                return []
            for entry in entries:
                try:
                    info = entry.stat(follow_symlinks=False)
                except FileNotFoundError:
                    continue
                found.append((entry.name, info, self._mark(f"/proc/self/fd/{fd}/{entry.name}", info)))
        return found

    def walk(self) -> Iterator[tuple[str, os.stat_result, Mark]]:
        """Yields the path, metadata and mark of everything below the root, each folder before its entries."""
        pending = [""]
        while pending:
            folder = pending.pop()
            for name, info, mark in self.listing(folder):
                yield (path := join(folder, name)), info, mark
                if stat.S_ISDIR(info.st_mode):
                    pending.append(path)

    def look_up(self, path: str) -> tuple[os.stat_result, Mark] | None:
        with ignore_vanished(), self.named(path) as name:
            if self._public_only and not os.stat(os.path.dirname(name)).st_mode & stat.S_IXOTH:
                return None
            return (info := os.lstat(name)), self._mark(name, info)
        return None

    def link_name(self, path: str) -> bytes | None:
        with self.named(path) as name:
            return marks.read(name, marks.LINK)

    @functools.cached_property
    def index(self) -> dict[bytes, "Entry"]:
        """The copies that a box's overlay has made of lower files with several names, by their `LINK` attribute."""
        if self.format != marks.LIVE or not os.path.isdir(folder := index_folder(self.path)):
            return {}
        index = Layer(folder)
        return {
            link: Entry(index, name, info, name, is_indexed=True)
            for name, info, _ in index.listing("")
            if not name.startswith("#") and (link := index.link_name(name))  # "#" starts a copy that is not complete
        }

    def _mark(self, name: str, info: os.stat_result) -> Mark:
        return stat.S_ISDIR(info.st_mode) and marks.read_mark(name, trusted=self.format is not None)


class Part(NamedTuple):
    """One layer's share of a folder."""

    layer: Layer
    path: str
    below: str | None
    """The folder that it is merged with, as the layers under this one show it."""


@dataclasses.dataclass(slots=True)
class Entry:
    layer: Layer
    path: str
    """Where the stack shows it."""
    info: os.stat_result
    stored_at: str
    """Where its layer has it."""
    stack: "Stack | None" = None
    parts: Sequence[Part] = ()
    """For a folder, what contributes to its content, from the top down."""
    below: str | None = None
    """For a folder, the path of the one that would show through from under the whole stack."""
    is_indexed: bool = False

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

    @property
    def is_linked(self) -> bool:
        return self.is_indexed or has_links(self.info)

    def children(self) -> dict[str, "Entry"]:
        """Returns the folder's entries by name, whiteouts included."""
        return self.stack.children(self) if self.stack else {}

    def visible(self) -> dict[str, "Entry"]:
        return {name: entry for name, entry in self.children().items() if not entry.is_whiteout}

    @contextlib.contextmanager
    def content(self) -> Iterator[int]:
        with self.layer.opened(self.stored_at, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY) as fd:
            if not stat.S_ISREG(os.fstat(fd).st_mode):
                raise FileNotFoundError(errno.ENOENT, f"{self.path} is no longer a file")
            yield fd

    def symlink_target(self) -> str:
        with self.layer.opened(self.stored_at, os.O_PATH | os.O_NOFOLLOW) as fd:
            return os.readlink("", dir_fd=fd)


class Stack:
    """Layers from the top down, and the rules by which the kernel looks a path up in them."""

    def __init__(self, layers: list[Layer]) -> None:
        self.layers = layers
        self._depths = {layer: depth for depth, layer in enumerate(layers)}
        self._index = layers[0].index if layers else {}
        prefixes = set(map(marks.prefix_of, self._index))
        self._indexed_depth = max((self._depths[layer] for layer in layers if layer.format in prefixes), default=-1)

    def folder(self, path: str) -> Entry | None:
        parts, below = self._follow(path, 0)
        if not parts:
            return None
        with parts[0].layer.opened(parts[0].path, os.O_PATH) as fd:
            return Entry(parts[0].layer, path, os.fstat(fd), parts[0].path, self, parts, below)

    def children(self, folder: Entry) -> dict[str, Entry]:
        found: dict[str, Entry] = {}
        merging: dict[str, list[Part]] = {}
        for part in folder.parts:
            for name, info, mark in part.layer.listing(part.path):
                stored_at = join(part.path, name)
                if (entry := found.get(name)) is None:
                    entry = found[name] = self._entry(part.layer, join(folder.path, name), info, stored_at)
                    if entry.is_folder:
                        entry.parts = merging[name] = []
                        entry.below = path_below(folder.below, name, False)
                if (parts := merging.get(name)) is None:
                    continue
                below = path_below(part.below, name, mark) if stat.S_ISDIR(info.st_mode) else None
                if stat.S_ISDIR(info.st_mode):
                    parts.append(Part(part.layer, stored_at, below))
                if below is None or mark:
                    rest, entry.below = self._follow(below, self._depths[part.layer] + 1)
                    merging.pop(name).extend(rest)
        return found

    def may_hold_indexed(self, folder: Entry) -> bool:
        """Returns whether the index may replace a file that is somewhere in the folder."""
        return bool(folder.parts) and self._depths[folder.parts[0].layer] <= self._indexed_depth

    def indexed(self) -> Iterator[Entry]:
        """Yields the lower files that the index replaces, each after those of its folders that the top layer lacks."""
        top = self.folder("")
        pending: list[tuple[Entry, list[Entry]]] = [(top, [])] if top and self._index else []
        done: set[str] = set()
        while pending:
            folder, lower_folders = pending.pop()
            folder.parts = [part for part in folder.parts if self._depths[part.layer] <= self._indexed_depth]
            for entry in self.children(folder).values():
                if entry.is_indexed:
                    yield from (each for each in lower_folders if each.path not in done)
                    done.update(each.path for each in lower_folders)
                    yield entry
                elif entry.is_folder:
                    pending.append((entry, [] if entry.layer is self.layers[0] else [*lower_folders, entry]))

    def _entry(self, layer: Layer, path: str, info: os.stat_result, stored_at: str) -> Entry:
        may_be_indexed = 0 < self._depths[layer] <= self._indexed_depth and has_links(info)
        if may_be_indexed and (copy := self._index.get(layer.link_name(stored_at) or b"")):
            return dataclasses.replace(copy, path=path)
        return Entry(layer, path, info, stored_at, self)

    def _follow(self, path: str | None, depth: int) -> tuple[list[Part], str | None]:
        """Returns the parts of the folder that the layers from `depth` down show at `path`, and its path below them."""
        parts: list[Part] = []
        for layer in self.layers[depth:]:
            if path is None:
                break
            names, here = path.split("/") if path else [], ""
            below: str | None = ""
            for count, name in enumerate(names):
                if (found := layer.look_up(here := join(here, name))) is None:
                    below = path_below(below, "/".join(names[count:]), False)
                    break
                if not stat.S_ISDIR(found[0].st_mode):
                    return parts, None
                below = path_below(below, name, found[1])
            else:
                parts.append(Part(layer, path, below))
            path = below
        return parts, path


class Layers:
    """Opens each layer once, so that two stacks can be seen to share it."""

    def __init__(self, public_only: str | None = None) -> None:
        """`public_only` is a folder of the machine. A box can move its private folders, but not look into them."""
        self._opened: dict[str, Layer] = {}
        self._public_only = public_only

    def stack(self, paths: Sequence[str]) -> Stack:
        """`paths` go from the top down, and one that does not exist is empty."""
        return Stack([self._open(path) for path in paths if os.path.isdir(path)])

    def top(self, paths: Sequence[str]) -> Entry | None:
        """Returns the root of a stack."""
        return self.stack(paths).folder("")

    def _open(self, path: str) -> Layer:
        if path not in self._opened:
            self._opened[path] = Layer(path, public_only=path == self._public_only)
        return self._opened[path]


def join(folder: str, name: str) -> str:
    return f"{folder}/{name}" if folder and name else folder or name


def path_below(parent: str | None, name: str, mark: Mark) -> str | None:
    """Returns the path of the lower folder that a folder is merged with. `parent` is the same for its parent."""
    if isinstance(mark, str) and mark.startswith("/"):
        return mark[1:]
    return None if mark is True or parent is None else join(parent, mark or name)


def mark_for(parent: str | None, name: str, below: str | None) -> Mark:
    """Returns the mark with which `path_below` gives `below`."""
    if below == path_below(parent, name, False):
        return False
    return True if below is None else f"/{below}"


def index_folder(upper: str) -> str:
    return f"{os.path.dirname(upper)}/work/index"


def is_public(mode: int) -> bool:
    needed = stat.S_IROTH | (stat.S_IXOTH if stat.S_ISDIR(mode) else 0)
    return mode & needed == needed


def has_links(info: os.stat_result) -> bool:
    return info.st_nlink > 1 and not stat.S_ISDIR(info.st_mode) and not is_whiteout(info.st_mode)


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
