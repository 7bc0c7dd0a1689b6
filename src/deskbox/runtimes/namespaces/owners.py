"""Who owns a box's mounted folders: the user that it was asked to run as, or else root.

A root server gives them to that user with id-mapped mounts. An ordinary user cannot make those, and is the real owner
of the folders, so the box's id map swaps that user with root instead. The box's files on disk then carry swapped ids,
and so the swap is settled at its first start, and passes to its snapshots and their forks.
"""

import contextlib
import dataclasses
import os
from pathlib import Path

from ...base.state_file import StateFile
from ...guest.shared import accounts
from ...guest.shared.accounts import User
from ...guest.shared.inodes import closing
from ...guest.shared.protocol import GuestError
from ..box_config import BoxConfig
from ..local import GUEST_LOG
from . import system_accounts
from .ids import COUNT, Ids
from .launcher import kernel

Swap = tuple[int, int]
"""The uid and the gid that have changed places with root's."""
NO_SWAP = 0, 0

_FORMAT = 1


@dataclasses.dataclass(frozen=True)
class Owner:
    name: str = "root"
    uid: int = 0
    gid: int = 0
    home: str = "/root"
    swap: Swap = NO_SWAP

    @property
    def ids(self) -> tuple[int, int]:
        return self.uid, self.gid


def find(box: BoxConfig, ids: Ids, layers: list[Path], on_host_image: bool) -> Owner:
    """Returns the owner. `layers` are the root folders of the box's snapshot and image, from the top down."""
    user = None if ids.single_user or not box.user else _find_user(box.user, layers, on_host_image)
    swap = recorded_swap(box.folder)
    if swap is None and user and box.mounts and not ids.privileged and not (box.folder / GUEST_LOG).exists():
        record_swap(box.folder, swap := (user.uid, user.gid))
    return Owner(user.name, user.uid, user.gid, user.home, swap or NO_SWAP) if user else Owner(swap=swap or NO_SWAP)


def recorded_swap(folder: Path) -> Swap | None:
    stored = StateFile(folder / "owner.json", _FORMAT).read()
    return (stored["swap"][0], stored["swap"][1]) if stored else None


def record_swap(folder: Path, swap: Swap) -> None:
    StateFile(folder / "owner.json", _FORMAT).save({"swap": swap})


def _find_user(text: str, layers: list[Path], on_host_image: bool) -> User | None:
    """Returns the user as the guest will find or make them. None is root, or a user that the guest will refuse."""
    default_passwd, default_groups = system_accounts.tables() if on_host_image else ([], [])
    passwd = accounts.parse(_read(layers, "etc/passwd"), 7) or default_passwd
    groups = accounts.parse(_read(layers, "etc/group"), 4) or default_groups
    if new := accounts.new_user(text.partition(":")[0], passwd, groups):
        passwd, groups = [*passwd, new.passwd_line.split(":")], [*groups, [new.name, "x", str(new.gid), ""]]
    try:
        user = accounts.look_up(text, passwd, groups)
    except GuestError:
        return None
    return user if 0 < user.uid < COUNT and user.gid < COUNT else None


def _read(layers: list[Path], path: str) -> bytes:
    """Returns the topmost file at `path`. A box may have written it, so no symlink is followed."""
    for layer in layers:
        with (
            contextlib.suppress(OSError),
            closing(os.open(layer, os.O_PATH)) as top,
            closing(kernel.open_beneath(top, path, os.O_RDONLY | os.O_NONBLOCK)) as fd,
        ):
            return os.read(fd, accounts.MAX_FILE_BYTES)
    return b""
