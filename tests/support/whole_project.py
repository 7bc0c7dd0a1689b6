"""One pass through all that a mounted project does, for each runtime and each kind of server."""

import os
import subprocess

from .server import ok
from .snapshots import changes

_GIT = 'git() { command git -c user.name=Test -c user.email=test@example.test "$@"; }'
_COMMIT_AS_ROOT = "sudo git -c user.name=Root -c user.email=root@example.test commit -qm root --allow-empty"
_KEY = "API_KEY=sk-live-0123456789abcdefghijklmn"


def create(server, name, *, mounts=(), **spec):
    """Returns a box with a new repository, and a function that runs a script there as the server's user."""
    folder, owner = server.folder / name, server.folder.stat()
    folder.mkdir()
    os.chown(folder, owner.st_uid, owner.st_gid)

    def on_machine(script):
        enter = ["nsenter", f"-t{server.process.pid}", "--mount", f"-S{owner.st_uid}", f"-G{owner.st_gid}"]
        argv = [*enter, "sh", "-ec", f'cd "$0"; {_GIT}; {script}', folder]
        return subprocess.check_output(argv, env=server.env, text=True).split()

    on_machine(f"mkdir app src; echo first | tee app/a src/b; echo {_KEY} > app/.env; echo .env > .gitignore")
    on_machine("git config --global alias.last 'log -1 --format=%s'")
    on_machine("echo one > .envrc; git init -qb main; git add -A; git commit -qm first")
    mount = {"source": str(folder), "target": "/w", "review": name == "review"}
    box = server.create(mounts=[mount, *mounts], workspace="/w", network="none", **spec)
    box.output("git config --global user.name Box; git config --global user.email box@example.test")
    return box, on_machine


def check_live(server, *, adds_covers=True, **spec):
    box, on_machine = create(server, "live", **spec)
    box.output("touch /run/deskbox/same-run 2>/dev/null || sudo touch /run/deskbox/same-run")
    box.output("git mv app/a src/a" if adds_covers else "mv app/a src/a && git add -A")
    box.output("git commit -qm second && git remote add origin https://example.test/r")
    assert on_machine("git log --format=%s; git status -s; git remote") == ["second", "first", "origin"]
    on_machine(f"git commit -qm third --allow-empty; echo {_KEY}2 PORT=1 | xargs -n1 > new; mv new app/.env")
    seen = box.output("git log -1 --format=%s; cat app/.env").split()
    assert (seen[0], seen[1].startswith("API_KEY="), _KEY in seen[1], seen[2]) == ("third", True, False, "PORT=1")
    assert box.succeeds("test -e /run/deskbox/same-run") == adds_covers
    assert box.output("echo two > .envrc; git checkout -q .envrc; cat .envrc") == "one"

    box.output(f"sudo sh -c 'mkdir made; echo root > made/file'; {_COMMIT_AS_ROOT}")
    assert on_machine("git log -1 --format=%s") == ["root"]
    checkpoint = ok(box.post("/undo", dry_run=True))["checkpoint"]
    box.run("sudo rm -rf * .git")
    assert "src" not in on_machine("ls")
    ok(box.post("/undo", to=checkpoint))
    assert on_machine("cat src/a made/file app/.env; git fsck") == [
        "first",
        "root",
        f"{_KEY}2",
        "PORT=1",
    ]
    checkpoint = ok(box.post("/undo", dry_run=True))["checkpoint"]
    box.output("sudo sh -c 'umask 077; mkdir -p src/closed/deep; touch src/closed/deep/file'")
    done = ok(box.post("/undo", to=checkpoint))
    assert (done["lost"], on_machine("ls src")) == ([], ["a", "b"]), done
    on_machine("git commit -qm fourth --allow-empty")
    assert box.output("git last") == "fourth"
    on_machine("rm app/.env")
    assert not [path for path in changes(box) if path.startswith(("/.deskbox-git", "/etc/gitconfig"))]
    assert on_machine("ls -A app") == []  # an engine creates the mount points that it misses
    delete(box)


def check_review(server, **spec):
    box, on_machine = create(server, "review", **spec)
    box.output(
        "echo box > app/a && git commit -qam second && sudo sh -c 'umask 077; mkdir made; echo root > made/file'"
    )
    on_machine("echo person > src/b")
    assert box.output("cat src/b") == "person"
    before = disk_mb(box)
    on_machine("head -c 8M /dev/urandom > theirs")
    box.output("test -s theirs && head -c 4000000 /dev/urandom > mine")
    assert 3 < disk_mb(box) - before < 5
    on_machine("rm theirs")
    box.output("rm mine")
    assert on_machine("cat app/a; git log --format=%s") == ["first", "first"]
    assert ok(box.post("/review/apply"))["refused"] == []
    assert on_machine("cat app/a made/file app/.env; git log --format=%s; git status -s") == [
        *("box", "root", _KEY, "second", "first", "M", "src/b", "??", "made/")
    ]
    box.output(f"sudo sh -c 'umask 077; mkdir closed; touch closed/file made/more'; {_COMMIT_AS_ROOT}")
    assert ok(box.post("/review/discard"))["refused"] == []
    assert box.output("ls; sudo ls made; git log -1 --format=%s").split() == ["app", "made", "src", "file", "second"]
    box.output("sudo sh -c 'umask 077; mkdir closed; touch closed/file'")
    delete(box)


def disk_mb(box):
    return ok(box.get(usage=True))["usage"]["disk_bytes"] / 1e6


def delete(box):
    ok(box.request("DELETE", params={"discard": True}))
    assert not (box.server.home / "boxes" / box.id).exists()
