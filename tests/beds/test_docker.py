"""The docker runtime, on a real engine."""

import asyncio
import contextlib
import json
import os
import shutil
import signal
import socket
import subprocess

import pytest

from deskbox.base.settings import Settings
from deskbox.conformance.harness import OWNER, Harness
from deskbox.runtimes.docker.managed_images import MAX_LAYERS
from deskbox.state.spec import BoxSpec

from ..support import internet, oci, roots, runtimes
from ..support.beds import eventually, need_programs, need_root
from ..support.egress import egress_worker
from ..support.engines import KIT_IMAGE, Engine
from ..support.git import git
from ..support.mounts import SET_ID_CALLS
from ..support.remote_engine import forwarding
from ..support.server import ok, refused
from ..support.snapshots import changes
from ..support.terminals import Terminal

pytestmark = pytest.mark.xdist_group("docker")


@pytest.fixture
def docker_server(new_server, request):
    """Makes a started server whose boxes are deleted afterwards."""
    made = []

    def make(*flags, env=None, **options):
        made.append(new_server(*flags, env=runtimes.environment("docker", request) | (env or {}), **options))
        return runtimes.load_images(made[-1].start())

    yield make
    for server in made:
        runtimes.delete_boxes(server if server.process.poll() is None else server.start())
        assert "Traceback" not in server.log, server.log


def inspect(engine, box):
    return json.loads(engine.docker("inspect", f"deskbox-{box.id}"))[0]


def test_a_box_is_confined_by_the_engine_and_publishes_nothing(docker_server, engine):
    engine.add_image(KIT_IMAGE, roots.debian("python3"), "EXPOSE 80", "ENTRYPOINT /bin/false")
    server = docker_server()
    box = server.create(image=KIT_IMAGE)
    container = inspect(engine, box)
    assert (container["HostConfig"]["NetworkMode"], any(container["NetworkSettings"]["Ports"].values())) == (
        "none",
        False,
    )
    assert container["Config"]["Labels"]["deskbox.box"] == box.id
    assert box.output("grep -E 'CapBnd|NoNewPrivs|Seccomp:' /proc/1/status").split()[1::2] == [
        "00000000000401fb",
        "1",
        "2",
    ]
    probe = """
import ctypes, fcntl, os, socket, termios, threading
libc, (_, terminal) = ctypes.CDLL(None, use_errno=True), os.openpty()
def fails(attempt):
    try:
        return attempt() == -1
    except OSError:
        return True
threading.Thread(target=int).start()
socket.create_server(("127.0.0.1", 80))
vsock, new_users, io_uring = 40, 0x10000000, 425
print(fails(lambda: socket.socket(vsock)), fails(lambda: libc.unshare(new_users)))
print(fails(lambda: libc.syscall(io_uring, 1, bytes(120))))
os.login_tty(os.dup(terminal)) if os.fork() == 0 else exit(os.waitstatus_to_exitcode(os.wait()[1]))
termios.tcgetattr(0)
exit(not fails(lambda: fcntl.ioctl(0, termios.TIOCSTI, b"x")))
"""
    assert box.output("python3 -u -", stdin=probe) == "True True\nTrue"
    assert Terminal(box).send("echo $((6 * 7))\n")["output"].strip() == "42"
    assert not box.succeeds("touch /.deskbox/mine")


def test_a_mount_hides_our_state_and_takes_no_set_id_file(docker_server):
    server = docker_server()
    box = server.create(mounts=[{"source": str(server.folder), "target": "/all"}])
    assert box.output("touch /all/file; chmod 700 /all/file; ls /all/state") == ""
    for attempt in ("mv state other", "chmod u+s file"):
        assert not box.succeeds(f"cd /all && {attempt}"), attempt


