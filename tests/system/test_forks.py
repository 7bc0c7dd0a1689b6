"""Under a root server, a fork or a box that was rolled back renames folders and keeps hard links as its parent does."""

import contextlib
import os
import random
import subprocess
import sys

import pytest

from ..support import old_release
from ..support.beds import need_root
from ..support.builds import CHECKOUT
from ..support.server import Server, ok, refused
from ..support.snapshots import (
    changes,
    clean_up_snapshots,  # noqa: F401
    entries,
    fork,
    rename,
    roll_back,
    take,
)
from ..support.templates import define

RANDOM_CHANGES = CHECKOUT / "tests/support/random_changes.py"


@pytest.fixture(scope="module")
def shared_server(tmp_path_factory):
    """A server for this module alone, whose tests leave templates and images behind."""
    need_root()
    with contextlib.closing(Server(tmp_path_factory.mktemp("forks"), "--spare-boxes=0").start()) as server:
        yield server
    assert "Traceback" not in server.log, server.log


def restart(box):
    for action in ("/stop", "/start"):
        ok(box.post(action))


def export_and_import(server, snapshot):
    exported = server.owner.get(f"/v1/snapshots/{snapshot}/export").raise_for_status().content
    return server.create(snapshot=ok(server.owner.post("/v1/snapshots/import", content=exported))["id"])


def test_an_overlay_agrees_with_a_plain_folder_through_snapshots_merges_and_restores(tmp_path):
    argv = ["unshare", "--mount", sys.executable, "-m", "tests.support.layer_trial", tmp_path, *"123"]
    subprocess.run(argv, cwd=CHECKOUT, check=True)


def test_a_box_agrees_with_a_plain_folder_through_forks_rollbacks_and_an_export(server, tmp_path):
    chance, box, folder = random.Random(1), server.create(), tmp_path / "first"
    folder.mkdir()
    box.upload("/tmp/change.py", RANDOM_CHANGES.read_bytes())

    def copy_of(source):
        subprocess.run(["cp", "-a", source, target := tmp_path / str(chance.random())], check=True)
        return target

    def change(box, folder, count):
        arguments = [str(chance.random()), str(count)]
        expected = subprocess.check_output([sys.executable, "-IS", RANDOM_CHANGES, *arguments], cwd=folder, text=True)
        assert box.output(f"python3 -IS /tmp/change.py {' '.join(arguments)}") == expected.strip()

    change(box, folder, 60)
    snapshots = [(take(box), copy_of(folder))]
    for _ in range(20):
        change(box, folder, chance.randint(1, 8))
        step = chance.choice(["snapshot", "rollback", "fork", "diff"] * 2 + ["restart"])
        snapshot, then = chance.choice(snapshots[-2:])
        if step == "snapshot":
            snapshots.append((take(box), copy_of(folder)))
        elif step == "rollback":
            snapshots.append((roll_back(box, snapshot)["previous"], folder))
            folder = copy_of(then)
        elif step == "fork":
            parent, (box,) = box, fork(box)
            ok(parent.post("/stop"))
        elif step == "restart":
            restart(box)
        else:
            old, new = entries(then), entries(folder)
            assert changes(box, snapshot=snapshot) == {
                path: "modified" if path in old and path in new else "added" if path in new else "deleted"
                for path in old | new
                if old.get(path) != new.get(path)
            }
    change(export_and_import(server, take(box)), folder, 20)


def test_renaming_a_large_folder_adds_nothing_to_the_next_snapshot(box):
    box.output("mkdir -p a/b; head -c 5M /dev/urandom > a/b/big")
    roll_back(box, take(box))
    for old, new in ("a", "c"), ("c/b", "d"), ("d", "c/e"):
        box.output(rename(old, new))
        assert ok(box.post("/snapshots"))["size_bytes"] < 1 << 20
    assert fork(box)[0].output("find . -mindepth 1") == "./c\n./c/e\n./c/e/big"


def test_a_folder_is_renamed_out_of_a_place_too_deep_for_a_redirect(box):
    descend = "for i in $(seq 25); do name=$(printf %0200d $i); mkdir -p $name; cd $name; done"
    box.output("mkdir kept; echo fig > kept/file")
    roll_back(box, take(box))
    box.output(f"{descend}; {rename('/workspace/kept', 'kept')}")
    take(box)
    box.output(f"{descend}; {rename('kept', '/workspace/back')}")
    assert fork(box)[0].output(f"cat back/file; {descend}; ls") == "fig"


