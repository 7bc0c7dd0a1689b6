"""Changing the mounts of a box that exists: who may, what is refused, and what review mode keeps."""

# ruff: noqa: F811

import shutil

import pytest

from ..support.mounts import change, mount, targets
from ..support.review import create_review_box, folder  # noqa: F401
from ..support.sdk import client, variant  # noqa: F401
from ..support.server import Box, ok, refused
from ..support.snapshots import changes, clean_up_snapshots, roll_back, take  # noqa: F401
from ..support.timeline import as_agent, summaries


def test_only_the_owner_mounts_and_an_agents_fork_gets_nothing(server, folder):
    box = Box(server, ok(server.agent.post("/v1/boxes")))
    refused(as_agent(box, "/mounts", "PATCH", add=[{"source": str(folder)}]), 403, "forbidden")
    assert ok(mount(box, folder, "/w", read_only=True))["notes"] == [
        "An agent created this box, and can use what it mounts."
    ]
    refused(as_agent(box, "/mounts", "PATCH", remove=["/w"]), 403, "forbidden")
    assert ok(as_agent(box, "/fork"))["boxes"][0]["mounts"] == []
    ok(change(box, remove=["/w"]))
    told = [line for line in summaries(box) if "mounted" in line]
    assert told == [f"person: mounted {folder} at /w", f"person: unmounted {folder} from /w"]


def test_a_refused_change_does_not_even_restart_the_box(server, folder, tmp_path):
    box = server.create(mounts=[{"source": str(folder), "target": "/w"}])
    box.output(f"touch /file /run/same-run; ln -s /tmp /link; ln -s {tmp_path} /w/planted")
    for response, status, code, words in (
        (mount(box, folder / "absent", "/a"), 400, "invalid_request", "not a directory or file"),
        (mount(box, server.home, "/a"), 400, "invalid_request", "own state"),
        (mount(box, folder / "planted", "/a"), 400, "invalid_request", "could have made it"),
        (mount(box, folder / "edited", "/a"), 400, "invalid_request", "read-only"),
        (mount(box, folder, "/proc/a"), 400, "invalid_request", "needs its own"),
        (mount(box, folder, "/w"), 409, "already_exists", "Unmount it first"),
        (mount(box, folder, "/file"), 400, "invalid_request", "/file is a file"),
        (mount(box, folder, "/link/a"), 400, "invalid_request", "/link is a symlink"),
        (mount(box, folder / "edited", "/tmp", read_only=True), 400, "invalid_request", "/tmp is a folder"),
        (change(box, remove=["/a"]), 404, "not_found", "mounts are at /w"),
        (change(box, remove=["/w"], workspace="/w"), 400, "invalid_request", "workspace must be"),
        (change(box), 400, "invalid_request", "Name a mount"),
        (change(server.default, remove=[str(server.workspace)]), 400, "unsupported", "--root"),
    ):
        assert words in refused(response, status, code)
    ok(box.post("/pause"))
    refused(change(box, remove=["/w"]), 409, "box_paused")
    ok(box.post("/resume"))
    assert (box.succeeds("test -e /run/same-run"), targets(box)) == (True, ["/w"])


def test_a_review_mount_goes_only_when_its_changes_are_applied_or_discarded(server, folder):
    box = create_review_box(server, folder)
    box.start("trap 'echo late > /w/late; exit' TERM; echo up; sleep 600 & wait")
    assert "deskbox apply" in refused(change(box, remove=["/w"]), 409, "in_use")
    assert box.output("cat late") == "late"
    snapshot = ok(change(box, remove=["/w"], discard=True))["notes"][0].rstrip(".").split()[-1]
    ok(mount(box, folder, "/w", review=True))
    assert (changes(box, "/review"), (folder / "late").exists()) == ({}, False)
    roll_back(box, snapshot)
    assert ok(box.post("/review/apply"))["applied"] == ["/w/late"]
    ok(change(box, remove=["/w"]))
    assert (folder / "late").read_text() == "late\n"


def test_snapshots_work_across_a_new_review_mount_and_one_whose_folder_is_gone_can_be_removed(server, folder):
    box = server.create()
    before = take(box)
    ok(box.post("/stop"))
    ok(mount(box, folder, "/w", review=True))
    roll_back(box, before)
    take(box)
    ok(box.post("/start"))
    shutil.rmtree(folder)
    assert "--discard" in refused(change(box, remove=["/w"]), 409, "mount_replaced")
    ok(change(box, remove=["/w"], discard=True))
    assert box.output("ls /w") == ""


def test_the_command_line_says_that_the_box_restarted(server, box, folder):
    done = server.cli("mount", box.name, "--workspace", ".:ro", cwd=folder)
    assert done.stdout == f"{box.name} mounts {folder}, and was restarted\n"
    assert f"Commands now start in {folder}.\nEvery agent token can use this box" in done.stderr
    assert box.output("! touch new && cat edited") == "edited"
    ok(box.post("/stop"))
    assert server.cli("unmount", box.name, ".", cwd=folder).stdout == f"{box.name} no longer mounts {folder}\n"


@pytest.mark.anyio
async def test_the_sdk_mounts_and_unmounts(client, folder):
    box = await client.boxes.create()
    assert (await box.mount(folder, workspace=True)).restarted
    assert (await box.run("cat edited")).stdout == "edited\n"
    assert (await box.unmount(folder)).box.mounts == []
