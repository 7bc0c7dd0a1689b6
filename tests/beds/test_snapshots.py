"""What snapshots do on every runtime that has them."""

import subprocess

import pytest

from ..support.frozen import TIMEOUT, pause_past_timeout
from ..support.server import Box, ok, refused
from ..support.snapshots import LISTING, changes, delete_snapshots, fork, roll_back, take


@pytest.fixture
def server(image_server):
    yield image_server
    delete_snapshots(image_server)


@pytest.fixture
def box(server):
    return server.create(image="debian:test")


def test_a_rollback_brings_back_every_detail_and_can_be_undone(box):
    box.output(
        "echo one > file; ln file twin; ln -s nowhere link; mkfifo pipe; mkdir -m 1750 shut;"
        "echo x > shut/$'odd\\nname';"
        "echo s > tool; chown 12:34 tool shut; chown -h 56 link; chmod 4751 tool; touch -d @1000000000 file;"
        "rm /etc/issue; rm -r /etc/apt; mkdir /etc/apt; touch /etc/apt/only"
    )
    look = f"{LISTING} stat -c '%h %Y' file; test file -ef twin; ls /etc/apt; test ! -e /etc/issue"
    before, sleeper = box.output(look), box.start("echo up; exec sleep 600")
    made = ok(box.post("/snapshots", name="good"))
    assert (made["reason"], made["left_out"]) == ("asked", ["memory and running processes"])
    assert ok(box.get(f"/processes/{sleeper['id']}"))["exit_code"] is None

    box.output("rm -r ./* /etc/apt; echo later > later; touch /etc/issue")
    done = roll_back(box, "good")
    assert (done["snapshot"], box.output(look), sleeper["id"] in str(box.processes())) == (made["id"], before, False)
    roll_back(box, done["previous"])
    assert box.output("cat *; ls /etc/issue; test ! -e /etc/apt") == "later\n/etc/issue"


def test_forks_are_apart_and_outlive_their_snapshot_and_their_source(server):
    box = server.create(image="debian:test", env={"FRUIT": "fig"}, network="none", labels={"run": "7"})
    box.output("echo shared > note")
    snapshot = take(box)
    box.output("echo newer > note")
    (now,), (one, two) = fork(box), fork(box, count=2, snapshot=snapshot)
    ok(server.owner.delete(f"/v1/snapshots/{snapshot}"))
    ok(box.request("DELETE"))
    assert ok(server.owner.get("/v1/snapshots?all=true"))["snapshots"] == []
    one.output("echo mine >> note; gzip note")
    for action in ("/stop", "/start"):
        ok(two.post(action))
    assert (two.output("cat note; echo $FRUIT $(hostname)"), now.output("cat note")) == (
        f"shared\nfig {two.name}",
        "newer",
    )
    assert (two.info["network"], two.info["labels"]) == ("none", {"run": "7"})
    assert changes(one) == {"/workspace/note": "deleted", "/workspace/note.gz": "added"}


def test_a_diff_names_what_changed_and_its_patch_applies(box, tmp_path):
    assert changes(box) == {}
    box.output(
        r"seq 50 > list; printf 'a\r\nb' > 'no end'; echo gone > old; printf '\0a' > binary; echo abc > sly; touch same"
    )
    snapshot = take(box)
    copy = tmp_path / "workspace"
    copy.mkdir()
    for name in ("list", "no end", "old", "sly"):
        (copy / name).write_bytes(box.download(name))
    box.output(
        r"sed -i 's/^7$/seven/; /^40$/d' list; printf 'c' >> 'no end'; rm old; printf '\0b' > binary; touch same;"
        "cp -p sly /tmp/times; echo xyz > sly; touch -r /tmp/times sly; rm /tmp/times;"
        "mkdir new; echo ñ > new/é; chmod 600 /etc/issue; rm -r /etc/skel"
    )
    found = changes(box, snapshot=snapshot)
    assert {path: change for path, change in found.items() if "/skel/" not in path} == {
        **dict.fromkeys(("/etc/skel", "/workspace/old"), "deleted"),
        **dict.fromkeys(("/workspace/new", "/workspace/new/é"), "added"),
        **dict.fromkeys(("/etc/issue", *(f"/workspace/{n}" for n in ("list", "no end", "binary", "sly"))), "modified"),
    }
    assert found["/etc/skel/.bashrc"] == "deleted"
    assert changes(box, path="list") == {"/workspace/list": "added"}
    assert ok(box.get("/diff", limit=1))["truncated"]
    ok(box.post("/stop"))
    done = box.server.cli("diff", "-b", box.name, "--snapshot", snapshot, "/workspace", text=False)
    assert (done.returncode, b"modified /workspace/binary: it is not text" in done.stderr) == (1, True)
    subprocess.run(["git", "apply", "--whitespace=nowarn"], input=done.stdout, cwd=tmp_path, check=True)
    ok(box.post("/start"))
    for name in ("list", "no end", "sly", "new/é"):
        assert (copy / name).read_bytes() == box.download(name)
    assert not (copy / "old").exists()


def test_a_snapshot_is_a_template_and_travels_as_a_file(server, tmp_path):
    box = server.create()
    box.output("echo kept > file; ln file twin; chown 12:34 file; chmod 640 file; ln -s file link; rm /bin/vi")
    look = "stat -c '%u:%g %a %h' file; cat link; test file -ef twin && test ! -e /bin/vi"
    before, snapshot = box.output(look), server.cli("snapshot", "take", box.name).stdout.strip()
    assert server.cli("snapshot", "template", snapshot, "golden").returncode == 0
    assert Box(server, ok(server.agent.post("/v1/boxes", json={"template": "golden"}))).output(look) == before
    refused(server.owner.delete(f"/v1/snapshots/{snapshot}"), 409, "in_use")
    ok(server.owner.delete("/v1/templates/golden"))

    assert server.cli("snapshot", "export", snapshot, tmp_path / "out.tar").returncode == 0
    assert server.cli("snapshot", "rm", snapshot).returncode == 0
    assert server.cli("snapshot", "import", tmp_path / "out.tar", "--name", "back").returncode == 0
    again = server.create(snapshot="back")
    assert "another image" in refused(box.post("/rollback", snapshot="back"), 400, "invalid_request")
    ok(server.owner.delete("/v1/snapshots/back"))
    for action in ("/stop", "/start"):
        ok(again.post(action))
    assert again.output(look) == before == "12:34 640 2\nkept"
    refused(server.owner.post("/v1/snapshots/import", content=b"not an archive"), 400, "invalid_request")


def test_results_cover_mounts_and_name_the_volumes_that_they_leave_out(server, tmp_path):
    box = server.create(mounts=[{"source": str(tmp_path), "target": "/w"}], volumes=[{"name": "v7", "target": "/v"}])
    snapshot = take(box)
    box.output("touch /w/goes /v/stays")
    assert changes(box) == {"/w/goes": "added"}
    assert roll_back(box, snapshot)["left_out"][1:] == ["the volume v7 at /v"]
    assert box.output("find /w /v -type f && touch /w/own") == "/v/stays"
    assert fork(box)[0].output("find /w /v -type f") == ""
    ok(box.request("DELETE"))
    ok(server.owner.delete("/v1/volumes/v7"))


def test_a_pause_does_not_count_against_a_commands_timeout(box):
    job = box.start("echo up; until test -e /tmp/thawed; do sleep 0.05; done", timeout=TIMEOUT)
    pause_past_timeout(box)
    box.output("touch /tmp/thawed")
    assert box.finish(job)["process"]["exit_code"] == 0
