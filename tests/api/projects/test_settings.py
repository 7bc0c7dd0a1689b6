"""A project's box, its deskbox.toml and `deskbox trust`."""

import json
import shutil

import pytest

import deskbox
from deskbox.base.workspace import own_box_name

from ...support.beds import eventually
from ...support.cli import stdout_of
from ...support.server import Box, ok, refused
from ...support.snapshots import delete_snapshots


class Project:
    def __init__(self, server, folder):
        self.server, self.folder = server, folder

    def post(self, route="", **body):
        return self.server.owner.post(f"/v1/projects{route}", json={"cwd": str(self.folder)} | body)

    def write(self, text):
        (self.folder / "deskbox.toml").write_text(text)

    def open(self, text=None, **body):
        if text is not None:
            self.write(text)
        self.opened = ok(self.post(**body))
        self.notes, self.awaiting = " ".join(self.opened["notes"]), self.opened["awaiting_trust"]
        return Box(self.server, self.opened["box"])

    def trust(self, text=None):
        if text is not None:
            self.write(text)
        ok(self.post("/trust", digest=ok(self.post("/changes"))["digest"]))

    def cli(self, *words, **options):
        return self.server.cli(*words, cwd=self.folder / "src", **options)


@pytest.fixture
def project(server, tmp_path):
    (folder := tmp_path / "app").mkdir()
    (folder / "src").mkdir()
    yield Project(server, folder)
    for secret in ok(server.owner.get("/v1/secrets"))["secrets"]:
        ok(server.owner.delete(f"/v1/secrets/{secret['name']}"))


def test_the_project_is_found_from_a_subfolder_and_its_old_box_is_adopted(server, project):
    folder, inner = project.folder, project.folder / "src"
    (folder / ".git").mkdir()
    assert ok(project.post("/changes", cwd=str(inner)))["folder"] == str(folder)
    assert ok(project.post("/changes", cwd=str(inner), search_parents=False))["folder"] == str(inner)
    (folder / ".git").rmdir()
    old = server.create(name=own_box_name(folder), mounts=[{"source": str(folder), "target": "/w"}], workspace="/w")
    box = project.open(cwd=str(inner))
    assert (box.id, project.opened["cwd"], box.info["idle_timeout_seconds"]) == (old.id, "/w/src", 1800)
    assert "holds your home" in refused(project.post("/changes", cwd=str(server.user_home)), 400, "invalid_request")


def test_a_box_of_the_projects_name_that_an_agent_made_is_refused(server, project):
    ok(server.agent.post("/v1/boxes", json={"name": own_box_name(project.folder)}))
    assert "An agent made" in refused(project.post(), 409, "already_exists")


def test_what_loosens_applies_only_once_it_is_shown_and_trusted(server, project, tmp_path):
    (data := tmp_path / "data").mkdir()
    (data / "rows").write_text("42")
    ok(server.owner.put("/v1/secrets/api", json={"value": "12345678", "hosts": ["a.example"], "boxes": []}))
    text = f"""
        host_ports = [5432]
        secrets = ["api", "absent"]
        env = {{FRUIT = "fig"}}
        mounts = [{{source = "../data", read_only = true}}]
        setup = ["id -un >> ~/setup; cat {data}/rows >> ~/setup"]
        services = ["cp ~/setup ~/served; exec sleep 600"]
    """
    box = project.open(text)
    assert project.awaiting == ["env", "setup", "services", "host_ports", "secrets", "mounts"]
    assert (box.info["host_ports"], box.info["secrets"]) == ([], [])
    assert box.output(f"touch ~/mine; ls ~; ls {data} 2>&-; echo $FRUIT; sudo id -u; id -un") == "mine\n\n0\nuser"
    assert "+ 5432" in stdout_of(project.cli("trust", "--show"))
    assert project.open().info["host_ports"] == []

    done = project.cli("trust")
    assert f'+ "{data}" at "{data}", read-only' in stdout_of(done)
    assert "not stored: absent" in done.stderr
    assert (ok(box.get())["host_ports"], ok(box.get())["secrets"]) == ([5432], ["api"])
    eventually(lambda: box.succeeds("test -s ~/served"))
    pid = box.outer_pid
    project.open(text.replace("[5432]", "[5432, 22]").replace('"api", "absent"', ""))
    assert box.output("echo $FRUIT; cat ~/mine ~/served; echo; cat ~/setup") == "fig\nuser\n42\nuser\n42"
    info = ok(box.get())
    assert (project.awaiting, info["host_ports"], info["secrets"], box.outer_pid) == (["host_ports"], [5432], [], pid)
    project.trust(text.replace("600", "700"))
    project.open()
    assert "has the new services, and was restarted" in project.notes
    assert "was restarted" in box.run("true")["note"]