@pytest.mark.parametrize("oci_runtime", ["runc", "runsc"])
def test_drop_setid_lets_each_set_id_call_succeed_without_the_bits(docker_server, engine, oci_runtime):
    need_programs(oci_runtime)
    engine.add_image(KIT_IMAGE, roots.debian("python3"))
    server = docker_server(f"--oci-runtime={oci_runtime}")
    box = server.create(image=KIT_IMAGE, mounts=[{"source": str(server.workspace), "target": "/w"}], workspace="/w")
    assert "drop-setid" in box.run("touch plain; chmod 4755 plain")["note"]
    box.output("drop-setid sh -c 'chmod 4750 plain && python3 -'", stdin=SET_ID_CALLS)
    modes = {path.name: path.stat().st_mode & 0o7777 for path in server.workspace.iterdir()}
    assert modes == {"plain": 0o750, "a": 0o700, "b": 0o600, "c": 0o640, "d": 0o775}
    assert box.run("drop-setid sh -c 'trap \"exit 7\" TERM; kill $$; exit 1'")["exit_code"] == 7
    assert box.output("tar -c --mode=2775 d | tar -x -C /tmp && find /tmp/d -printf %m") == "775"
    assert "drop-setid" in box.run("cp -a /var/mail /tmp")["note"]
    assert box.run("drop-setid absent")["exit_code"] == 127
    assert box.output("command -v apt-get; command -v dnf || true") == "/run/deskbox/bin/apt-get"
    assert server.create(image=KIT_IMAGE).output("command -v apt-get") == "/usr/bin/apt-get"


def test_a_user_that_is_made_can_write_in_a_workspace_that_is_roots(docker_server):
    server = docker_server()
    spec = {"user": "ana", "mounts": [{"source": str(server.workspace), "target": "/w"}], "workspace": "/w"}
    assert server.create(**spec).output("touch made && echo $HOME") == "/home/ana"
    server.workspace.chmod(0o777)
    assert server.create(**spec).output("touch too && id -u") == "1000"


def test_traffic_goes_through_the_egress_worker_by_the_same_rules(docker_server, engine):
    need_programs("unshare", "ip")
    engine.add_image(KIT_IMAGE, roots.debian("python3"))
    server = docker_server(prefix=internet.PREFIX)
    box, allowed = server.create(), server.create(allow=["intranet.test"], host_ports=[8000])

    def fetch(box, target):
        return box.run(f"wget -qO- http://{target}")["stdout"]

    assert (fetch(box, "public.test"), fetch(box, "203.0.113.5:8000")) == ("203.0.113.5:80", "203.0.113.5:8000")
    for target in ("intranet.test", "10.1.2.3", internet.MACHINE, "127.0.0.1:8000"):
        assert fetch(box, target) == "", target
    assert (fetch(allowed, "intranet.test"), fetch(allowed, "127.0.0.1:8000")) == ("10.1.2.3:80", "127.0.0.1:8000")
    assert fetch(server.create(network="none"), "203.0.113.5") == ""
    assert '"denied", "host": "intranet.test", "port": 80' in (server.home / "logs/egress.log").read_text()
    half_closed = """
import os, socket, threading
data, peer = os.urandom(30_000_000), socket.create_connection(("public.test", 7))
threading.Thread(target=lambda: (peer.sendall(data), peer.shutdown(socket.SHUT_WR))).start()
print(peer.makefile("rb").read() == data)
try:
    socket.create_connection(("10.1.2.3", 7)).recv(1)
except ConnectionResetError:
    print("reset")
"""
    assert server.create(image=KIT_IMAGE).output("python3 -", stdin=half_closed) == "True\nreset"
    worker = egress_worker(server)
    worker.kill()
    eventually(lambda: fetch(box, "public.test"))
    server.stop(signal.SIGKILL)
    server.start()
    assert fetch(box, "public.test") == "203.0.113.5:80"


def test_gvisor_runs_a_box_whose_traffic_goes_by_proxy(docker_server, engine):
    need_programs("runsc")
    server = docker_server("--oci-runtime=runsc", prefix=internet.PREFIX)
    box = server.create()
    assert box.output("cat /proc/version") != open("/proc/version").read().strip()  # noqa: SIM115
    assert box.output("wget -qO- http://public.test; echo kept > file") == "203.0.113.5:80"
    assert "HTTP_PROXY" in server.log
    ok(box.post("/stop"))
    ok(box.post("/start"))
    assert box.output("cat file") == "kept"
    assert box.run("sleep 600", timeout=1)["timed_out"]
    assert changes(box) == {"/workspace/file": "added"}
    box.output(f"touch /.gvisor.filestore.{inspect(engine, box)['Id']}")  # as a later gVisor's own overlay does
    assert "--overlay2=none" in refused(box.post("/snapshots"), 400, "unsupported")
    ok(box.post("/stop"))
    assert "--overlay2=none" in refused(box.post("/start"), 400, "unsupported")


