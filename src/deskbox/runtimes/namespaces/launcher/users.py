"""User namespaces and their id maps."""

import contextlib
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


def owner_as_root(owner: int, ids: IdMap) -> IdMap:
    """Returns the map for a mount in which the folder's owner appears as the box's root, owning what it creates.

    Other ids stay as they are, except the host's root, under whose id the box must not create files.
    """
    ((_, base, count),) = ids
    if owner == 0:
        return ids
    others = [(1, base + 1, min(owner, count) - 1), (owner + 1, base + owner + 1, count - owner - 1)]
    return [(owner, base, 1), *(row for row in others if row[2] > 0)]
