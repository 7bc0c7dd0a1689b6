"""Upgrading under a running box: the source of an earlier commit starts it, and this checkout takes it over."""

import contextlib
import shutil
import subprocess
import sys
import tomllib

import psutil

from . import internet
from .beds import eventually, need, need_programs, need_root
from .builds import CHECKOUT
from .processes import children_with_argument
from .server import is_running, ok
from .snapshots import changes, take
from .terminals import Terminal

COMMIT = "5de0601fe61d67a3989f887e78a1fda2851dea58"


@contextlib.contextmanager
def installed_for(server):
    """Makes the server start from the old source. On exit that source is deleted, as in an upgrade."""
    need_programs("git")
    done = subprocess.run(["git", "archive", COMMIT, "src", "pyproject.toml"], cwd=CHECKOUT, capture_output=True)
    need(done.returncode == 0, f"the commit {COMMIT[:7]} in this clone ({done.stderr.decode().strip()})")
    folder = server.folder / "old-release"
    folder.mkdir()
    subprocess.run(["tar", "-xC", folder], input=done.stdout, check=True)
    _register_runtimes(folder)
    server.env["PYTHONPATH"] = str(folder / "src")
    try:
        probe = [sys.executable, "-c", "import deskbox; print(deskbox.__file__)"]
        assert subprocess.check_output(probe, env=server.env, text=True).startswith(str(folder))
        yield
    finally:
        del server.env["PYTHONPATH"]
        shutil.rmtree(folder)


def _register_runtimes(folder):
    """Writes entry points for the old source, which take precedence over this checkout's."""
    runtimes = tomllib.loads((folder / "pyproject.toml").read_text())["project"]["entry-points"]["deskbox.runtimes"]
    metadata = folder / "src/deskbox-0.dist-info"
    metadata.mkdir()
    (metadata / "METADATA").write_text("Name: deskbox\nVersion: 0\n")
    lines = ["[deskbox.runtimes]", *(f"{name} = {target}" for name, target in runtimes.items())]
    (metadata / "entry_points.txt").write_text("\n".join(lines))


def check_takeover(server, fetch, prepare=None):
    """Checks an upgrade. `server` has --keep-boxes and is not started; `fetch` is a command that prints a URL.

    `prepare` gets the old server, and may return a function to call under the new one.
    """
    need_root()
    need_programs("unshare", "nsenter", "ip")
    # The egress worker outlives its server, so both servers share one stand-in internet, which outlives them too.
    holder = [*internet.PREFIX, "sh", "-c", "echo ready; exec cat"]
    with subprocess.Popen(holder, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as network:
        assert network.stdout.readline() == b"ready\n"
        server.prefix = ["nsenter", f"--target={network.pid}", "--net", "--mount", f"--wd={server.workspace}"]
        with contextlib.closing(server):
            _upgrade_and_use_the_box(server, fetch, prepare)


def _upgrade_and_use_the_box(server, fetch, prepare):
    def reachable():
        targets = ("public.test", "intranet.test", "printer.test", "127.0.0.1:8000")
        return [box.run(f"{fetch} http://{target}")["stdout"] for target in targets]

    allowed = ["203.0.113.5:80", "10.1.2.3:80", "", "127.0.0.1:8000"]
    with installed_for(server):
        server.start()
        check = prepare(server) if prepare else None
        box = server.create(name="kept", shared=False, env={"FRUIT": "fig"}, allow=["intranet.test"], host_ports=[8000])
        box.output("echo first > note; echo scratch > /tmp/note; mkfifo /tmp/go")
        snapshot = take(box)
        process = box.start("echo before; cat /tmp/go; exit 7")
        terminal = Terminal(box)
        terminal.send("X=kept; echo $((6 * 7))\n")
        assert reachable() == allowed
        (old_worker,) = children_with_argument(server.process.pid, "deskbox.network.worker")
        assert server.stop() == 0

    server.start()
    assert box.state == "running"
    if callable(check):
        check()
    box.output("echo after > /tmp/go")
    ended = box.finish(process)
    assert (ended["stdout"]["data"], ended["process"]["exit_code"]) == ("before\nafter\n", 7)

    assert box.output("cat note /tmp/note; echo $FRUIT") == "first\nscratch\nfig"
    box.upload("note", b"second")
    assert box.download("note") == b"second"
    assert changes(box, snapshot=snapshot)["/workspace/note"] == "modified"

    assert "\n42\n" in terminal.read()["text"]
    assert "kept" in terminal.send("echo $X\n")["output"].splitlines()
    assert "fig" in Terminal(box, "second").send("echo $FRUIT\n")["output"].splitlines()

    assert reachable() == allowed
    ok(box.post("/network/allow", rule="printer.test"))
    allowed[2] = "192.168.7.7:80"
    assert reachable() == allowed
    # With the old worker gone, this checkout's has to serve the old guest.
    with contextlib.suppress(psutil.NoSuchProcess):
        old_worker.kill()
    eventually(lambda: not is_running(old_worker.pid) and reachable() == allowed)

    ok(box.post("/stop"))
    ok(box.post("/start"))
    assert box.output("cat note") == "second"
    ok(box.request("DELETE"))
    assert "Traceback" not in server.log, server.log