def test_a_writable_mount_needs_an_oci_runtime_that_applies_seccomp(docker_server, tmp_path):
    need_programs("runsc")
    (shared := tmp_path / "shared").mkdir()
    spec = {"network": "none", "mounts": [{"source": str(shared), "target": "/shared"}]}
    answer = docker_server("--oci-runtime=runsc-unfiltered").owner.post("/v1/boxes", json=spec)
    assert "--oci-seccomp" in refused(answer, 400, "unsupported")
    box = docker_server("--oci-runtime=runsc").create(**spec)
    assert box.output("cd /shared; touch file; chmod u+s file 2>/dev/null; stat -c %a file") == "644"


def test_a_crashed_servers_boxes_are_adopted_and_only_its_orphans_are_swept(docker_server, engine):
    server, other = docker_server(), docker_server()
    kept, theirs = server.create(), other.create()
    process = kept.start("echo up; sleep 600")
    server.stop(signal.SIGKILL)
    for file in server.home.glob("state.db*"):
        shutil.copy(file, server.folder)
    orphan, newer_than_the_backup = server.start().create(), server.create()
    server.stop(signal.SIGKILL)
    shutil.rmtree(server.home / "boxes" / newer_than_the_backup.id)
    for file in server.folder.glob("state.db*"):
        shutil.copy(file, server.home)
    label = f"--label=deskbox.home={inspect(engine, kept)['Config']['Labels']['deskbox.home']}"
    engine.docker("create", "--name=deskbox-helper-left", label, "busybox:test", "true")
    server.start()
    assert ok(kept.get(f"/processes/{process['id']}"))["exit_code"] is None
    containers = engine.docker("ps", "-a", "--format", "{{.Names}}")
    assert [box.id in containers for box in (kept, theirs, orphan, newer_than_the_backup)] == [True, True, False, True]
    engine.docker("rm", "--force", f"deskbox-{newer_than_the_backup.id}")
    assert "deskbox-helper-left" not in containers


def test_a_sweep_leaves_the_helpers_of_a_box_that_is_starting(engine, tmp_path, monkeypatch):
    """Boxes with start commands start while the server sweeps."""
    for name, value in engine.env.items():
        monkeypatch.setenv(name, value)
    engine.add_image("swept", roots.busybox())
    settings = Settings(home=tmp_path / "state", root=tmp_path / "work", runtime="docker", carry_over=False)

    async def start_under_sweeps():
        (runtime,) = harness.boxes.runtimes
        creating = asyncio.ensure_future(harness.boxes.create(OWNER, BoxSpec(image="swept")))
        while not (await asyncio.wait([creating], timeout=0.05))[0]:
            await runtime.sweep([box.record.id for box in harness.boxes.list(OWNER)])
        return creating.result()

    settings.root.mkdir()
    with contextlib.closing(Harness(settings, None)) as harness:
        assert "HTTP_PROXY" not in harness.do(start_under_sweeps()).instance.env
    engine.docker("rmi", "swept")


def test_external_changes_to_a_container_are_detected(docker_server, engine):
    box = docker_server().create()
    box.start("trap 'echo saved > work; exit' TERM; echo up; while :; do sleep 1; done")
    engine.docker("stop", f"deskbox-{box.id}")
    eventually(lambda: box.state == "stopped")
    ok(box.post("/start"))
    assert box.output("cat work") == "saved"
    engine.docker("rm", "--force", f"deskbox-{box.id}")
    engine.docker("volume", "prune", "-f")
    eventually(lambda: box.state == "stopped")
    assert "delete the box" in refused(box.post("/start"), 410, "box_lost")
    assert box.server.create().output("echo anew") == "anew"


def test_a_box_outlives_the_engines_record_of_its_image(docker_server, engine):
    """With the containerd store, building an image again is enough to drop the old one."""
    engine.add_image("fleeting", roots.busybox(), "ENV A=1")
    server = docker_server()
    box = server.create(image="fleeting", network="none")
    box.output("echo kept > file")
    server.stop()
    engine.docker("rmi", "-f", "fleeting")
    server.flags = ["--processes=500"]
    server.start()
    ok(box.post("/start"))
    assert box.output("cat file; echo $A") == "kept\n1"


