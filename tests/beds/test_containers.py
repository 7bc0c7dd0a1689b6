"""Docker and other sandboxes inside a box, with a project mounted, under root's server and an ordinary user's."""

import contextlib
import json
import os
import shlex
import shutil
import stat
import sys
from pathlib import Path

import psutil
import pytest

from ..support import debian, internet, oci, ordinary_user
from ..support.beds import eventually, need, need_programs, need_root
from ..support.egress import denials
from ..support.engines import current_docker
from ..support.git import git
from ..support.processes import cgroups_by_process, children_with_argument, descendants_named
from ..support.server import QUIET_CHROMIUM, Box, Server, ok, refused
from ..support.snapshots import fork

pytestmark = pytest.mark.xdist_group("containers")

PUBLIC = internet.HOSTS["public.test"]
IMAGE = "public.test:5000/tools:1"
OUR_PYTHON = [folder for folder in (sys.prefix, sys.base_prefix) if not Path(folder).is_relative_to("/usr")]
# Version 2 of the attribute, granting CAP_NET_RAW, as ping has it in many images.
CAPABILITY = bytes.fromhex("0100000200200000") + bytes(12)
COMPOSE = f"""
services:
  web:
    image: {IMAGE}
    command: httpd -f -h /site
    volumes: [".:/site:ro"]
    ports: ["8090:80"]
  client:
    image: {IMAGE}
    command: sh -c 'until wget -qO- web/page; do sleep 0.1; done; wget -qO- public.test'
"""
TESTCONTAINERS = f"""
import urllib.request
from testcontainers.core.container import DockerContainer
from testcontainers.core.wait_strategies import HttpWaitStrategy

web = DockerContainer("{IMAGE}", init=True).with_command("httpd -f -h /etc").with_exposed_ports(80)
with web.waiting_for(HttpWaitStrategy(80, "/greeting").with_poll_interval(0.1)):
    url = f"http://{{web.get_container_host_ip()}}:{{web.get_exposed_port(80)}}/greeting"
    print(urllib.request.urlopen(url).read().decode(), web.exec("id -u").output.decode())
"""

under_root = pytest.mark.parametrize("online", ["root"], indirect=True)


@pytest.fixture(scope="module", params=["root", "ordinary"])
def online(request, tmp_path_factory):
    """A server in the stand-in internet, where a registry has IMAGE."""
    need_root()
    need_programs("dockerd", "docker", "iptables", "newuidmap", "nsenter")
    folder = tmp_path_factory.mktemp("containers")
    server = Server(folder / "server", prefix=internet.PREFIX)
    git(server.workspace, "init", "-q")
    (server.workspace / "page").write_text("from the project\n")
    plugins = debian.unpacked(
        "docker-plugins", ("docker-compose", "docker-buildx"), dict.fromkeys(("bookworm", "trixie"), "trixie")
    )
    shutil.copytree(plugins / "usr/libexec/docker/cli-plugins", server.folder / "plugins")
    if request.param == "ordinary":
        server.prefix = [*internet.PREFIX, *ordinary_user.prefix("many", server.folder)]
    with contextlib.closing(server.start()), contextlib.ExitStack() as cleanup:
        if request.param == "ordinary":
            # The stand-in is root's, so this server's end cannot end it. That user's /etc also covers its hosts file.
            cleanup.callback(children_with_argument(server.process.pid, internet.__file__)[0].kill)
            Path(f"/proc/{server.process.pid}/root/etc/hosts").write_text(f"{PUBLIC} public.test other.test\n")
        registry = oci.Registry(folder / "registry", prefix=["nsenter", f"--net=/proc/{server.process.pid}/ns/net"])
        registry.address = f"{PUBLIC}:5000"
        ping = {"mode": 0o755, "pax_headers": {"SCHILY.xattr.security.capability": CAPABILITY.decode()}}
        files = [("etc/greeting", b"hello"), ("sbin/su", b"", {"mode": 0o4755}), ("sbin/ping", b"", ping)]
        with registry:
            registry.push("tools:1", oci.layer("etc/", "sbin/", *files, ("home/", b"", {"uid": 999, "gid": 999})))
            yield server
    shutil.rmtree(server.folder / "plugins")
    assert "Traceback" not in server.log + (server.home / "logs/workers.log").read_text()


