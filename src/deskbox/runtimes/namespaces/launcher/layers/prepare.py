"""Readying layers for an overlay with `trusted.*` attributes. Each step can be interrupted, and then done again."""

import contextlib
import dataclasses
import fcntl
import os
import stat

from .....guest.shared.inodes import closing
from . import marks
from .builder import Builder, delete
from .stack import Entry, Layer, Layers, has_links, index_folder


def stored_layer(path: str) -> None:
    """Converts a layer of an image or a snapshot. Boxes that an older server started may have it mounted."""
    with closing(os.open(path, os.O_RDONLY | os.O_DIRECTORY)) as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # another box may be starting with it
        layer = Layer(os.path.realpath(path))
        if layer.format not in (None, marks.LIVE):
            return
        link_names, named = marks.LinkNames(), set()
        for inner, info, mark in layer.walk():
            if stat.S_ISDIR(info.st_mode) and layer.format is None:
                with layer.named(inner) as name:
                    if mark:
                        os.setxattr(name, marks.OPAQUE, b"y", follow_symlinks=False)
                    _remove_attributes(name, marks.USER_PREFIX, keep=marks.USER_OPAQUE)  # plain overlays need that
            if has_links(info) and info.st_ino not in named:
                named.add(info.st_ino)
                with layer.named(inner) as name:
                    link_names.assign(name)
        os.setxattr(lock, marks.FORMAT, link_names.format)


def live_layer(path: str) -> None:
    """Converts the layer of a box that is not running."""
    layer = Layer(os.path.realpath(path))
    found = list(layer.walk())
    for inner in (inner for inner, _, mark in found if mark):
        with layer.named(inner) as name:
            os.setxattr(name, marks.OPAQUE, b"y", follow_symlinks=False)
    os.setxattr(path, marks.FORMAT, marks.LIVE)
    # The box would now see the old attributes as its own.
    for inner in ("", *(inner for inner, _, _ in found)):
        with layer.named(inner) as name:
            _remove_attributes(name, marks.USER_PREFIX)


def empty_index(upper: str, lower: list[str]) -> None:
    """Links each file of the index into `upper` under all of its names, after which nothing rests on file handles."""
    index, view = index_folder(upper), Layers().stack([os.path.realpath(each) for each in (upper, *lower)])
    draft, own = f"{index}.draft", view.layers[0]
    if os.path.lexists(draft):
        delete(draft)
    for entry in view.indexed():
        folder, _, name = entry.path.rpartition("/")
        with own.opened(folder) as parent:
            times = os.fstat(parent)
            if entry.is_folder:
                _copy_folder(entry, draft)
                os.rename(draft, name, dst_dir_fd=parent)
            else:
                os.link(entry.stored_at, name, src_dir_fd=entry.layer.fd, dst_dir_fd=parent, follow_symlinks=False)
            os.utime(parent, ns=(times.st_atime_ns, times.st_mtime_ns))
    for copy in own.index.values():
        _remove_attributes(f"{index}/{copy.stored_at}", "trusted.overlay.")
    if os.path.isdir(index):
        delete(index)
    with contextlib.suppress(OSError):  # it ties the layer to the inode of the one under it
        os.removexattr(upper, marks.ORIGIN)


def _copy_folder(entry: Entry, target: str) -> None:
    builder = Builder(target)
    builder.add(dataclasses.replace(entry, path=""))
    builder.finish()


def _remove_attributes(path: str, prefix: str, keep: str = "") -> None:
    for name in os.listxattr(path, follow_symlinks=False):
        if name.startswith(prefix) and name != keep:
            os.removexattr(path, name, follow_symlinks=False)