def test_folders_and_links_of_a_template_and_of_the_host_image_are_no_different(server):
    setup = f"mkdir -p /opt/a; echo old > /opt/a/one; ln /opt/a/one /opt/two; {rename('/etc/ssl', '/opt/a/ssl')}"
    define(server, "linked", setup=[setup])
    box = server.create(template="linked")
    certificates = box.output("find /opt/a/ssl/ -printf '%P %y %s\\n' | grep -v ' d ' | sort")
    assert "certs/" in certificates
    box.output(f"{rename('/opt/a', '/opt/b')} && echo new >> /opt/two")
    for each in (box, *fork(box), export_and_import(server, take(box))):
        assert each.output("cat /opt/b/one; test ! -e /opt/a -a ! -e /etc/ssl") == "old\nnew"
        assert each.output("find /opt/b/ssl/ -printf '%P %y %s\\n' | grep -v ' d ' | sort") == certificates
        ok(each.request("DELETE"))
    ok(server.owner.delete("/v1/templates/linked"))


def test_overlay_attributes_that_a_box_writes_mean_nothing(box):
    box.output("mkdir -p shown empty; touch shown/file")
    roll_back(box, snapshot := take(box))
    write = "python3 -c 'import os, sys; os.setxattr(sys.argv[1], sys.argv[2], sys.argv[3].encode())'"
    for folder, name, value in ("shown", "overlay.opaque", "y"), ("empty", "overlay.redirect", "/etc"):
        box.output(f"{write} {folder} user.{name} {value} && ! {write} {folder} trusted.{name} {value}")
    box.output(f"! {write} / trusted.deskbox.layer stored")
    restart(box)
    assert changes(box, snapshot=snapshot) == {}
    assert box.output("find shown empty") == fork(box)[0].output("find shown empty") == "shown\nshown/file\nempty"


def test_renaming_a_folder_of_the_machine_brings_nothing_private_into_a_diff_or_an_export(new_server):
    plant = """mount -t tmpfs -o mode=755 none /usr/local; cd /usr/local; mkdir -p etc lib/shut shut
        echo fig | tee etc/shut lib/shut/fig > shut/fig; chmod 600 etc/shut; chmod 700 lib/shut shut; cd -"""
    server = new_server(prefix=["unshare", "--mount", "sh", "-ec", f'{plant} > /dev/null; exec "$@"', "-"])
    box = server.start().create()
    for name in ("etc", "lib", "shut"):
        box.output(f"cd /usr/local; {rename(name, 'moved')} && ! grep -rs fig moved")
        assert "fig" not in box.get("/diff", patch=True).text
        assert "is private" in refused(server.owner.get(f"/v1/snapshots/{take(box)}/export"), 500, "file_error")
        box.output(f"cd /usr/local; {rename('moved', name)}")
    assert b"fig\n" not in server.owner.get(f"/v1/snapshots/{take(box)}/export").raise_for_status().content


def test_folders_of_usr_are_renamed_and_the_machines_stay(server, box):
    box.output("mkdir /usr/lib/mine; echo old > /usr/lib/mine/one; ln /usr/lib/mine/one /usr/lib/mine/two")
    (twin,) = fork(box)
    twin.output(f"{rename('/usr/lib/mine', '/usr/mine')} && {rename('/usr/share/misc', '/usr/mine/misc')}")
    expected = "\n".join(["old", *sorted(os.listdir("/usr/share/misc"))])
    for each in (twin, *fork(twin), export_and_import(server, take(twin))):
        assert each.output("cat /usr/mine/two; LC_ALL=C ls -A /usr/mine/misc; test ! -e /usr/share/misc") == expected


def test_layers_that_an_old_release_wrote_keep_their_deletions_and_gain_renames(new_server):
    server = new_server("--keep-boxes")
    with old_release.installed_for(server):
        box = server.start().create(shared=False)
        box.output("mkdir a b c; touch a/gone b/gone c/gone; echo old > one; ln one two")
        roll_back(box, take(box))
        box.output("rm -r a; mkdir a; touch a/new")
        roll_back(box, take(box))
        box.output("rm -r b; mkdir b")
        take(box)
        server.stop()
    server.start()
    box.output("rm -r c; mkdir c")
    (twin,) = fork(box)
    look = "find . -mindepth 1 | sort | xargs"
    assert box.output(look) == "./a ./a/new ./b ./c ./one ./two"
    restart(box)
    for each in (box, twin):
        assert each.output(f"{rename('a', 'd')}; echo new > one; cat two; {look}") == (
            "new\n./b ./c ./d ./d/new ./one ./two"
        )
    assert box.output("""python3 -c 'import os; print(os.listxattr("b"))'""") == "[]"