def new_box(server, *folders, **spec):
    mounts = [{"source": str(server.workspace)}, *({"source": str(each), "read_only": True} for each in folders)]
    mounts.append({"source": str(server.folder / "plugins"), "target": "/opt/docker/cli-plugins", "read_only": True})
    network = {"network": "allowlist", "allow": ["public.test"]}
    box = server.create(containers=True, mounts=mounts, workspace=str(server.workspace), **network | spec)
    settings = json.dumps({"insecure-registries": ["public.test:5000", "other.test:5000"]})
    box.output(f"sudo mkdir -p /etc/docker; echo '{settings}' | sudo tee /etc/docker/daemon.json")
    box.output("mkdir ~/.docker; ln -s /opt/docker/cli-plugins ~/.docker")
    return box


@pytest.fixture(scope="module")
def box(online):
    return new_box(online, *OUR_PYTHON)


def engines(box):
    return descendants_named(box.outer_pid, "dockerd")


def test_an_image_is_pulled_built_on_and_run_with_the_project_and_a_port(box):
    project = box.server.workspace
    (project / "Dockerfile").write_text(
        f"FROM {IMAGE}\nCOPY page /\nRUN wget -qO /fetched public.test && rm /sbin/su\n"
    )
    for builder in (0, 1):
        box.output(f"DOCKER_BUILDKIT={builder} docker build --no-cache -t built:{builder} .")
        seen = box.output(
            f"docker run --rm built:{builder} sh -c 'cat /page /fetched; echo; ls /sbin; stat -c %u /home'"
        )
        assert seen.splitlines() == ["from the project", f"{PUBLIC}:80", "ping", "999"]
    box.output("docker run -d --init --name web -v $PWD:/site -p 8080:80 built:1 httpd -f -h /site")
    box.output("docker exec web sh -c 'echo made > /site/made'")
    assert (project / "made").stat().st_uid == project.stat().st_uid
    eventually(lambda: box.run("curl -s localhost:8080/made")["stdout"] == "made\n")
    assert box.output("curl -s $(docker inspect -f '{{.NetworkSettings.IPAddress}}' web)/made") == "made"
    assert 8080 in [each["port"] for each in ok(box.get("/ports"))["ports"]]
    assert box.output(f"docker run --rm --privileged --network host {IMAGE} wget -qO- localhost:8080/made") == "made"
    box.output("docker rm -f web")


def test_pulls_and_containers_obey_the_rules_of_the_box(box):
    assert box.output(f"docker run --rm {IMAGE} wget -qO- public.test:8000") == f"{PUBLIC}:8000"
    assert not box.succeeds(f"docker run --rm {IMAGE} wget -qO- {internet.HOSTS['intranet.test']}")
    assert not box.succeeds("docker pull other.test:5000/tools:1")
    assert {"other.test", internet.HOSTS["intranet.test"]} <= {host for host, _ in denials(box)}


