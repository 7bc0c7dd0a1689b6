"""Backing up and restoring a server's state."""

import os
import subprocess
from pathlib import Path

import pytest

from ..support import ordinary_user
from ..support.beds import need_programs, need_root
from ..support.server import Box, ok
from ..support.snapshots import fork, rename

BACKUP = Path(__file__).parents[2] / "scripts/backup"


def backup(server, *args):
    argv = [*server.prefix, BACKUP, *args]
    return subprocess.run(argv, env=server.env, cwd=server.folder, capture_output=True, text=True)


@pytest.mark.parametrize("who", ["root", "many", "one"])
def test_a_restored_box_has_its_owners_deletions_attributes_and_holes(new_server, who):
    need_root()
    need_programs("unshare", "newuidmap")
    server = new_server()
    if who != "root":
        server.prefix = ordinary_user.prefix(who, server.folder)
    box, token = server.start().create(name="kept"), server.agent_token
    owner = 0 if who == "one" else 1234
    box.output(f"""set -e
        mkdir -m 700 private; echo secret > private/file; ln private/file twin; chown -R {owner}:{owner} private
        python3 -c 'import os; os.setxattr("twin", "user.note", b"fig")'
        truncate -s 1G sparse
        rm /etc/profile
        rm -r /etc/ssl; mkdir /etc/ssl""")
    if who == "root":
        server.create(name="disk", limits={"disk_mb": 512}).output("echo on-disk > file")
        box.output("mkdir a b; echo old > a/one; ln a/one b/two; ln a/one three")
        (twin,) = fork(box)
        twin.output(f"echo new >> three; rm three; {rename('a', 'c')}")
    server.stop()
    saved = backup(server, "save", "state.tar")
    assert (saved.returncode, saved.stderr) == (0, "")
    archive = (server.folder / "state.tar").stat()
    assert (archive.st_size < 200 << 20, archive.st_mode & 0o777) == (True, 0o600)

    server.env["DESKBOX_HOME"] = str(server.folder / "restored")
    server.home.rename(server.folder / "lost")
    if who == "root":  # a root that cannot set trusted.* attributes, as in a container
        argv = ["setpriv", "--bounding-set=-sys_admin", BACKUP, "restore", server.folder / "state.tar"]
        confined = subprocess.run(argv, env=server.env, capture_output=True, text=True)
        assert (confined.returncode, list(server.folder.glob("restored*"))) == (1, [])
        assert "attributes" in confined.stderr
    restored = backup(server, "restore", "state.tar")
    assert (restored.returncode, restored.stderr) == (0, "")
    assert server.start().agent_token == token
    box = Box(server, ok(server.owner.post("/v1/boxes/kept/start")))
    assert box.output("cat private/file; stat -c '%u:%g %h' twin") == f"secret\n{owner}:{owner} 2"
    assert box.output("""python3 -c 'import os; print(os.getxattr("twin", "user.note"))'""") == "b'fig'"
    assert box.output("stat -c '%s %b' sparse") == f"{1 << 30} 0"
    assert box.output("ls -A /etc/ssl; test ! -e /etc/profile") == ""
    if who == "root":
        assert Box(server, ok(server.owner.post("/v1/boxes/disk/start"))).output("cat file") == "on-disk"
        ok(server.owner.post(f"{twin.path}/start"))
        assert twin.output("echo last >> b/two; stat -c %h b/two; cat c/one; test ! -e a") == "2\nold\nnew\nlast"


def test_backup_refuses_changing_state_and_restore_never_overwrites(new_server):
    def refusal(*args):
        done = backup(server, *args)
        assert done.returncode == 1
        return done.stderr

    server = new_server("--keep-boxes")
    assert "holds no server's state" in refusal("save", "state.tgz")
    server.start().create()
    assert "deskbox shutdown" in refusal("save", "state.tgz")
    server.stop()
    assert "left running" in refusal("save", "state.tgz")
    server.flags = ()
    server.start().stop()
    assert "is inside" in refusal("save", "state/state.tgz")
    assert backup(server, "save", "state.tgz").returncode == 0
    assert "is not empty" in refusal("restore", "state.tgz")

    server.env["DESKBOX_HOME"] = str(server.folder / "restored")
    assert "was not made by" in refusal("restore", "server.log")
    os.truncate(server.folder / "state.tgz", (server.folder / "state.tgz").stat().st_size // 2)
    assert "Nothing was restored" in refusal("restore", "state.tgz")
    assert list(server.folder.glob("restored*")) == []
