"""Helpers that call the snapshot routes."""

import pytest

from .server import Box, ok

# Everything about the files here that a snapshot keeps, in a form that two places can be compared by.
LISTING = r"""
find . -mindepth 1 \( -type d -printf '%p folder %m %U:%G\n' -o -printf '%p %y %m %U:%G %s %l\n' \) | LC_ALL=C sort
find . -type f -print0 | LC_ALL=C sort -z | xargs -0r md5sum
"""


def take(box, **body):
    return ok(box.post("/snapshots", **body))["id"]


def roll_back(box, snapshot, **body):
    return ok(box.post("/rollback", snapshot=snapshot, **body))


def fork(box, **body):
    return [Box(box.server, info) for info in ok(box.post("/fork", **body))["boxes"]]


def rename(old, new):
    """Returns a command that renames, and that does not fall back on copying as `mv` does."""
    return f"python3 -c 'import os, sys; os.rename(*sys.argv[1:])' {old} {new}"


def changes(box, route="/diff", **query):
    return {change["path"]: change["change"] for change in ok(box.get(route, **query))["changes"]}


def entries(folder):
    paths = (path for path in folder.rglob("*"))
    return {
        f"/workspace/{path.relative_to(folder)}": (path.lstat().st_mode, path.is_symlink() and path.readlink())
        + ((path.read_bytes(),) if path.is_file() else ())
        for path in paths
    }


def delete_snapshots(server):
    for snapshot in ok(server.owner.get("/v1/snapshots?all=true"))["snapshots"]:
        ok(server.owner.delete(f"/v1/snapshots/{snapshot['id']}"))


@pytest.fixture(autouse=True)
def clean_up_snapshots(shared_server):
    """Deletes the shared server's snapshots after each test of a module that imports it."""
    yield
    delete_snapshots(shared_server)