def test_compose_and_testcontainers_work_for_an_ordinary_user(online):
    box = new_box(online, *OUR_PYTHON, user="ana")
    assert engines(box) == []
    box.upload("/tmp/check.py", TESTCONTAINERS.encode())
    # Its helper container is on Docker Hub. All that this needs of a box is the socket, which is tried below.
    assert box.output(f"TESTCONTAINERS_RYUK_DISABLED=true {sys.executable} /tmp/check.py") == "hello 0"
    assert len(engines(box)) == 1
    client = f"-v /var/run/docker.sock:/var/run/docker.sock -v /usr:/usr -v /lib:/lib -v /lib64:/lib64 {IMAGE}"
    assert box.output(f"docker run --rm {client} curl -s --unix-socket /var/run/docker.sock docker/_ping") == "OK"
    (online.workspace / "compose.yaml").write_text(COMPOSE)
    box.output("docker compose up -d web")
    assert box.output("docker compose run --rm -T client").splitlines() == ["from the project", f"{PUBLIC}:80"]
    assert box.output("curl -s localhost:8090/page; docker compose down -t 0") == "from the project"
    assert box.output("id -un; bwrap --unshare-all --ro-bind / / --proc /proc --dev /dev id -un").split() == ["ana"] * 2
    need_programs("chromium")
    page = box.output(f"chromium --headless {' '.join(QUIET_CHROMIUM)} --dump-dom 'data:text/html,<p>sandboxed'")
    assert "<p>sandboxed</p>" in page
    ok(box.request("DELETE"))


@under_root
def test_a_current_docker_works_too(online):
    programs = current_docker() / "usr"
    box = new_box(online, programs, env={"PATH": f"{programs}/sbin:{programs}/bin:/usr/local/bin:/usr/bin"})
    assert int(box.output("docker version -f '{{.Server.Version}}'").partition(".")[0]) >= 28
    box.output(f"printf 'FROM {IMAGE}\\nRUN wget -qO /etc/fetched public.test' | docker build -t built -")
    box.output("docker run -d -p 8080:80 built httpd -f -h /etc")
    eventually(lambda: box.run("curl -s localhost:8080/fetched")["stdout"] == f"{PUBLIC}:80")
    ok(box.request("DELETE"))


def test_images_outlast_a_stop_but_are_in_no_snapshot_and_go_with_the_box(online):
    box = new_box(online)
    # It saves only when it is stopped, and takes longer over that than a box's other processes get.
    script = 'trap "sleep 6; echo kept > /data/file; exit 3" TERM; touch /ready; sleep 999 & wait'
    box.output(f"docker run -d --name saver -v data:/data {IMAGE} sh -c '{script}'")
    box.output(f"docker run -d --init --restart always -p 8080:80 {IMAGE} httpd -f -h /etc")
    eventually(lambda: box.succeeds("docker exec saver test -e /ready"))
    processes = psutil.Process(box.outer_pid).children(recursive=True)
    ok(box.post("/stop"))
    assert [each for each in processes if each.is_running()] == []
    ok(box.post("/start"))
    eventually(lambda: box.run("curl -s localhost:8080/greeting")["stdout"] == "hello")
    assert box.output("docker inspect -f '{{.State.ExitCode}}' saver") == "3"
    assert box.output(f"docker run --rm --pull never -v data:/data {IMAGE} cat /data/file") == "kept"
    snapshot = ok(box.post("/snapshots"))
    assert "Docker's images, containers and volumes" in snapshot["left_out"]
    (copy,) = fork(box, snapshot=snapshot["id"])
    assert copy.output("docker images -q; docker volume ls -q") == ""
    ok(box.post("/rollback", snapshot=snapshot["id"]))
    assert box.output("ls /var/lib/docker") == ""
    for each in (box, copy):
        ok(each.request("DELETE"))
        assert not (online.home / "boxes" / each.id).exists()


