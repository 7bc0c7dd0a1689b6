"""Review mounts: a box's changes reach the host only when the owner applies them."""

# ruff: noqa: F811

import os
import subprocess

import pytest

from ..support.beds import DEADLINE, eventually
from ..support.git import git
from ..support.review import (
    OWNERLESS,
    WORK,
    apply_refusals,
    create_review_box,
    folder,  # noqa: F401
    listing,
)
from ..support.server import Box, ok, refused
from ..support.snapshots import changes, delete_snapshots, roll_back, take
from ..support.timeline import as_agent, summaries


@pytest.fixture
def box(server, folder):
    yield create_review_box(server, folder)
    delete_snapshots(server)


WORK += "; ln -s edited link"
COMMIT = "git -c user.name=Box -c user.email=box@example.test commit -qam"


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


def test_the_person_works_beside_a_running_box(box, folder):
    watcher = box.start("touch untouched; echo up; until grep -q person untouched; do sleep 0.01; done; cat new")
    for name in ("new", "untouched"):
        (folder / name).write_text("person\n")
    assert box.finish(watcher)["process"]["exit_code"] == 0
    assert changes(box, "/review") == {}


def test_overwrite_and_discard_act_only_on_what_diff_showed(box, folder):
    def cli(*args):
        return box.server.cli(*args, "-b", box.name)

    box.output("echo box | tee edited removed turns")
    sleeper = box.start("echo up; exec sleep 600")
    for name in ("edited", "removed"):
        (folder / name).write_text("shown\n")
    assert "-shown\n+box" in cli("diff").stdout
    (folder / "edited").write_text("not shown\n")
    box.output("echo unseen | tee turns new")
    done = cli("apply", "--overwrite")
    assert (done.returncode, done.stdout) == (1, "1 applied, 2 refused\n")
    assert "/w/edited: it changed on this machine since you looked" in done.stderr
    assert [(folder / name).read_text() for name in ("edited", "removed")] == ["not shown\n", "box\n"]
    done = cli("discard")
    assert (done.returncode, "1 change that you have not been shown" in done.stderr) == (1, True)
    assert box.output("cat edited turns new") == "not shown\nunseen\nunseen"
    assert ok(box.get(f"/processes/{sleeper['id']}"))["exit_code"] is None


def test_a_discard_after_an_empty_diff_says_that_it_discarded_nothing(box):
    assert box.server.cli("diff", "-b", box.name).returncode == 0
    box.output("touch new")
    done = box.server.cli("discard", "--yes", "-b", box.name)
    assert (done.returncode, done.stdout, changes(box, "/review")) == (1, "nothing discarded\n", {"/w/new": "added"})


def test_deleting_a_protected_path_waits_for_trust(server, folder):
    for name in (".claude/settings.json", ".envrc", "node_modules/package/.vscode/settings.json"):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text("{}\n")
    box = create_review_box(server, folder)
    box.output("rm -r .claude .envrc node_modules")
    assert {x["path"] for x in ok(box.get("/review"))["changes"] if x["needs_trust"]} >= {"/w/.envrc"}
    assert apply_refusals(box).keys() == {"/w/.claude", "/w/.claude/settings.json", "/w/.envrc"}
    assert apply_refusals(box, trust=True) == {}
    assert not (folder / ".claude").exists()


def test_a_plain_apply_asks_a_terminal_about_what_diff_did_not_show(box, folder):
    box.output("touch shown")
    box.server.cli("diff", "-b", box.name)
    box.output("touch later")
    ours, theirs = os.openpty()
    os.write(ours, b"n\n")
    argv = [*box.server.program, "apply", "-b", box.name]
    done = subprocess.run(argv, env=box.server.env, stdin=theirs, stderr=theirs, timeout=DEADLINE, check=False)
    os.close(theirs)
    assert (done.returncode, (folder / "shown").exists(), (folder / "later").exists()) == (1, False, False)
    asked = os.read(ours, 1000)
    os.close(ours)
    assert (b"/w/later" in asked, b"/w/shown" in asked) == (True, False)


def test_without_a_listing_a_terminal_is_asked_and_a_script_is_not(box):
    box.start("exec 3> log; echo up; exec sleep 600")
    ours, theirs = os.openpty()
    argv = [*box.server.program, "discard", "-b", box.name]
    with subprocess.Popen(argv, env=box.server.env, stdin=theirs, stderr=theirs) as asking:
        os.close(theirs)
        shown = b""
        while b"[y/N]" not in shown:
            shown += os.read(ours, 1000)
        box.output("touch later")
        os.write(ours, b"y\n")
        assert (asking.wait(DEADLINE), b"added    /w/log" in shown) == (1, True)
    assert b"/w/log: a program in the box has it open" in os.read(ours, 1000)
    os.close(ours)
    assert changes(box, "/review") == {"/w/log": "added", "/w/later": "added"}
    assert ok(box.post("/review/discard"))["refused"] == []
    assert changes(box, "/review") == {}