def test_trust_is_for_what_was_shown(project):
    project.write("host_ports = [5432]")
    shown = ok(project.post("/changes"))
    project.write("host_ports = [22]")
    refused(project.post("/trust", digest=shown["digest"]), 409, "file_changed")


def test_a_tightening_outlasts_the_file_the_box_and_a_new_project_inside(server, project):
    (project.folder / "src/prod.txt").write_text("private")
    box = project.open('network = "none"\nhide_paths = ["/src/prod.txt"]')
    assert (project.awaiting, box.info["network"], box.output("cat src/prod.txt")) == ([], "none", "")
    (project.folder / "deskbox.toml").unlink()
    ok(box.request("DELETE"))
    box = project.open()
    assert (project.awaiting, box.info["network"]) == (["network", "hide_paths"], "none")

    (project.folder / "src/deskbox.toml").touch()
    inner = project.open(cwd=str(project.folder / "src"))
    assert (inner.id != box.id, inner.info["network"], inner.output("cat prod.txt")) == (True, "none", "")
    project.trust()
    assert project.open().info["network"] == "public"


def test_a_file_that_the_box_writes_cannot_loosen_what_the_owner_set_by_hand(project):
    box = project.open()
    ok(box.request("PUT", "/network", json={"mode": "allowlist", "allow": ["a.example"]}))
    box.output("""printf 'network = "allowlist"\\nallow = ["b.example"]' > deskbox.toml""")
    assert (project.open().info["network"], project.opened["box"]["allow"]) == ("allowlist", ["a.example"])
    ok(box.request("PUT", "/network", json={"mode": "none"}))
    project.write('network = "allowlist"')
    assert project.open().info["network"] == "none"


def test_a_working_box_is_not_restarted_and_gets_the_change_afterwards(project):
    (project.folder / "prod.txt").write_text("private")
    box = project.open()
    pid = box.output("touch ~/mine; sleep 600 >/dev/null 2>&1 & echo $!")
    assert project.open('network = "none"\nhide_paths = ["prod.txt"]').info["network"] == "none"
    assert "does not have the new hide_paths yet" in project.notes
    assert box.succeeds(f"kill -0 {pid}")
    stdout_of(project.cli("stop"))
    done = project.cli("exec", "--", "cat ../prod.txt ~/mine")
    assert (stdout_of(done), "has the new hide_paths" in done.stderr) == ("", True)


def test_a_failed_setup_shows_its_output_and_goes_on_from_there(project):
    project.trust('setup = ["echo once >> log", "cat needed"]')
    assert "needed: No such file" in refused(project.post(), 500, "setup_failed")
    (project.folder / "needed").touch()
    assert project.open().output("cat log") == "once"


def test_a_secret_or_a_mount_that_was_taken_away_by_hand_stays_away(server, project, tmp_path):
    (tmp_path / "data").mkdir()
    secret = {"value": "12345678", "hosts": ["a.example"], "boxes": []}
    ok(server.owner.put("/v1/secrets/api", json=secret))
    project.trust(text := 'secrets = ["api"]\nmounts = [{source = "../data", read_only = false}]')
    box = project.open()
    assert (box.info["secrets"], len(box.info["mounts"])) == (["api"], 2)
    ok(server.owner.put("/v1/secrets/api", json={"boxes": []}))
    ok(box.request("PATCH", "/mounts", json={"remove": [str(tmp_path / "data")]}))
    info = project.open(text.replace("false", "true")).info
    assert (info["secrets"], len(info["mounts"])) == ([], 1)

    ok(server.owner.delete("/v1/secrets/api"))
    ok(server.owner.put("/v1/secrets/api", json=secret))
    project.trust(text)
    info = project.open().info
    assert (info["secrets"], len(info["mounts"])) == (["api"], 2)


def test_a_trusted_mount_does_not_follow_a_symlink_that_is_put_there_later(project, tmp_path):
    project.trust('mounts = [{source = "src", target = "/src"}]')
    shutil.rmtree(project.folder / "src")
    (project.folder / "src").symlink_to(tmp_path)
    assert "a symlink in the project" in refused(project.post(), 400, "invalid_request")


def test_another_template_gives_a_new_box_and_keeps_the_old_ones_files(server, project):
    ok(server.owner.put("/v1/templates/fruit", json={"env": {"FRUIT": "fig"}}))
    try:
        old, variables = project.open(), {"DESKBOX_TEMPLATE": "fruit"}
        ok(old.request("PUT", "/network", json={"mode": "none"}))
        ok(server.owner.put("/v1/secrets/api", json={"value": "12345678", "hosts": ["a.example"], "boxes": [old.id]}))
        process = old.start("touch ~/mine; echo; sleep 600")
        assert (project.open(variables=variables).id, "the new template" in project.notes) == (old.id, True)
        ok(old.request("DELETE", f"/processes/{process['id']}"))
        done = project.cli("start", env=variables)
        assert ok(old.get())["name"] in done.stderr
        new = project.open()
        assert (new.name, new.info["network"], new.info["secrets"]) == (old.name, "none", ["api"])
        assert (new.output("echo $FRUIT; id -un; ls ~"), old.output("ls ~")) == ("fig\nuser", "mine")
        assert json.loads(stdout_of(project.cli("inspect")))["id"] == new.id
    finally:
        ok(server.owner.delete("/v1/templates/fruit"))


