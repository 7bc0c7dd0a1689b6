"""Assembling a box's root file system.

The box can write to most of the paths involved, so every step goes by file descriptor and follows no symlink.
"""

import contextlib
import errno
import fcntl
import os
import stat
import subprocess
from collections.abc import Callable, Sequence
from typing import Any

from ....guest.shared import covers, mount_calls
from ....guest.shared.covers import locate
from ....guest.shared.inodes import closing
from ....guest.shared.locations import PINS
from . import host_view, kernel, machine, users
from .overlay import mount_overlay

_LOCATE = os.O_PATH | os.O_NOFOLLOW


def _fd_path(fd: int) -> str:
    return f"/proc/self/fd/{fd}"


def _parts(path: str) -> list[str]:
    return [part for part in path.split("/") if part]


def _exists(start: int, path: str) -> bool:
    try:
        return not stat.S_ISLNK(os.fstat(locate(start, path)).st_mode)
    except (FileNotFoundError, NotADirectoryError):
        return False


class Ownership:
    """Makes the owner of a host's folder appear as the box's user. Only a root server needs id maps for that."""

    def __init__(self, request: dict[str, Any], box_namespace: int, host_root: int) -> None:
        self._request, self._host_root = request, host_root
        # The box's own user namespace maps what the host's root owns to the box's root.
        self._id_maps = {} if any(request["user"]) else {(0, 0): box_namespace}

    def clone(self, folder: covers.Folder, origin: int, read_only: bool) -> int:
        """Returns a detached mount of `origin`, which is the folder itself or the source of one of its covers."""
        tree = mount_calls.clone_tree(origin)
        mount_calls.restrict_tree(tree, read_only=read_only)
        if self._request["privileged"]:
            with closing(locate(self._host_root, folder["source"])) as source:
                info = os.fstat(source)
            try:
                mount_calls.restrict_tree(tree, read_only=read_only, id_map=self._id_map(info.st_uid, info.st_gid))
            except OSError:
                if not read_only:  # what anyone may read is still of use
                    message = "its file system has no id-mapped mounts, which root needs. Run Deskbox as its owner"
                    raise OSError(errno.EOPNOTSUPP, message) from None
        return tree

    def _id_map(self, uid: int, gid: int) -> int:
        if (uid, gid) not in self._id_maps:
            ids = self._request["uids"], self._request["gids"]
            self._id_maps[uid, gid] = users.privileged_namespace(
                *map(users.owner_as, (uid, gid), self._request["user"], ids)
            )
        return self._id_maps[uid, gid]