def test_commits_are_applied_or_discarded_with_everything_or_as_dot_git(server, folder):
    for args in (("init", "-q"), ("add", "."), ("commit", "-qm", "first")):
        git(folder, *args)
    box, commit = create_review_box(server, folder), "git -c user.name=Box -c user.email=box@example.test commit -qam"
    box.output(f"echo box > edited; {commit} second")
    seen = {each["path"]: each["version"] for each in ok(box.get("/review"))["changes"]}
    assert ok(box.post("/review/apply", paths=["edited"]))["applied"] == ["/w/edited"]
    assert "have not been applied" in refused(box.request("DELETE"), 409, "in_use")
    box.output(f"{commit} third --allow-empty")
    assert "changed since you looked" in apply_refusals(box, seen=seen)["/w/.git"]
    done = ok(box.post("/review/apply", paths=[".git"]))
    assert (done["applied"], "moved from" in done["notes"][0]) == (["/w/.git"], True)
    box.output(f"echo again > edited; {commit} fourth")
    ok(box.post("/review/discard"))
    assert box.output("git status -s; git log --format=%s") == "third\nsecond\nfirst"
    assert git(folder, "status", "-s") + git(folder, "log", "--format=%s") == "third\nsecond\nfirst\n"
    delete_snapshots(server)


def test_a_live_boxs_guarded_paths_wait_for_trust(server, folder):
    (folder / ".envrc").write_text("one\n")
    (folder / ".env").write_text(secret := "API_KEY=sk-test-4f9a8b7c6d5e4f3a2b1c0d9e8f7a6b5c\n")
    box = server.create(mounts=[{"source": str(folder), "target": "/w"}], workspace="/w")
    box.output("echo two >> .envrc; echo PORT=1 >> .env")
    listed = ok(box.get("/review", patch=True))["changes"]
    assert {each["path"]: each["needs_trust"] for each in listed} == {"/w/.env": True, "/w/.envrc": True}
    patches = "".join(each["patch"] for each in listed)
    assert ("+PORT=1" in patches, secret in patches) == (True, False)
    assert apply_refusals(box).keys() == {"/w/.env", "/w/.envrc"}
    assert apply_refusals(box, trust=True) == {}
    box.output("echo three >> .envrc")
    assert [(folder / name).read_text() for name in (".envrc", ".env")] == ["one\ntwo\n", f"{secret}PORT=1\n"]
    ok(box.post("/review/discard"))
    assert box.output("cat .envrc; ! grep sk-test-4f9a .env") == "one\ntwo"
    delete_snapshots(server)


def test_deleting_a_box_does_not_silently_lose_unapplied_work(server, folder):
    mounts = [{"source": str(folder), "target": "/w", "review": True}]
    box = server.create(mounts=mounts, workspace="/w", shared=True)
    box.output("echo work > edited")
    assert "--discard" in server.cli("rm", box.name).stderr
    refused(server.agent.delete(box.path), 409, "in_use")
    fork = Box(server, ok(as_agent(box, "/fork"))["boxes"][0])
    ok(server.agent.delete(fork.path))
    kept = next(line for line in summaries(fork) if "were not applied" in line).split("--snapshot ")[1].split()[0]
    assert server.cli("rm", "--discard", box.name).returncode == 0
    assert [each["id"] for each in ok(server.default.get("/snapshots", all=True))["snapshots"]] == [kept]
    box = server.create(mounts=mounts, workspace="/w", snapshot=kept)
    assert (apply_refusals(box), (folder / "edited").read_text()) == ({}, "work\n")
    box.output("mkdir __pycache__; touch __pycache__/a.pyc")
    ok(box.request("DELETE"))
    delete_snapshots(server)


def test_a_box_that_expires_leaves_its_unapplied_work_in_a_snapshot(box):
    box.output("echo work > edited")
    ok(box.post("/renew", lifetime_seconds=0.05))
    eventually(lambda: box.get().status_code == 404)
    assert [each["box"] for each in ok(box.server.default.get("/snapshots", all=True))["snapshots"]] == [box.name]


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