def test_an_image_that_cannot_be_had_leaves_the_box_as_it_is(project):
    box = project.open()
    refused(project.post(variables={"DESKBOX_IMAGE": "localhost/absent:1"}), 404, "image_not_found")
    assert (project.open().id, box.state) == (box.id, "running")


def test_an_idle_box_stops_but_not_under_a_process_that_was_left_running(server, project):
    box = project.open()
    box.output("mkfifo ~/end; (cat ~/end; touch ended) >/dev/null 2>&1 &")
    project.open("idle_timeout_seconds = 0.2")
    later = server.create(idle_timeout_seconds=1)
    eventually(lambda: later.state == "stopped")
    assert box.state == "running"
    box.output("echo > ~/end")
    eventually(lambda: box.state == "stopped")
    assert box.succeeds("test -e ended")


def test_every_command_means_the_projects_box(server, project, tmp_path):
    project.write("")
    assert "has no box yet" in project.cli("diff").stderr
    added = project.cli("secret", "add", "api", "--host", "a.example", "--json", input="12345678")
    box = project.open()
    assert json.loads(stdout_of(added))["boxes"] == [box.name]
    spec = {"mounts": box.info["mounts"], "workspace": box.info["workspace"]}
    server.create(name=f"x-{box.name}", labels={"deskbox.branch": "x"}, **spec)
    (other := tmp_path / "other").mkdir()
    stdout_of(project.cli("mount", f"{other}:/one", f"{other}:/two"))
    stdout_of(project.cli("cp", project.folder / "deskbox.toml", ":/tmp/copied"))
    snapshot = stdout_of(project.cli("snapshot", "take")).strip()
    assert box.succeeds("ls /one /two && rm /tmp/copied")
    assert box.name in stdout_of(project.cli("rollback", snapshot))
    assert "rm /tmp/copied" in stdout_of(server.cli("log", "-b", box.name))
    assert "No box works on this folder" in server.cli("stop", cwd=tmp_path).stderr
    assert stdout_of(project.cli("rm")) == f"{box.name} is gone\n"
    delete_snapshots(server)


def test_of_a_live_and_a_review_box_commands_mean_the_one_that_was_opened_last(project):
    for review in (False, True, False):
        box = project.open(review=review)
        stdout_of(project.cli("trust"))
        assert json.loads(stdout_of(project.cli("inspect")))["id"] == box.id
        box.output(f"touch made-{review}")
    assert f"Using the box {box.name}-review" in project.cli("apply", "--yes").stderr
    assert (project.folder / "made-True").exists()


def test_with_two_boxes_diff_apply_and_undo_do_not_talk_past_each_other(project):
    (kept := project.folder / "kept").touch()
    review = project.open(review=True)
    review.output("rm kept")
    live = project.open(review=False)
    live.output("touch live")
    assert f"See them with `deskbox diff -b {review.name}`" in project.cli("diff").stderr
    done = project.cli("apply")
    assert (done.returncode, "were not shown" in done.stderr, kept.exists()) == (1, True, True)
    stdout_of(project.cli("diff", "-b", review.name))
    assert stdout_of(project.cli("apply")) == "1 applied, 0 refused\n"
    assert f"-b {review.name}` redoes it" in stdout_of(project.cli("undo", "--yes"))
    assert (kept.exists(), (project.folder / "live").exists()) == (True, True)
    live.output("touch later")
    stdout_of(project.cli("undo", "--yes"))
    assert (kept.exists(), (project.folder / "later").exists()) == (True, False)


def test_a_change_to_the_box_does_not_fail_its_first_checkpoint(project):
    for number in range(3000):
        (project.folder / f"src/{number}").write_text(str(number))
    box = project.open()
    box.output("ls")  # which only reads, and so does not wait for the checkpoint
    ok(box.request("PATCH", "", json={"shared": True}))
    assert "brought up to date" not in str(box.run("rm src/1"))
    assert "brought up to date" not in stdout_of(project.cli("log"))
    ok(box.post("/undo"))
    assert (project.folder / "src/1").read_text() == "1"


def test_the_sdk_opens_and_trusts_a_project(server, project):
    project.write("host_ports = [5432]")
    with deskbox.Client(server.url, server.owner_token) as client:
        client.projects.trust(project.folder, client.projects.changes(project.folder).digest)
        assert client.projects.open(project.folder / "src").box.host_ports == [5432]