@under_root
def test_containers_stay_within_the_limits_of_the_box(online):
    need(ok(online.owner.get("/v1/boxes/default"))["limits"].get("memory_mb"), "a cgroup")
    box = new_box(online, limits={"memory_mb": 400, "disk_mb": 64, "cpus": 1, "processes": 300})
    box.output(f"docker run -d --name idle {IMAGE} sleep 999")
    groups = set(cgroups_by_process(psutil.Process(box.outer_pid).children(recursive=True)).values())
    assert groups == {Path(f"/proc/{box.outer_pid}/cgroup").read_text()}
    sizes = "head -1 /proc/meminfo; grep -c ^processor /proc/cpuinfo; cat /sys/devices/system/cpu/online"
    assert box.output(f"docker exec idle sh -c '{sizes}'") == box.output(sizes)
    need_programs("java")
    java = "java -XX:+PrintFlagsFinal -version 2>&1 | grep -w MaxHeapSize"
    programs = " ".join(f"-v {folder}:{folder}:ro" for folder in ("/usr", "/lib", "/lib64", "/etc"))
    assert box.output(f"docker run --rm {programs} {IMAGE} sh -c '{java}'") == box.output(java)
    assert "have no cgroups" in box.run("docker pause idle")["note"]
    assert box.run("docker exec idle dd if=/dev/zero of=/dev/null bs=500M count=1")["exit_code"] == 137
    full = box.run("docker exec idle sh -c 'dd if=/dev/zero of=/big bs=1M count=80; rm /big'")
    assert "No space left" in full["stderr"]
    for kind in ("cgroup2", "cgroup -o memory"):  # under an ordinary user, its files would be the box's to write
        assert "permission denied" in box.run(f"unshare -mC mount -t {kind} none /mnt")["stderr"]
    ok(box.request("DELETE"))


def test_protected_paths_stay_protected(online):
    secret, key = online.workspace / "app/.env", "sk-live-0123456789abcdefghijklmn"
    secret.parent.mkdir()
    secret.write_text(f"API_KEY={key}\n")
    os.chown(secret.parent, online.workspace.stat().st_uid, online.workspace.stat().st_gid)
    box = online.create(containers=True, mounts=[{"source": str(online.folder)}], workspace=str(online.folder))
    box.output("mount --bind project /mnt 2>/dev/null || mount --rbind project /mnt; touch /mnt/allowed")
    unmounts = (f"umount -l {path}" for path in ("state", "project/.git", "project/app/.env", "/.deskbox/pins", "/"))
    for change in (*unmounts, "mount --bind . /srv", f"grep {key} /mnt/app/.env"):
        assert not box.succeeds(change), change
    assert box.output("ls -A state") == ""
    # A sandbox that shows none of them, but was handed the open folder.
    sandbox = "bwrap --ro-bind /usr /usr --symlink usr/lib /lib --symlink usr/lib64 /lib64 /usr/bin/python3 -c"
    for path in ("project/allowed", "state", "project/.git", "project/app", "project/app/.env"):
        rename = shlex.quote(f"import os; os.rename('{path}', '{path}.old', src_dir_fd=9, dst_dir_fd=9)")
        result = box.run(f"{sandbox} {rename} 9<.")
        assert ("busy" in result["stderr"], result["exit_code"]) == ((False, 0) if "allowed" in path else (True, 1)), (
            result
        )
    box.output("touch /mnt/.git/hooks/new")
    assert not (online.workspace / ".git/hooks/new").exists()
    # A cover that came after the start would not be locked.
    (saved := secret.with_name("saved")).write_text(f"API_KEY={key}\nPORT=1\n")
    saved.rename(secret)
    seen = box.output("umount -l project/app/.env; cat project/app/.env")
    assert ("PORT=1" in seen, key in seen) == (True, False)
    ok(box.request("DELETE"))


def test_no_privileged_file_lands_in_the_project(box):
    folder = box.server.workspace / "privileged"
    box.output("mkdir -p privileged/upper privileged/work; touch privileged/capable")
    box.run(
        f"docker run --rm --privileged -v $PWD/privileged:/p {IMAGE} sh -c 'cd /p; >a; chmod 6755 a; mknod b c 1 3'"
    )
    give = f"import os; os.setxattr('privileged/capable', 'security.capability', {CAPABILITY!r})"
    give += "; os.setxattr('privileged/capable', 'user.of-that-size', bytes(20))"
    box.output(f"python3 -c {shlex.quote(give)}")
    # An overlay copies a file to its upper folder with the mode that it has.
    overlay = box.run("mount -t overlay -o lowerdir=/usr/bin,upperdir=privileged/upper,workdir=privileged/work x /mnt")
    assert "permission denied" in overlay["stderr"]
    assert sorted(path.name for path in folder.rglob("*")) == ["a", "capable", "upper", "work"]
    assert (stat.S_IMODE((folder / "a").stat().st_mode), os.listxattr(folder / "capable")) == (
        0o755,
        ["user.of-that-size"],
    )