def test_what_a_box_adds_to_its_copy_counts_against_its_disk_limit(server, folder):
    box = server.create(mounts=[{"source": str(folder), "target": "/w", "review": True}], limits={"disk_mb": 16})
    ok(box.post("/processes", cmd="head -c 40M /dev/urandom > /w/large"))
    eventually(lambda: box.state == "stopped")
    assert "over its disk_mb" in ok(box.get())["stop_reason"]


def test_an_apply_can_be_undone_and_a_secret_waits_for_trust(server, folder):
    for args in (("init", "-q"), ("add", "."), ("commit", "-qm", "first")):
        git(folder, *args)
    (folder / ".env").write_text(secret := "API_KEY=sk-test-4f9a8b7c6d5e4f3a2b1c0d9e8f7a6b5c\n")
    (folder / "edited").write_text("uncommitted\n")
    box = server.create(mounts=[{"source": str(folder), "target": "/w", "review": True}], workspace="/w", shared=True)
    assert "no apply" in refused(box.post("/undo"), 400, "invalid_request")
    box.output(f"mv .env saved; git reset -q --hard; git checkout -qb topic; {COMMIT} second --allow-empty")
    listed = {each["path"]: each for each in ok(box.get("/review"))["changes"]}
    assert (listed["/w/.env"]["needs_trust"], "placeholders" in listed["/w/saved"]["hazard"]) == (True, True)
    assert "switches your checkout" in listed["/w/.git"]["git"][-1]
    assert apply_refusals(box).keys() == {"/w/.env"}
    assert "deskbox undo" in ok(box.post("/review/apply", trust=True))["notes"][-1]
    assert ((folder / ".env").exists(), (folder / "edited").read_text()) == (False, "edited\n")
    (folder / "untouched").write_text("later\n")
    refused(as_agent(box, "/undo"), 400, "invalid_request")
    ok(box.post("/undo"))
    assert ((folder / ".env").read_text(), (folder / "saved").exists()) == (secret, True)
    ok(box.post("/undo", to=ok(box.get("/checkpoints"))["checkpoints"][0]["number"]))
    assert [(folder / name).read_text() for name in (".env", "edited", "untouched")] == [
        *(secret, "uncommitted\n", "later\n")
    ]
    assert (git(folder, "log", "--format=%s"), git(folder, "branch", "-l", "topic")) == ("first\n", "")
    assert changes(box, "/review") == {}


def test_only_the_owner_undoes_what_a_live_box_had_applied(server, folder):
    (folder / ".envrc").write_text("one\n")
    (folder / ".env").write_text(secret := "API_KEY=sk-test-4f9a8b7c6d5e4f3a2b1c0d9e8f7a6b5c\n")
    box = server.create(mounts=[{"source": str(folder), "target": "/w"}], workspace="/w", shared=True)
    box.output("echo box > edited; echo two > .envrc; echo PORT=1 > .env")
    assert apply_refusals(box, trust=True) == {}
    assert ok(as_agent(box, "/undo"))["changes"] == []
    ok(box.post("/undo"))
    assert ok(as_agent(box, "/undo"))["changes"] == []
    assert [(folder / name).read_text() for name in (".env", ".envrc", "edited")] == [secret, "one\n", "box\n"]


def test_diff_warns_of_a_branch_that_both_moved_and_apply_waits_for_a_merge(server, folder):
    for args in (("init", "-q"), ("add", "."), ("commit", "-qm", "first")):
        git(folder, *args)
    box = create_review_box(server, folder)
    box.output(f"echo box > edited; {COMMIT} second")
    git(folder, "commit", "-qm", "mine", "--allow-empty")
    assert "you have moved" in server.cli("diff", cwd=folder).stderr
    (folder / ".git/MERGE_HEAD").write_text(git(folder, "rev-parse", "HEAD"))
    assert "Finish or abort" in refused(box.post("/review/apply"), 409, "in_use")
    assert (folder / "edited").read_text() == "edited\n"
    (folder / ".git/MERGE_HEAD").unlink()
    assert apply_refusals(box) == {}


def test_an_existing_virtual_environment_is_folded_and_has_no_conflicts(server, folder):
    (folder / "old/pyvenv.cfg").touch()
    box = create_review_box(server, folder)
    box.output("mkdir __pycache__; echo box | tee old/deep/file old/new __pycache__/a.pyc")
    (folder / "__pycache__").mkdir()
    for name in ("old/deep/file", "__pycache__/a.pyc"):
        (folder / name).write_text("person\n")
    listed = ok(box.get("/review"))["changes"]
    assert {each["path"]: bool(each["folded"]) for each in listed} == {"/w/old": True, "/w/__pycache__": True}
    assert apply_refusals(box, seen={each["path"]: each["version"] for each in listed}) == {}
    assert (folder / "old/new").exists()
