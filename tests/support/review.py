"""A folder under review, and work for a box to do in it."""

import subprocess

import pytest

from .server import ok
from .snapshots import LISTING

OWNERLESS = LISTING.replace(" %U:%G", "")
WORK = "echo more >> edited; rm -r removed old turns; mkdir -p turns new/deep; touch turns/in new/deep/x"


@pytest.fixture
def folder(tmp_path):
    for name in ("edited", "removed", "untouched", "old/deep/file", "old/other", "turns"):
        (tmp_path / "folder" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "folder" / name).write_text(f"{name}\n")
    return tmp_path / "folder"


def create_review_box(server, folder):
    return server.create(mounts=[{"source": str(folder), "target": "/w", "review": True}], workspace="/w")


def listing(folder):
    return subprocess.check_output(["bash", "-c", OWNERLESS], cwd=folder).decode(errors="replace").strip()


def apply_refusals(box, **body):
    """Applies the box's changes and returns the reason for each path that was refused."""
    return {each["path"]: each["reason"] for each in ok(box.post("/review/apply", **body))["refused"]}