def test_an_engine_that_is_out_of_reach_is_a_clear_error_and_its_boxes_come_back(docker_server, new_server, engine):
    listener = socket.create_server(("127.0.0.1", 0))
    address = listener.getsockname()
    env = {"DOCKER_HOST": f"tcp://127.0.0.1:{address[1]}"}
    with forwarding(listener, engine.socket):
        server = docker_server(env=env)
        box = server.create()
        process = box.start("echo up; sleep 600")
        assert server.default.output("pwd") == server.facts["workspace"] == "/workspace"
    for answer in (
        eventually(lambda: (last := box.post("/shell/execute", cmd="true")).status_code == 503 and last),
        server.owner.post("/v1/boxes"),
        box.post("/stop"),
    ):
        assert "Start Docker" in refused(answer, 503, "runtime_unavailable")
    for command in ("serve", "doctor"):
        done = new_server(env={"DESKBOX_RUNTIME": "docker", **env}).cli(command)
        assert (done.returncode, "Cannot reach Docker" in done.stdout + done.stderr) == (1, True)
    with forwarding(socket.create_server(address), engine.socket):
        assert ok(box.get(f"/processes/{process['id']}"))["exit_code"] is None
        assert "started and ran a command" in server.cli("doctor").stdout
        runtimes.delete_boxes(server)
        server.stop()
    server.env |= engine.env


def test_an_engine_is_found_by_ssh_and_by_context(docker_server, engine, tmp_path):
    (tmp_path / "ssh").write_text(
        f'#!/bin/sh\nwhile [ "$1" != ssh://far ]; do shift; done; shift\nDOCKER_HOST={engine.host} exec "$@"\n'
    )
    (tmp_path / "ssh").chmod(0o755)
    assert (
        docker_server(env={"DOCKER_HOST": "ssh://far", "PATH": f"{tmp_path}:{os.environ['PATH']}"})
        .create()
        .output("echo hi")
        == "hi"
    )
    for words in (["create", "mine", f"--docker=host={engine.host}"], ["use", "mine"]):
        subprocess.run(["docker", "--config", tmp_path / "client", "context", *words], check=True, capture_output=True)
    assert (
        docker_server(env={"DOCKER_HOST": "", "DOCKER_CONFIG": str(tmp_path / "client")}).create().output("echo hi")
        == "hi"
    )


def test_a_folder_of_the_engines_own_machine_is_not_taken_for_ours(docker_server, tmp_path):
    need_root()
    (tmp_path / "both").mkdir()
    with Engine("--bridge=none", "--iptables=false", hidden_paths=[tmp_path / "both"]) as engine:
        server = docker_server(env=engine.env | {"DESKBOX_HOME": str(tmp_path / "both/home")})
        (tmp_path / "both/project").mkdir()
        git(server.workspace, "init", "-q")
        for review in (False, True):
            mount = {"source": str(server.workspace), "review": review}
            answer = server.owner.post("/v1/boxes", json={"mounts": [mount]})
            assert "and set DESKBOX_HOME to it" in refused(answer, 400, "unsupported")
        answer = server.owner.post("/v1/boxes", json={"mounts": [{"source": str(tmp_path / "both/project")}]})
        assert "does not see" in refused(answer, 400, "unsupported")
        assert engine.docker("ps", "-aq") == ""
        server.stop()
    server.env |= {"DESKBOX_RUNTIME": "host", "DESKBOX_IMAGE": ""}


