"""DESKBOX_HOME holds the files of stopped boxes, snapshots and volumes, so that the engine's copies are a cache."""

import gzip
import json
import os
import signal
import subprocess

import pytest

from ..support import oci, old_release, roots, runtimes
from ..support.beds import eventually, need_programs, need_root
from ..support.builds import CHECKOUT
from ..support.engines import CurrentDocker, Engine
from ..support.podman import Podman
from ..support.server import ok, refused
from ..support.snapshots import changes, delete_snapshots, fork, roll_back, take
from ..support.templates import define

pytestmark = pytest.mark.xdist_group("docker-storage")

OFFLINE = ("--bridge=none", "--iptables=false")
ENGINES = {
    "docker": lambda: Engine(*OFFLINE),
    "containerd": lambda: CurrentDocker(*OFFLINE),
    "podman": Podman,
    "vfs": lambda: Engine(*OFFLINE, "--storage-driver=vfs"),
}
CHANGES = r"""
echo text > file; ln file hard; ln -s file soft; mkfifo pipe; mkdir -p empty deep/er
echo x > "deep/er/$(printf '\377')"
chown 7:8 file; chmod 751 file; chmod 1770 empty; touch -d 2001-02-03 /bin/busybox
rm /bin/yes /bin/vi; mkdir /bin/vi; echo x > /bin/vi/in; rm -r /data/folder
echo x > /data/folder; echo mine >> /data/old
"""
LISTING = """
find /workspace /data /bin/[b-y][e-u]* ! -type d | sort | xargs stat -c '%N %A %h %u:%g %s %Y'
find /workspace /data -type d | sort | xargs stat -c '%N %A %u:%g'; find /workspace /data -type f | sort | xargs md5sum
"""


def on(*names):
    return pytest.mark.parametrize("engine", names, indirect=True)


@pytest.fixture(scope="module")
def engines():
    """Engines of this module's own, as its tests prune them. Each is started when it is first needed."""
    started = {}
    yield started
    for engine in started.values():
        engine.__exit__()


@pytest.fixture
def engine(engines, request):
    need_root()
    need_programs("dockerd", "docker", "podman", "skopeo")
    if request.param not in engines:
        engines[request.param] = ENGINES[request.param]().__enter__()
    return engines[request.param]


@pytest.fixture
def server(new_server, engine):
    """A server that is not yet started."""
    server = new_server("--network=none", env={"DESKBOX_RUNTIME": "docker", "DESKBOX_IMAGE": "given:1"} | engine.env)
    yield server
    if server.process.poll() is None:
        runtimes.delete_boxes(server)
    prune(engine)
    assert "Traceback" not in server.log, server.log


def give_image(server, **config):
    plain, saved = server.folder / "plain.tar", server.folder / "saved.tar"
    oci.archive(plain, oci.layer("data/", ("data/old", b"image\n"), "data/folder/", "data/folder/in"), **config)
    subprocess.run(["skopeo", "copy", "-q", f"oci-archive:{plain}", f"docker-archive:{saved}:given:1"], check=True)
    ok(server.owner.post("/v1/images/import", content=saved.read_bytes()))
    return server


def prune(engine):
    """Removes all that `docker system prune --all --volumes` would, and named volumes too."""
    engine.docker("container", "prune", "--force")
    if isinstance(engine, Podman):  # it refuses the filter that the docker command sends for --all
        subprocess.run(["podman", f"--url={engine.host}", "image", "prune", "--all", "--force"], check=True)
    else:
        engine.docker("image", "prune", "--all", "--force")
    if volumes := engine.docker("volume", "ls", "--quiet", "--filter=dangling=true").split():
        engine.docker("volume", "rm", *volumes)


@on("containerd", "podman")
def test_boxes_snapshots_and_volumes_outlive_a_prune_and_then_leave_nothing(server, engine):
    give_image(server.start(), Env=["A=1"])
    volumes = [{"name": "kept", "target": "/kept"}]
    box = server.create(volumes=volumes)
    box.output(f"{CHANGES}\necho first > /kept/file; chown -R 7:8 /kept")
    snapshot, then = take(box), box.output(LISTING)
    box.output("echo later > file; rm -r deep")
    now, changed = box.output(LISTING), changes(box)
    ok(box.post("/stop"))
    prune(engine)
    assert engine.docker("images", "--quiet") + engine.docker("ps", "--all", "--quiet") == ""

    ok(box.post("/start"))
    assert (box.output(LISTING), changes(box)) == (now, changed)
    assert box.output("echo $A $(cat /kept/file) $(stat -c %u:%g /kept /kept/file)") == "1 first 7:8 7:8"
    box.output("echo second >> /kept/file")
    ok(box.request("DELETE"))
    prune(engine)
    again = server.create(snapshot=snapshot, volumes=volumes)
    assert (again.output(LISTING), again.output("cat /kept/file")) == (then, "first\nsecond")

    delete_snapshots(server)
    runtimes.delete_boxes(server)
    ok(server.owner.delete("/v1/volumes/kept"))
    ok(server.owner.post("/v1/images/prune"))
    assert list(server.home.rglob("docker-layers/*")) == []