class RootBuilder:
    """Applies the steps of a mount plan. It lives in a short-lived job, whose exit closes its file descriptors."""

    def __init__(self, path: str, request: dict[str, Any], box_namespace: int) -> None:
        self.warnings: list[str] = []
        self._path = path
        self._views = host_view.HostViews(f"{request['folder']}/views", box_namespace, request["skeleton"])
        self._privileged = request["privileged"]
        # The box's root, and the owner of its mounted folders, as this job knows them.
        self._owner, self._user = tuple(request["swap"]), (0, 0)
        if self._privileged:
            self._owner = request["uids"][0][1], request["gids"][0][1]
            self._user = self._owner[0] + request["user"][0], self._owner[1] + request["user"][1]
        self._host_root = os.open("/", _LOCATE)
        self._ownership = Ownership(request, box_namespace, self._host_root)
        self._root = os.open(path, _LOCATE)

    def apply(self, step: dict[str, Any]) -> None:
        steps: dict[str, Callable[..., None]] = {
            "overlay": self._overlay,
            "host_overlay": self._host_overlay,
            "bind": self._bind,
            "tmpfs": self._tmpfs,
            "volume": self._volume,
            "store": self._store,
        }
        try:
            steps[step.pop("kind")](**step)
        except OSError as error:
            problem = f"{step.get('source', step['target'])}: {error.strerror}"
            if not step.get("optional"):
                raise OSError(error.errno, problem) from None
            self.warnings.append(f"Boxes go without {problem}.")

    def _overlay(self, target: str, lower: list[str], layer: str, hide: Sequence[str] = ()) -> None:
        for name in ("upper", "work"):
            os.makedirs(f"{layer}/{name}", 0o755, exist_ok=True)
        os.chown(f"{layer}/upper", *self._owner)
        mount_overlay(lower, f"{layer}/upper", f"{layer}/work", _fd_path(self.mount_point(target, folder=True)))
        self._root = os.open(self._path, _LOCATE)
        try:
            self._hide(locate(self._root, target), hide, pin=True)
        except OSError as error:
            raise RuntimeError(f"protecting what is in {target}: {error.strerror}") from None

    def _host_overlay(self, target: str, lower: list[str], layer: str, hide: list[str], covered: list[str]) -> None:
        """Mounts the box's layers over the machine's own folder `target`. `lower` hides the paths in `covered`."""
        try:
            self._overlay(target, [*lower, *self._views.layers(os.path.basename(layer), target)], layer, hide=hide)
        except OSError as error:  # an ordinary user cannot stack a folder that has other mounts in it
            if target == "/usr":
                present = [path for path in covered if _exists(self._host_root, f"{target}/{path}")]
                self._bind(target, target, read_only=True, hide=hide + present)
                self.warnings.append(f"Boxes cannot write in /usr ({error.strerror}), so apt does not work in them.")
            else:
                self._overlay(target, lower, layer)
                self.warnings.append(f"Boxes go without the machine's {target} ({error.strerror}).")

    def _tmpfs(self, target: str, options: str, **contents: Any) -> None:
        location = _fd_path(self.mount_point(target, folder=True))
        options += ",uid={},gid={}".format(*self._owner)
        kernel.mount("tmpfs", location, "tmpfs", kernel.MS_NOSUID | kernel.MS_NODEV, options)
        if contents:
            machine.fill(locate(self._root, target), self._owner, **contents)

    def _volume(self, folder: str, target: str, read_only: bool) -> None:
        os.makedirs(folder, 0o700, exist_ok=True)
        lock = os.open(folder, os.O_RDONLY)
        fcntl.flock(lock, fcntl.LOCK_EX)  # another box may be starting with it
        if not os.path.exists(f"{folder}/files"):
            start = self.mount_point(target, folder=True)
            subprocess.run(["rm", "-rf", f"{folder}/draft"], check=False)
            kernel.run("cp", "-ax", f"{_fd_path(start)}/.", f"{folder}/draft", pass_fds=[start])
            os.rename(f"{folder}/draft", f"{folder}/files")
        os.close(lock)
        self._bind(f"{folder}/files", target, read_only)

    def _store(self, source: str, target: str) -> None:
        """Mounts a plain folder of the box's own, for what cannot lie on an overlay."""
        os.makedirs(source, 0o710, exist_ok=True)
        os.chown(source, *self._owner)
        self._bind(os.path.realpath(source), target, read_only=False)

    def _bind(
        self,
        source: str,
        target: str,
        read_only: bool,
        owned: bool = False,
        optional: bool = False,
        hide: Sequence[str] = (),
        **protections: Any,
    ) -> None:
        """Bind-mounts a host path. With `owned`, the source's owner appears as the box's user."""
        folder = {"source": source, "target": target, "covers": [], "pinned": [], **protections}
        origin = locate(self._host_root, source)
        info = os.fstat(origin)
        if stat.S_ISLNK(info.st_mode):
            raise OSError(errno.ELOOP, "it has become a symlink")
        if owned:
            tree = self._ownership.clone(folder, origin, read_only)
        else:
            mount_calls.restrict_tree(tree := mount_calls.clone_tree(origin), read_only=read_only)
        mount_calls.attach_tree(tree, self.mount_point(target, folder=stat.S_ISDIR(info.st_mode), owned=owned))
        try:
            self._hide(tree, hide)
            covers.cover(tree, folder, self._host_root, self._ownership.clone)
            if folder["pinned"]:
                covers.pin(locate(self._root, PINS), folder, self._host_root)
        except OSError as error:  # never optional: the mount is in place by now
            raise RuntimeError(f"protecting what is in {source}: {error.strerror}") from None

    def _hide(self, tree: int, paths: Sequence[str], *, pin: bool = False) -> None:
        """Covers the paths with something empty. With `pin`, their folders become mount points, which cannot move."""
        folders = {"/".join(parts[:end]) for parts in map(_parts, paths) for end in range(1, len(parts))}
        for path in sorted(folders) if pin else ():
            location = locate(tree, path)
            mount_calls.attach_tree(mount_calls.clone_tree(location), location)
        for path in sorted(paths, reverse=True):
            location = locate(tree, path)
            if stat.S_ISDIR(os.fstat(location).st_mode):
                covers.hide_folder(location)
            else:
                mount_calls.attach_tree(mount_calls.clone_tree(locate(self._root, "/.deskbox/empty")), location)

    def mount_point(self, path: str, *, folder: bool, owned: bool = False) -> int:
        """Opens a mount point, creating what is missing of it. With `owned`, that belongs to the box's user."""
        fd = self._root
        parts = _parts(path)
        for depth, name in enumerate(parts, 1):
            kind = stat.S_IFDIR if folder or depth < len(parts) else stat.S_IFREG
            with contextlib.suppress(FileNotFoundError):
                found = os.open(name, _LOCATE, dir_fd=fd)
                if stat.S_IFMT(os.fstat(found).st_mode) == kind:
                    fd = found
                    continue
                if os.fstat(fd).st_dev != os.fstat(self._root).st_dev:
                    raise OSError(errno.ENOTDIR, f"{name} is in the way of {path}")
                # The box put it there, and must still be able to start.
                os.rename(name, f"{name}.moved-{os.urandom(3).hex()}", src_dir_fd=fd, dst_dir_fd=fd)
            is_users = owned or os.fstat(fd).st_uid == self._user[0]
            self._create(fd, name, kind, self._user if is_users else self._owner)
            fd = os.open(name, _LOCATE, dir_fd=fd)
        return fd

    def _create(self, parent: int, name: str, kind: int, owner: tuple[int, ...]) -> None:
        def create() -> None:
            if kind == stat.S_IFDIR:
                os.mkdir(name, 0o755, dir_fd=parent)
            else:
                os.mknod(name, kind | 0o644, dir_fd=parent)

        try:
            create()
            os.chown(name, *owner, dir_fd=parent, follow_symlinks=False)
        except OSError as error:
            if error.errno != errno.EOVERFLOW:
                raise
            kernel.set_fs_ids(*self._user)  # an id-mapped mount has no name for the machine's root
            try:
                create()
            finally:
                kernel.set_fs_ids(0, 0)