def test_the_engine_pulls_with_the_users_credentials_and_only_our_images_are_pruned(docker_server, engine, tmp_path):
    engine.add_image("the-users-own", roots.busybox(), "ENV OWN=1")
    with oci.Registry(tmp_path / "registry", password="sesame", prefix=engine.nsenter_prefix) as registry:
        image = registry.push(
            "private", oci.layer(("which", b"private")), Env=["A=1"], WorkingDir="/srv", Volumes={"/data": {}}
        )
        server = docker_server(env={"DOCKER_CONFIG": str(tmp_path / "client")})
        assert "docker login" in refused(server.owner.post("/v1/boxes", json={"image": image}), 404, "image_not_found")
        registry.log_in(tmp_path / "client")
        assert "has no image" in server.cli("create", "--image", f"{image}:absent").stderr
        box = server.create(image=image)
    assert "Check the network" in server.cli("image", "pull", image).stderr
    assert box.output('cat /which; echo " $A $PWD"; echo kept > /data/file') == "private 1 /srv"
    server.stop()
    server.flags = ["--processes=500"]
    server.start().cli("start", box.name)
    assert box.output("cat /data/file") == "kept"
    refused(server.agent.post("/v1/boxes", json={"image": inspect(engine, box)["Image"]}), 404, "image_not_found")
    ok(box.request("DELETE"))
    assert box.id not in engine.docker("volume", "ls") + engine.docker("images")
    engine.docker("create", "--name", "holder", "busybox:test", "true")
    assert [each["names"] for each in ok(server.owner.post("/v1/images/prune?all=true"))["images"]] == [
        [f"{image}:latest"]
    ]
    engine.docker("rm", "holder")
    engine.docker("rmi", "the-users-own")


def test_a_container_can_be_replaced_more_often_than_an_engine_stacks_layers(docker_server, engine, tmp_path):
    with oci.Registry(tmp_path / "registry", prefix=engine.nsenter_prefix) as registry:
        image = registry.push("deep", *(oci.layer((f"n{number}",)) for number in range(MAX_LAYERS - 2)), Env=["A=1"])
        server = docker_server()
        box = server.create(image=image, network="none")
    box.output("rm /n0; echo kept > file")
    server.stop()
    server.flags = ["--processes=500"]
    server.start().cli("start", box.name)
    assert box.output("cat file; echo $A; ls /n0 /n1 2>/dev/null; true") == "kept\n1\n/n1"
    assert len(json.loads(engine.docker("inspect", inspect(engine, box)["Image"]))[0]["RootFS"]["Layers"]) == 2
    ok(box.request("DELETE"))
    assert server.cli("image", "rm", image).returncode == 0


@pytest.mark.parametrize("runtime", ["", "host"])
def test_a_server_that_takes_itself_for_a_mac_makes_no_call_that_only_linux_has(
    docker_server, new_server, engine, runtime, tmp_path
):
    """A stand-in: macOS itself is not among the beds."""
    (tmp_path / "sitecustomize.py").write_text(AS_IF_MACOS)
    env = {"PYTHONPATH": str(tmp_path), "DESKBOX_RUNTIME": runtime, "DESKBOX_KIT_IMAGE": KIT_IMAGE}
    engine.add_image(KIT_IMAGE, roots.debian("python3"))
    server = new_server(env=env).start() if runtime else docker_server(env=env)
    box = server.create()
    assert (box.info["runtime"], Terminal(box).send("echo $((6 * 7))\n", pattern="42")["reason"]) == (
        runtime or "docker",
        "pattern",
    )
    assert box.run("sleep 600 & wait", timeout=0.5)["timed_out"]
    for action in ("pause", "resume", "stop", "start"):
        ok(box.post(f"/{action}"))
    assert ok(box.get())["usage"]["processes"] > 0
    assert "Traceback" not in (server.home / "logs/workers.log").read_text()


AS_IF_MACOS = """
import asyncio, ctypes, os, select, socket, sys, urllib.request, uuid, zoneinfo, prometheus_client, psutil, uvloop
sys.platform = "darwin"
for module, names in (
    (os, "pidfd_open memfd_create O_PATH O_TMPFILE setresuid setresgid listxattr posix_fallocate sched_getaffinity"),
    (socket, "SOCK_SEQPACKET AF_NETLINK SO_PEERCRED"),
    (select, "epoll"),
):
    for name in names.split():
        delattr(module, name)
def refuse(event, args):
    if event == "open" and str(args[0]).startswith(("/proc", "/sys")) and "psutil" not in str(sys._getframe(1)):
        raise RuntimeError(f"macOS has no {args[0]}")
sys.addaudithook(refuse)
from deskbox.runtimes import host
host._BOOT = "import os, select, sys; sys.platform = 'darwin'; del os.setresuid, select.poll; " + host._BOOT
"""
