"""Stores a well-used DESKBOX_HOME, for every later release to open. Its argument is the file's name."""

import contextlib
import shutil
import subprocess
import sys
from pathlib import Path

from . import oci
from .builds import CHECKOUT
from .server import Server, ok
from .snapshots import fork, take

FOLDER = CHECKOUT / "tests/promised"
BACKUP = CHECKOUT / "scripts/backup"
SECRET = {"value": "not-a-real-key", "hosts": ["git.test"], "env": ["GIT_KEY"]}
PROJECT, LIVE_PROJECT = "/mnt/project", "/mnt/live"
# A stored home has no project in it, so a test does to a new one what the stored box did.
LIVE_WORK = "echo by box > edited; rm -r old ignored"

_GIT = "GIT_{AUTHOR,COMMITTER}_{NAME=Test,EMAIL=test@example.test,DATE=2026-01-01T00:00:00Z}"
# Its commit has the same id each time, so a stored box's commits have their parent.
_MAKE_PROJECT = f"""
export {_GIT} HOME=$PWD; mkdir -p project/old/deep project/renewed; cd project
for name in edited removed applied old/deep/file renewed/before; do echo $name > $name; done
git init -qb main --template= && git add -A && git commit -qm first
cp -a . ../live; cd ../live; echo one > .envrc; echo precious > ignored; echo ignored > .gitignore
"""


def add_project(server):
    """Makes PROJECT and LIVE_PROJECT for a server that is not started yet. Returns where PROJECT really is."""
    (folder := server.folder / "mnt").mkdir()
    subprocess.run(["bash", "-ec", _MAKE_PROJECT], cwd=folder, check=True)
    server.prefix = ["unshare", "--mount", "sh", "-c", 'mount --bind "$0" /mnt && exec "$@"', str(folder)]
    return folder / "project"


def fill_review(server):
    mounts = [{"source": PROJECT, "target": "/w", "review": True}]
    box = server.create(name="reviewed", mounts=mounts, workspace="/w")
    box.output(f"export {_GIT}; echo early > edited; git commit -qam early; git gc -q; rm removed")
    take(box, name="early")
    box.output(f"export {_GIT}; echo late > edited; git commit -qam late; git tag v1; echo by box > applied")
    box.output("rm -r old renewed; mkdir -p renewed new/deep; touch renewed/after new/deep/file; ln -s edited link")
    ok(box.post("/review/apply", paths=["/w/applied"]))


def fill_live(server):
    box = server.create(name="live", mounts=[{"source": LIVE_PROJECT, "target": "/w"}], workspace="/w")
    box.output(f"{LIVE_WORK}; echo two > .envrc; git config alias.subject 'log -1 --format=%s'")


def fill(server):
    image = oci.layer("etc/", "usr/", ("greeting", b"from the image"))
    ok(server.owner.post("/v1/images/import", params={"name": "tiny:1"}, content=image))
    server.create(name="imaged", image="tiny:1").upload("/note", b"over the image")
    ok(server.owner.put("/v1/templates/web", json={"env": {"MODE": "test"}, "start": ["touch /tmp/started"]}))
    spec = {"template": "web", "labels": {"team": "a"}, "network": "allowlist", "allow": ["git.test:443"]}
    box = server.create(name="kept", volumes=[{"name": "cache", "target": "/cache"}], **spec)
    box.output("echo first > note; chown 12:34 note; ln note twin; rm /etc/profile; echo shared > /cache/file")
    snapshot = take(box, name="first")
    fork(box, snapshot=snapshot)[0].output("echo forked >> note")
    box.output("echo second > note")
    ok(box.post("/terminals", name="main"))
    ok(box.post("/terminals/main/input", text="echo recorded\n"))
    ok(server.owner.put("/v1/secrets/git", json=SECRET | {"boxes": ["kept"]}))
    token = ok(server.owner.post("/v1/tokens", json={"name": "evals", "quota": {"boxes": 3}}))["token"]
    box.upload("token", token.encode())
    (server.home / "config.toml").write_text("max_boxes = 77\n")


if __name__ == "__main__":
    with contextlib.ExitStack() as stack:
        (folder := Path("/var/tmp/stored-home")).mkdir()  # a home holds its own path, so that is the same everywhere
        stack.callback(shutil.rmtree, folder)
        # With the user's home for its folder it mounts none, so nothing of this machine is stored.
        server = Server(folder, "--carry-over=false", "--spare-boxes=0")
        server.workspace = server.user_home
        add_project(server)
        fill(server.start())
        fill_review(server)
        fill_live(server)
        server.close()
        for name in ("logs", "kits", "host-images", "packages"):
            shutil.rmtree(server.home / name, ignore_errors=True)
        subprocess.run([BACKUP, "save", FOLDER / sys.argv[1]], env=server.env, check=True)
