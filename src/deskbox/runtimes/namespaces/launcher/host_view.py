"""The lower layers through which a box can write over a folder that the machine's root owns.

Under root, that is an id-mapped mount. Alone, it would let the box read root's private files. So it is the lower layer
of an overlay that was mounted as nobody, and the kernel checks each access against the rights of whoever mounted that.

Otherwise it is a skeleton above the machine's folder: a copy of its folders, with no files, which the box's root owns.
There are tens of thousands, so they are kept in memory, in a mount namespace that holds nothing else.
"""

import contextlib
import os
import stat
from collections.abc import Mapping

from ....guest.shared import mount_calls
from . import kernel

# An id that owns nothing, in a box or outside.
_NOBODY = (1 << 32) - 2


class HostViews:
    """Mounts the layers below `folder`, in this process's own mount namespace."""

    def __init__(self, folder: str, id_map: int | None, skeleton: int | None) -> None:
        """`id_map` is a user namespace with the boxes' ids, and `skeleton` the result of `make_skeleton`."""
        self._folder, self._id_map, self._has_skeleton = folder, id_map, skeleton is not None
        os.makedirs(folder, exist_ok=True)
        kernel.mount("tmpfs", folder, "tmpfs", 0, "mode=755")
        # Without this, mounting a folder that holds DESKBOX_HOME would bring these layers along.
        kernel.mount(folder, folder, None, kernel.MS_UNBINDABLE)
        if skeleton is not None:
            own = os.open("/proc/self/ns/mnt", os.O_RDONLY)
            os.mkdir(f"{folder}/skeleton")
            mount_calls.setns(skeleton)
            tree = mount_calls.clone_tree(os.open("/", os.O_PATH))
            mount_calls.setns(own)
            mount_calls.attach_tree(tree, os.open(f"{folder}/skeleton", os.O_PATH))

    def layers(self, name: str, source: str) -> list[str]:
        """Returns the layers that show the machine's folder `source`, from the top down."""
        if self._has_skeleton:
            return [*filter(os.path.isdir, [f"{self._folder}/skeleton/{name}"]), source]
        mapped, empty, view = f"{self._folder}/{name}-mapped", f"{self._folder}/{name}-empty", f"{self._folder}/{name}"
        for path in (mapped, empty, view):
            os.makedirs(path, 0o755, exist_ok=True)
        kernel.mount("tmpfs", empty, "tmpfs", 0, "mode=755")  # an overlay takes no layer from an unbindable mount
        tree = mount_calls.clone_tree(os.open(source, os.O_PATH), recursive=False)
        mount_calls.restrict_tree(tree, read_only=True, id_map=self._id_map)
        mount_calls.attach_tree(tree, os.open(mapped, os.O_PATH))
        # An overlay with no upper layer needs two lower ones.
        lower, other, target = (f"/proc/self/fd/{os.open(path, os.O_PATH)}" for path in (mapped, empty, view))
        kernel.set_fs_ids(_NOBODY, _NOBODY)  # this also drops the capabilities that override a file's mode
        try:
            kernel.mount("overlay", target, "overlay", kernel.MS_RDONLY, f"lowerdir={lower}:{other}")
        finally:
            kernel.set_fs_ids(0, 0)
        return [view]


def make_skeleton(sources: Mapping[str, tuple[str, int]], owner: tuple[int, int], stage: str) -> int:
    """Makes this process's mount namespace a skeleton, and returns it. `sources` has each folder and depth by name."""
    namespace = os.open("/proc/self/ns/mnt", os.O_RDONLY)
    tops = {source for source, _ in sources.values()}
    folders = {name: _folders_below(source, depth, tops) for name, (source, depth) in sources.items()}
    kernel.mount("tmpfs", stage, "tmpfs", 0, "mode=755,nr_inodes=0,uid={},gid={}".format(*owner))
    os.chdir(stage)
    kernel.set_fs_ids(*owner)
    os.umask(0)
    for name, found in folders.items():
        for path, mode in (("", 0o755), *found):
            os.mkdir(f"{name}/{path}", mode)
    kernel.make_root_of_current_folder()
    return namespace


def _folders_below(top: str, depth: int, skipped: set[str]) -> list[tuple[str, int]]:
    """Returns the paths and modes of the folders below `top` that every user may read, each after its parent."""
    found: list[tuple[str, int]] = []
    level = [""]
    for _ in range(depth):
        start = len(found)
        for folder in level:
            with contextlib.suppress(OSError), os.scandir(f"{top}/{folder}") as entries:
                modes = {each.name: each.stat().st_mode for each in entries if each.is_dir(follow_symlinks=False)}
                found += ((f"{folder}{name}/", stat.S_IMODE(mode)) for name, mode in modes.items() if mode & 5 == 5)
        level = [path for path, _ in found[start:] if f"{top}/{path[:-1]}" not in skipped]
    return found
