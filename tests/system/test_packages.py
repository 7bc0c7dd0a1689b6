"""System packages and users in the host image, under a root server and an ordinary user's."""

import contextlib
import os
from pathlib import Path

import pytest

from ..support.beds import eventually, need_programs, need_root
from ..support.machine import Machine
from ..support.server import Box, ok
from ..support.snapshots import changes

LOCAL = "usr/local/share"
root_only = pytest.mark.parametrize("machine", ["root"], indirect=True)


@pytest.fixture(scope="module", params=["root", "many"])
def machine(request, tmp_path_factory):
    need_root()
    need_programs("dpkg-deb", "newuidmap")
    machine = Machine(tmp_path_factory.mktemp("machine"), request.param)
    machine.run("sh", "-c", "umask 77; echo hunter2 > /usr/local/private")
    machine.dpkg("-i", machine.build("base", "1", {f"{LOCAL}/base/version": "1"}))
    machine.server.start()
    yield machine
    machine.close()
    assert "Traceback" not in machine.server.log, machine.server.log


@pytest.fixture
def box(machine):
    project = str(machine.server.workspace)
    box = machine.server.create(user="user", mounts=[{"source": project}], workspace=project)
    yield box
    ok(box.request("DELETE"))


def install(box, archive):
    box.upload("/tmp/package.deb", archive.read_bytes())
    box.output("sudo apt-get install -y /tmp/package.deb && rm /tmp/package.deb")


def restart(box):
    ok(box.post("/stop"))
    ok(box.post("/start"))


def versions(box, *names):
    return box.run(f"dpkg-query -W -f '${{Package}}=${{Version}} ' {' '.join(names)}")["stdout"].split()


def test_the_user_owns_the_project_and_the_home_and_not_the_system(machine, box):
    assert box.output("id -un; git init -q own && git -C own status -s; stat -c %U . ~ / /etc /etc/hosts").split() == [
        *("user", "user", "user", "root", "root", "root")
    ]
    assert (machine.server.workspace / "own").stat().st_uid == machine.server.workspace.stat().st_uid
    for folder in ("/", "/etc", "/usr/bin", "/usr/local/bin", "/var/lib"):
        assert "Permission denied" in box.run(f"touch {folder}/mine")["stderr"], folder
    changed = {change["path"].removeprefix(str(machine.server.workspace)) for change in ok(box.get("/diff"))["changes"]}
    assert changed == {"/own", "/own/.git", "/own/.git/config"}
    box.output("sudo touch /usr/bin/mine /etc/mine && sudo useradd -m ana")
    assert box.output("sudo su - ana -c pwd; sudo su nobody -s /bin/sh -c 'id -un'") == "/home/ana\nnobody"
    assert not os.path.exists("/usr/bin/mine")
    assert "sudo su" in box.run("su ana -c true")["note"]
    box.output("sudo usermod -aG ana user")
    assert box.output("id -Gn") == "user ana"


@root_only
def test_under_root_the_machines_files_are_roots_and_can_be_changed_in_place(machine, box):
    box.output(f"sudo sh -c 'echo 2 >> /{LOCAL}/base/version; chown 7 /usr/bin/tac'")
    assert box.output(f"stat -c %U /usr/bin/dpkg; cat /{LOCAL}/base/version") == "root\n12"
    assert changes(box) == {"/usr/bin/tac": "modified", f"/{LOCAL}/base/version": "modified"}


def test_the_machines_private_files_stay_closed_to_the_boxs_root(box):
    for command in ("cat private", "cp private /tmp", "chmod 644 private && cat private", "mv private a && cat a"):
        result = box.run(f"cd /usr/local && sudo sh -c '{command}'")
        assert (result["exit_code"], result["stdout"]) == (1, ""), command
    box.output("sudo rm /usr/local/private")
    assert "hunter2" not in box.get("/diff", patch=True).text


def test_a_package_lasts_and_is_in_diffs_snapshots_forks_and_exports(machine, box):
    files = {"usr/bin/greet": "#!/bin/sh\necho hello", "usr/share/doc/greet/note": ""}
    install(box, machine.build("greet", "1", files, postinst="useradd -r greeter && chmod 2755 /usr/bin/greet"))
    assert not Path("/usr/bin/greet").exists()
    assert [path for path in changes(box) if path.startswith("/usr")] == [
        *("/usr/bin/greet", "/usr/share/doc/greet", "/usr/share/doc/greet/note")
    ]
    snapshot = ok(box.post("/snapshots"))["id"]
    box.output("sudo dpkg --purge greet && ! command -v greet")
    ok(box.post("/rollback", snapshot=snapshot))
    restart(box)
    archive = machine.server.owner.get(f"/v1/snapshots/{snapshot}/export").content
    imported = ok(machine.server.owner.post("/v1/snapshots/import", content=archive))["id"]
    fork = Box(machine.server, ok(box.post("/fork"))["boxes"][0])
    for each in (box, fork, machine.server.create(snapshot=imported, user="user")):
        assert each.output("greet; id -un greeter; stat -c %U /usr/bin/greet ~").split() == [
            *("hello", "greeter", "root", "user")
        ]
        assert versions(each, "greet") == ["greet=1"]