@on("docker")
def test_a_box_and_a_volume_whose_newest_files_are_gone_say_so(server, engine):
    give_image(server.start())
    volumes = [{"name": "lost", "target": "/lost"}]
    box, ended, with_volume = server.create(), server.create(), server.create(volumes=volumes)
    box.output("echo old > file")
    ok(box.post("/stop"))
    ok(box.post("/start"))
    box.output("echo new > file")
    ended.output("echo kept > file")
    server.stop(signal.SIGKILL)
    engine.docker("rm", "--force", f"deskbox-{box.id}", f"deskbox-{with_volume.id}")
    engine.docker("volume", "rm", engine.docker("volume", "ls", "--quiet", "--filter=name=-lost"))
    engine.docker("kill", f"deskbox-{ended.id}")
    assert "only in Docker" in backup(server, "save").stderr
    server.start()
    ok(ended.get("/diff"))  # it waits for the copy, which the server makes as it starts
    prune(engine)

    assert "since it last stopped" in refused(box.post("/start"), 410, "box_lost")
    assert "since it last stopped" in roll_back(box, take(box))["left_out"][-1]
    assert "the volume 'lost'" in refused(with_volume.post("/start"), 410, "box_lost")
    for each, content in ((box, "old"), (ended, "kept")):
        ok(each.post("/start"))
        assert each.output("cat file") == content


def backup(server, action):
    argv = [CHECKOUT / "scripts/backup", action, server.folder / "backup.tar"]
    return subprocess.run(argv, env=os.environ | {"DESKBOX_HOME": str(server.home)}, capture_output=True, text=True)


@on("containerd")
def test_a_backup_brings_back_its_own_files_whatever_the_engine_has(server, engine):
    box = give_image(server.start()).create()
    box.output("echo backed up > file")
    server.stop()
    assert backup(server, "save").returncode == 0
    server.start()
    ok(box.post("/start"))
    box.output("echo newer > file")
    server.stop()
    server.home.rename(server.folder / "newer")
    assert backup(server, "restore").returncode == 0
    server.start()
    ok(box.post("/start"))
    assert box.output("cat file") == "backed up"
    assert f"deskbox-{box.id}-newer" in engine.docker("ps", "--all", "--format={{.Names}}")


@on("containerd", "podman")
def test_an_images_volume_is_an_ordinary_folder(server):
    give_image(server.start(), Volumes={"/data": {}}, Env=["A=1"])
    define(server, "with-data", image="given:1", setup=["echo set-up >> /data/old"], network="none")
    assert server.create(template="with-data").output("echo $A $(cat /data/old)") == "1 image set-up"
    box = server.create()
    box.output("echo mine >> /data/old")
    assert changes(box) == {"/data/old": "modified"}
    assert fork(box)[0].output("cat /data/old") == "image\nmine"


@on("vfs")
def test_an_edit_that_keeps_size_and_time_is_not_missed(server):
    edit = "touch -r /data/old /tmp/time; echo other > /data/old; touch -r /tmp/time /data/old; rm /tmp/time"
    define(give_image(server.start(), Env=["A=1"]), "edited", image="given:1", setup=[edit], network="none")
    assert server.create(template="edited").output("echo $A $(cat /data/old)") == "1 other"
    box = server.create()
    box.output(edit)
    assert changes(box) == {"/data/old": "modified"}
    assert fork(box)[0].output("cat /data/old") == "other"


@on("containerd")
def test_an_image_that_the_engine_cannot_describe_keeps_its_user_and_sizes_are_not_compressed(server, engine, tmp_path):
    """The second image's layer differs from the first one's only in its compression, so it is not downloaded."""
    recompressed = ("gzip", lambda data: gzip.compress(data, 2, mtime=0))
    with oci.Registry(tmp_path / "registry", prefix=engine.nsenter_prefix) as registry:
        first = registry.push("first")
        second = registry.push("second", compress=recompressed, User="1000", Env=["A=1"], WorkingDir="/srv")
        pulled = ok(server.start().owner.post("/v1/images/pull", json={"name": first}))["images"][0]
        box = server.create(image=second)
    assert not json.loads(engine.docker("inspect", second))[0]["Config"].get("User")
    assert pulled["size_bytes"] > roots.busybox().stat().st_size
    box.output("head -c 8000000 /dev/zero > zeros")
    snapshot = ok(box.post("/snapshots"))
    assert 8_000_000 < snapshot["size_bytes"] < 9_000_000
    roll_back(box, snapshot["id"], keep=False)
    assert ok(box.get())["usage"]["disk_bytes"] > 8_000_000
    assert box.output("echo $(id -u) $A $PWD $(ls)") == "1000 1 /srv zeros"


@on("docker")
def test_what_an_old_release_left_in_the_engine_opens_and_is_copied(server, engine):
    with old_release.installed_for(server):
        give_image(server.start(), Volumes={"/data": {}})
        box = server.create(shared=False, volumes=[{"name": "kept", "target": "/kept"}])
        snapshots = []
        for number in range(2):
            box.output(f"echo {number} | tee file /kept/file >> /data/old")
            snapshots.append(take(box))
        (forked,) = fork(box)
        forked.output("echo fork > /data/old")
        ok(forked.post("/stop"))
        roll_back(forked, snapshots[0], keep=False)
        box.output("rm -r /data/folder")
        server.stop()
    assert "only in Docker" in backup(server, "save").stderr
    server.start()
    states = [*server.home.glob("*/*/docker.json")]
    eventually(lambda: all(json.loads(state.read_text()).get("is_copied") for state in states))
    ok(box.post("/stop"))  # waits for the end of the copy
    ok(forked.post("/stop"))
    prune(engine)

    for each in (box, forked):
        ok(each.post("/start"))
    assert box.output("echo $(cat file /kept/file /data/old) $(ls /data)") == "1 1 image 0 1 old"
    assert forked.output("cat file /data/old") == "0\nfork"
    assert changes(forked) == dict.fromkeys(("/data/old", "/workspace/file"), "modified")
    assert [server.create(snapshot=each).output("cat file") for each in snapshots] == ["0", "1"]