@under_root
def test_a_missing_or_broken_engine_is_explained(online):
    box = online.create(containers=True)
    box.output("mkdir /etc/docker; echo '{\"no-such-setting\": 1}' > /etc/docker/daemon.json")
    assert "no-such-setting" in box.run("docker ps")["stderr"]
    box.output("rm /etc/docker/daemon.json")
    eventually(lambda: box.succeeds("docker ps"))
    box.output("mount -t tmpfs none /usr/sbin; kill $(cat /run/docker.pid)")
    eventually(lambda: "apt-get install docker.io" in box.run("docker ps")["stderr"])
    ok(box.request("DELETE"))


@under_root
def test_a_volume_keeps_the_images_over_a_rollback(online):
    box = new_box(online, volumes=[{"name": "images", "target": "/var/lib/docker"}])
    snapshot = ok(box.post("/snapshots"))
    box.output(f"docker pull {IMAGE}")
    ok(box.post("/rollback", snapshot=snapshot["id"]))
    assert box.output(f"docker run --rm --pull never {IMAGE} cat /etc/greeting") == "hello"
    ok(box.request("DELETE"))


def test_with_one_user_sandboxes_work_and_the_engine_says_why_it_cannot(new_server, tmp_path):
    need_root()
    need_programs("docker")
    box = new_server("--containers", prefix=ordinary_user.prefix("one", tmp_path)).start().default
    assert box.output("bwrap --unshare-all --ro-bind / / --proc /proc --dev /dev cat /proc/1/comm") == "bwrap"
    assert "needs several users" in box.run("docker ps")["stderr"]


def test_only_the_owner_gives_the_option(new_server):
    server = new_server("--containers").start()

    def can_nest(box):
        assert box.succeeds("unshare -Urm true") == box.succeeds("test -S /run/docker.sock") == box.info["containers"]
        return box.info["containers"]

    def by_agent(**spec):
        return Box(server, ok(server.agent.post("/v1/boxes", json=spec)))

    assert "containers" in refused(server.agent.post("/v1/boxes", json={"containers": True}), 403, "forbidden")
    assert (can_nest(server.default), can_nest(server.create()), can_nest(by_agent())) == (True, False, False)
    assert server.cli("create", "given", "--containers", "--shared").returncode == 0
    given = Box(server, ok(server.owner.get("/v1/boxes/given")))
    assert can_nest(given)
    forked = ok(server.agent.post(f"{given.path}/fork", json={}))
    assert not can_nest(Box(server, forked["boxes"][0]))
    assert "its containers, which only the owner can give a box" in forked["left_out"]
    assert not can_nest(by_agent(snapshot=ok(server.agent.post(f"{given.path}/snapshots", json={}))["id"]))
    refused(server.agent.put("/v1/templates/nested", json={"containers": True}), 403, "forbidden")
    ok(server.owner.put("/v1/templates/nested", json={"containers": True}))
    assert can_nest(by_agent(template="nested"))
    mount = {"source": str(server.workspace), "target": "/var/lib/docker"}
    in_project = server.owner.post("/v1/boxes", json={"containers": True, "mounts": [mount]})
    assert "Mount a volume there" in refused(in_project, 400, "invalid_request")
    on_host = server.owner.post("/v1/boxes", json={"containers": True, "runtime": "host"})
    assert "cannot run containers" in refused(on_host, 400, "unsupported")
