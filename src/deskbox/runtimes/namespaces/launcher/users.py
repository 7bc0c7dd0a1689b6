"""User namespaces and their id maps."""

import contextlib
import itertools
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from . import kernel

IdMap = Sequence[Sequence[int]]
"""Rows of: first id inside, first id outside, count."""


def write_maps(pid: int, uids: IdMap, gids: IdMap) -> None:
    for name, rows in (("uid_map", uids), ("gid_map", gids)):
        Path(f"/proc/{pid}/{name}").write_text("".join("{} {} {}\n".format(*row) for row in rows))


@contextlib.contextmanager
def _process_in_new_namespace() -> Iterator[int]:
    (entered, tell_entered), (released, release) = os.pipe(), os.pipe()
    pid = os.fork()
    if pid == 0:
        try:
            os.close(release)
            kernel.unshare(kernel.NEW_USERS)
            os.write(tell_entered, b"\0")
            os.read(released, 1)
        except OSError as error:
            os.write(tell_entered, bytes([error.errno or 1]))
        finally:
            os._exit(0)
    os.close(tell_entered)
    os.close(released)
    try:
        if number := os.read(entered, 1)[0]:
            raise OSError(number, f"making a user namespace: {os.strerror(number)}")
        yield pid
    finally:
        os.close(entered)
        os.close(release)
        os.waitpid(pid, 0)


def privileged_namespace(uids: IdMap, gids: IdMap) -> int:
    with _process_in_new_namespace() as pid:
        write_maps(pid, uids, gids)
        return os.open(f"/proc/{pid}/ns/user", os.O_RDONLY)


def unprivileged_namespace(uids: IdMap, gids: IdMap) -> int:
    """Creates the namespace in which an ordinary user is root. Each box gets one of its own below it."""
    with _process_in_new_namespace() as pid:
        if len(uids) == 1:
            Path(f"/proc/{pid}/setgroups").write_text("deny")
            write_maps(pid, uids, gids)
        else:
            for program, rows in (("newuidmap", uids), ("newgidmap", gids)):
                kernel.run(program, str(pid), *(str(number) for row in rows for number in row))
        return os.open(f"/proc/{pid}/ns/user", os.O_RDONLY)


def swapped(ids: IdMap, other: int) -> IdMap:
    """Returns the map for an ordinary user's box, in which root and `other` have changed places.

    The user's outer namespace has mapped the ids already.
    """
    if other == 0:
        return [(inside, inside, count) for inside, _, count in ids]
    end = sum(count for _, _, count in ids)
    rows = [(0, other, 1), (1, 1, other - 1), (other, 0, 1), (other + 1, other + 1, end - other - 1)]
    return [row for row in rows if row[2] > 0]


def owner_as(owner: int, user: int, ids: IdMap) -> IdMap:
    """Returns the map for a mount in which the folder's owner appears as the box's `user`, owning what they create.

    Other ids stay as they are, except root's. The box must not create files as the host's root, so unless it is `user`,
    its root has the id that it has everywhere else.
    """
    ((_, base, count),) = ids
    special = sorted({0, min(owner, count), user, count})
    others = [(low + 1, base + low + 1, high - low - 1) for low, high in itertools.pairwise(special)]
    root = [(base, base, 1)] if user and owner != base else []
    return [(owner, base + user, 1), *root, *(row for row in others if row[2] > 0)]


def swap_owners(folder: str, uid: int, gid: int) -> None:
    """Gives what root owns below `folder` to `uid` and `gid`, and what they own to root."""
    done = set()
    for _, folders, files, fd in os.fwalk(folder):
        for name in (*folders, *files):
            info = os.lstat(name, dir_fd=fd)
            owner = {0: uid, uid: 0}.get(info.st_uid, -1), {0: gid, gid: 0}.get(info.st_gid, -1)
            if (info.st_dev, info.st_ino) not in done:
                os.chown(name, *owner, dir_fd=fd, follow_symlinks=False)
            if info.st_nlink > 1:
                done.add((info.st_dev, info.st_ino))
