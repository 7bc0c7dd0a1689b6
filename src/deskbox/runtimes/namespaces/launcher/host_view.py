"""A read-only view of one of the machine's folders, in which a box's root owns what the machine's root does.

An id-mapped mount alone would let the box read root's private files. So it is the lower layer of an overlay that was
mounted as nobody, and the kernel checks each access to that layer against the rights of whoever mounted the overlay.
"""

import os

from . import kernel

# An id that owns nothing, in a box or outside.
_NOBODY = (1 << 32) - 2


def mount(source: str, folder: str, id_map: int) -> str:
    """Mounts the view below `folder`, and returns its path. `id_map` is a user namespace with the boxes' ids."""
    mapped, empty, view = (f"{folder}/{name}" for name in ("mapped", "empty", "view"))
    for path in (mapped, empty, view):
        os.makedirs(path, 0o755, exist_ok=True)
    tree = kernel.clone_tree(os.open(source, os.O_PATH), recursive=False)
    kernel.restrict_tree(tree, read_only=True, id_map=id_map)
    kernel.attach_tree(tree, os.open(mapped, os.O_PATH))
    # An overlay with no upper layer needs two lower ones.
    lower, other, target = (f"/proc/self/fd/{os.open(path, os.O_PATH)}" for path in (mapped, empty, view))
    kernel.set_fs_ids(_NOBODY, _NOBODY)  # this also drops the capabilities that override a file's mode
    try:
        kernel.mount("overlay", target, "overlay", kernel.MS_RDONLY, f"lowerdir={lower}:{other}")
    finally:
        kernel.set_fs_ids(0, 0)
    return view
