"""Review mounts: a box's changes reach the host only when the owner applies them."""

# ruff: noqa: F811

import os

import pytest

from ..support.review import (
    OWNERLESS,
    WORK,
    apply_refusals,
    create_review_box,
    folder,  # noqa: F401
    listing,
)
from ..support.server import ok, refused
from ..support.snapshots import delete_snapshots, roll_back, take


@pytest.fixture
def box(server, folder):
    yield create_review_box(server, folder)
    delete_snapshots(server)


WORK += "; ln -s edited link"


def test_files_changed_on_the_host_meanwhile_are_not_overwritten(box, folder):
    box.output("echo box | tee edited both untouched; rm -r removed old")
    snapshot = take(box)
    (folder / "edited").write_text("person\n")
    (folder / "both").write_text("person\n")
    (folder / "old/precious").write_text("person\n")
    (folder / "removed").write_text("person\n")
    (folder / "untouched").unlink()
    conflicts = {f"/w/{name}" for name in ("edited", "both", "old/precious", "removed", "untouched")}
    for change_of_view in (lambda: None, lambda: ok(box.post("/stop")), lambda: roll_back(box, snapshot)):
        change_of_view()
        ok(box.post("/start"))
        assert {each["path"] for each in ok(box.get("/review"))["changes"] if each["changed_on_host"]} == conflicts
    assert apply_refusals(box).keys() == conflicts | {"/w/old"}
    assert {path.read_text() for path in folder.rglob("*") if path.is_file()} == {"person\n", "turns\n"}
    assert apply_refusals(box, paths=["edited"], overwrite=True) == {}
    assert (folder / "edited").read_text() == "box\n"


def test_a_file_that_the_machine_has_open_for_writing_is_neither_replaced_nor_removed(box, folder):
    box.output("echo box > edited; rm removed")
    with (folder / "edited").open("a"), (folder / "removed").open("a"):
        refusals = apply_refusals(box, overwrite=True)
    assert [path for path, reason in refusals.items() if "open for writing" in reason] == ["/w/edited", "/w/removed"]
    assert apply_refusals(box) == {}
    assert listing(folder) == box.output(OWNERLESS)


def test_only_what_the_person_saw_is_applied(box, folder):
    writer = 'import mmap; m = mmap.mmap((f := open("edited", "r+b")).fileno(), 0)\nfor w in b"fine", b"evil": '
    process = box.start(f"python3 -c '{writer}m[:4] = w; print(flush=True); input()'", keep_stdin_open=True)
    seen = {each["path"]: each["version"] for each in ok(box.get("/review", patch=True))["changes"]}
    ok(box.post(f"/processes/{process['id']}/stdin", data="\n"))
    box.output("until grep -q evil edited; do sleep 0.01; done; touch extra")
    assert "since you looked" in apply_refusals(box, seen=seen)["/w/edited"]
    assert ((folder / "edited").read_text(), (folder / "extra").exists()) == ("edited\n", False)
    assert (
        apply_refusals(
            box, seen={each["path"]: each["version"] for each in ok(box.get("/review", patch=True))["changes"]}
        )
        == {}
    )
    assert (folder / "edited").read_text() == "eviled\n"


def test_a_mount_inside_another_is_applied_to_its_own_folder(server, folder, tmp_path):
    (inner := tmp_path / "inner").mkdir()
    mounts = [{"source": str(s), "target": t, "review": True} for s, t in ((folder, "/w"), (inner, "/w/old"))]
    box = server.create(mounts=mounts)
    box.output("touch /w/old/Makefile")
    done = ok(box.post("/review/apply"))
    assert (done["refused"], len(done["hazards"]), os.listdir(inner)) == ([], 1, ["Makefile"])


def test_nothing_is_written_through_a_symlink_and_files_that_would_run_are_held_back(box, folder, tmp_path):
    (outside := tmp_path / "outside").mkdir()
    (outside / "file").write_text("canary")
    box.output(
        f"echo box > old/deep/file; ln -s {outside} away; mkdir -p .git/hooks;"
        "echo evil | tee .git/hooks/pre-commit .ENVRC;"
        "echo all: > Makefile; mkfifo pipe;"
        "ln -s . ...; ln -s .../.. out; ln -s old .husky; mkdir bare; touch bare/HEAD"
    )
    os.rename(folder / "old/deep", tmp_path / "moved")
    (folder / "old/deep").symlink_to(outside)
    done = ok(box.post("/review/apply"))
    assert {each["path"].removeprefix("/w/") for each in done["refused"]} == {
        *("old/deep", "old/deep/file", "away", ".git/hooks/pre-commit", ".ENVRC", "pipe", "out", ".husky", "bare/HEAD"),
        *(".git", ".git/hooks"),  # a new repository is applied whole or not at all
    }
    assert done["hazards"] == [{"path": "/w/Makefile", "reason": "building runs it"}]
    assert "pre-commit: git runs it as a hook" in box.server.cli("diff", "-b", box.name).stderr
    assert apply_refusals(box, trust=True, overwrite=True).keys() == {"/w/pipe"}
    assert ((outside / "file").read_text(), (folder / "old/deep/file").read_text()) == ("canary", "box\n")


def test_a_discard_drops_what_is_named_and_can_be_undone(box, folder):
    before = listing(folder)
    box.output(f"{WORK}; mkdir old; touch old/fresh")
    worked = box.output(OWNERLESS)
    previous = ok(box.post("/review/discard", paths=["edited", "old/deep/file", "new"]))["previous"]
    assert (
        box.output("cat edited; find old new -type f | sort; test ! -e removed") == "edited\nold/deep/file\nold/fresh"
    )
    assert box.server.cli("discard", "-b", box.name).returncode == 0
    assert (box.output(OWNERLESS), listing(folder)) == (before, before)
    roll_back(box, previous)
    assert box.output(OWNERLESS) == worked


@pytest.mark.anyio
async def test_a_projects_own_box_is_reviewed_too_and_found_by_its_folder(server, folder):
    server.env["DESKBOX_REVIEW"] = "true"
    try:
        async with server.mcp("stdio", stdio_flags=(), cwd=folder) as agent:
            await agent.call_tool("WriteFile", {"path": "edited", "content": "new\n"})
    finally:
        del server.env["DESKBOX_REVIEW"]
    assert (folder / "edited").read_text() == "edited\n"
    assert server.cli("apply", cwd=folder / "old").stdout == "1 applied, 0 refused\n"
    assert (folder / "edited").read_text() == "new\n"
    for _ in range(2):
        create_review_box(server, folder / "old")
    assert "Name one with -b" in server.cli("diff", cwd=folder / "old").stderr


def test_a_folder_that_cannot_be_reviewed_is_refused(server, folder):
    for mount, words in (
        ({"source": str(folder / "edited")}, "takes a folder"),
        ({"source": str(server.folder)}, "holds DESKBOX_HOME"),
    ):
        response = server.owner.post("/v1/boxes", json={"mounts": [mount | {"review": True}]})
        assert words in refused(response, 400, "invalid_request")
    response = server.owner.post(
        "/v1/boxes", json={"runtime": "host", "mounts": [{"source": str(folder), "review": True}]}
    )
    refused(response, 400, "unsupported")
    assert "no folder under review" in refused(server.create().post("/review/apply"), 400, "invalid_request")