def test_a_package_of_the_machines_can_be_upgraded_and_removed_in_the_box_alone(machine, box):
    install(box, machine.build("base", "2", {f"{LOCAL}/base/version": "2"}))
    assert box.output(f"cat /{LOCAL}/base/version; sudo dpkg --purge base >&2; ls /{LOCAL}/base || echo") == "2"
    assert machine.run("cat", f"/{LOCAL}/base/version") == "1"


@root_only
def test_installing_what_the_machine_has_sets_it_up_in_the_box_once(machine):
    script = "[ ! -d /.deskbox ] || echo made >> /var/lib/daemon-data"
    machine.dpkg("-i", machine.build("daemon", "1", fields="Section: database\n", postinst=script))
    box = machine.server.create()
    box.output("apt-get install --simulate daemon && ! test -e /var/lib/daemon-data")
    box.output("apt-get install -y daemon && apt install -y daemon")
    assert box.output("cat /var/lib/daemon-data") == "made"


@root_only
def test_a_new_packages_service_starts_unless_its_unit_is_shipped_disabled(machine, box):
    for name, enable in (
        ("awake", "ln -s /lib/systemd/system/awake.service /etc/systemd/system/multi-user.target.wants"),
        ("asleep", "ln -s ../init.d/asleep /etc/rc2.d/S01asleep"),
    ):
        unit = {f"usr/lib/systemd/system/{name}.service": "[Service]\nExecStart=/bin/sleep 600\n"}
        script = f"mkdir -p /etc/rc2.d /etc/systemd/system/multi-user.target.wants; {enable}"
        install(box, machine.build(name, "1", unit, postinst=script))
    assert box.run("systemctl is-active awake asleep")["stdout"] == "active\ninactive\n"


@root_only
def test_a_spare_box_from_before_the_machines_upgrade_is_not_handed_out(machine):
    server = machine.server
    for _ in range(2):
        server.create(env={"KIND": "pooled"})
    eventually(lambda: "deskbox_spare_boxes 2" in server.owner.get("/metrics").text)
    machine.dpkg("-i", machine.build("recent", "1"))
    assert versions(server.create(env={"KIND": "pooled"}), "recent") == ["recent=1"]


def test_a_box_with_its_own_packages_follows_the_machines_upgrade(machine, box):
    machine.dpkg("-i", *(machine.build(name, "1", {f"{LOCAL}/{name}": "1"}) for name in ("kept", "gone", "purged")))
    assert "Stop and start" in box.run("true")["note"]
    assert (box.run("true")["note"], "Stop and start" in box.run("false")["note"]) == (None, True)
    restart(box)
    install(box, machine.build("mine", "1", fields="Depends: kept\n"))
    box.output("sudo dpkg --purge purged")
    machine.dpkg("-i", machine.build("kept", "2", {f"{LOCAL}/kept": "2"}), machine.build("added", "1"))
    machine.dpkg("--purge", "gone")
    restart(box)
    assert box.run("false")["note"] is None
    assert versions(box, "added", "gone", "kept", "mine", "purged") == ["added=1", "kept=2", "mine=1"]
    assert box.output(f"cat /{LOCAL}/kept; sudo apt-get check >&2") == "2"


@root_only
def test_a_box_whose_packages_no_longer_fit_the_machines_says_so_until_that_is_mended(machine, box):
    machine.dpkg("-i", machine.build("library", "1"))
    restart(box)
    install(box, machine.build("plugin", "1", fields="Depends: library (= 1)\n"))
    machine.dpkg("-i", machine.build("library", "2"))
    for _ in range(2):
        restart(box)
        assert "--fix-broken" in box.run("true")["note"]
    box.output("sudo apt-get --fix-broken install -y")
    restart(box)
    assert (box.run("false")["note"], versions(box, "library", "plugin")) == (None, ["library=2"])


@root_only
def test_a_login_file_that_the_machine_gains_stays_hidden_whatever_the_box_did_with_its_folder(machine):
    machine.run("mkdir", "-p", "/usr/local/etc", "/usr/local/envs/own")
    moved, emptied, running = boxes = [machine.server.create() for _ in range(3)]
    moved.output("cd /usr/local && mv etc etc.old && mv envs envs.old")
    emptied.output("cd /usr/local && rm -r etc envs")
    machine.run("sh", "-c", "cd /usr/local; echo hunter2 | tee etc/npmrc pip.conf envs/own/.condarc")
    assert running.run("cat /usr/local/etc/npmrc /usr/local/pip.conf")["stdout"] == ""
    for box in boxes:
        restart(box)
        assert box.run("grep -rs hunter2 /usr/local")["stdout"] == ""
        assert "hunter2" not in box.get("/diff", patch=True).text
    assert running.output("echo fund=false >> /usr/local/etc/npmrc; cat /usr/local/etc/npmrc") == "fund=false"


def test_where_usr_cannot_be_stacked_it_is_read_only_and_its_login_files_are_hidden(tmp_path):
    need_root()
    need_programs("newuidmap")
    with contextlib.closing(Machine(tmp_path, "many")) as machine:
        machine.run("sh", "-c", "mount -t tmpfs none /usr/src && mkdir -p /usr/etc && echo hunter2 > /usr/etc/npmrc")
        box = machine.server.start().create()
        assert "Read-only" in box.run("touch /usr/bin/mine")["stderr"]
        assert box.output("cat /usr/etc/npmrc") == ""
