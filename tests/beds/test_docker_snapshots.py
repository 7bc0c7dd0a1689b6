"""What is peculiar to snapshots in an engine. The rest is in test_snapshots.py."""

import concurrent.futures
import io
import json
import re
import shutil
import signal
import subprocess
import sys
import tarfile
import time

import pytest

from deskbox.images import archives

from ..support import roots, runtimes
from ..support.fault_injection import FaultInjector
from ..support.server import Server, ok, refused
from ..support.snapshots import changes, delete_snapshots, fork, roll_back, take

pytestmark = pytest.mark.xdist_group("docker")

MAX_LAYERS = 4
WITH_FEW_LAYERS = f"""
import runpy
from deskbox.runtimes.docker import managed_images
managed_images.MAX_LAYERS = {MAX_LAYERS}
runpy.run_module("deskbox", run_name="__main__")
"""


@pytest.fixture(scope="module")
def faults(tmp_path_factory):
    return FaultInjector(tmp_path_factory.mktemp("faults"), "crash")


@pytest.fixture(scope="module")
def module_server(request, tmp_path_factory, faults):
    env, program = runtimes.environment("docker", request) | faults.env, [sys.executable, "-c", WITH_FEW_LAYERS]
    server = Server(tmp_path_factory.mktemp("engine"), "--network=none", env=env, program=program).start()
    yield runtimes.load_images(server)
    server.close()
    assert "Traceback" not in server.log, server.log


@pytest.fixture
def server(module_server, engine):
    """Every test also checks that deleting its boxes and snapshots leaves the engine as it was."""

    def contents():
        listings = ("images -a --format={{.ID}},{{.Repository}}:{{.Tag}}", "ps -aq", "volume ls -q")
        found = (line for each in listings for line in engine.docker(*each.split()).split())
        return {line for line in found if not re.search("-kit-|/base-|:empty$", line)}

    before = contents()
    yield module_server
    delete_snapshots(module_server)
    runtimes.delete_boxes(module_server)
    engine.docker("rmi", "-f", "given")
    assert contents() <= before
    assert [*module_server.home.glob("docker-snapshots/*"), *module_server.home.glob("run/import-*")] == []


def depth(engine, box):
    image = engine.docker("inspect", "--format={{.Image}}", f"deskbox-{box.id}")
    return len(json.loads(engine.docker("inspect", "--format={{json .RootFS.Layers}}", image)))


def test_rollbacks_do_not_pile_up_layers_and_cover_an_images_volumes(server, engine):
    engine.add_image("given", roots.busybox(), "ENV A=1", "VOLUME /data")
    box = server.create(image="given")
    for number in range(3):
        box.output(f"echo {number} | tee -a log > /data/last")
        snapshot = take(box)
        box.output("echo lost >> log; echo lost >> /data/last")
        assert roll_back(box, snapshot, keep=False)["left_out"][1:] == []
        assert depth(engine, box) < MAX_LAYERS
    assert box.output("echo $A $(cat log /data/last)") == "1 0 1 2 2"
    assert changes(box) == dict.fromkeys(("/data/last", "/workspace/log"), "added")


def test_a_diff_loads_nothing_that_the_box_wrote(server):
    """Were half a library loaded, it would end the program that compares."""
    box = server.create()
    box.output(
        "mkdir -m 0 shut; ln -s /etc shut/link; chown 7 shut;"
        "head -c 4096 /.deskbox/lib/libc.so.6 > end.so && echo /workspace/end.so > /etc/ld.so.preload"
    )
    added = ("/etc/ld.so.preload", "/workspace/end.so", "/workspace/shut", "/workspace/shut/link")
    assert changes(box) == dict.fromkeys(added, "added")


def test_an_export_travels_to_namespaces_and_an_import_touches_no_image_of_the_users(
    server, engine, new_server, tmp_path
):
    def bring(to, content):
        return to.owner.post("/v1/snapshots/import", content=content)

    engine.add_image("given", roots.busybox(), "ENV A=1", "USER 12:34", "WORKDIR /app")
    box, look = server.create(image="given"), "echo $A $(id -u) $PWD $(cat file)"
    box.output("echo kept > file")
    export = server.owner.get(f"/v1/snapshots/{take(box)}/export").content
    with tarfile.open(fileobj=io.BytesIO(export)) as tar:
        assert json.load(tar.extractfile("manifest.json"))[0]["RepoTags"] == []
    other = new_server().start()
    there = other.create(snapshot=ok(bring(other, export))["id"])
    assert there.output(look) == "1 12 /app kept"
    there.output("echo back >> file")
    back = ok(bring(server, other.owner.get(f"/v1/snapshots/{take(there)}/export").content))
    assert server.create(snapshot=back["id"]).output(look) == "1 12 /app kept back"

    engine.docker("save", "-o", tmp_path / "saved.tar", "given")
    images = ok(server.owner.get("/v1/images"))
    ok(bring(server, (tmp_path / "saved.tar").read_bytes()))
    assert ok(server.owner.get("/v1/images")) == images
    archives.write_image(tmp_path / "host.tar", roots.busybox(), {"Labels": {archives.BASE_LABEL: "host"}})
    assert "on namespaces" in refused(bring(server, (tmp_path / "host.tar").read_bytes()), 400, "unsupported")
    assert "as an image" in refused(bring(server, roots.busybox().read_bytes()), 400, "invalid_request")


def test_a_killed_server_loses_no_files_and_leaves_nothing_behind(server, engine, faults):
    box = server.create()
    box.output("echo old > file")
    snapshot, seen = take(box), []
    for _ in faults.each_step(server):
        box.output("echo new > file")
        with faults.armed():
            box.post("/rollback", snapshot=snapshot)
        ok(box.post("/start"))
        seen.append(box.output("cat file"))
        if seen[-1] == "old":
            break
    assert (set(seen[:-1]), seen[-1]) == ({"new"}, "old")

    for action in (lambda: box.get("/diff"), lambda: fork(box)):
        events = [*engine.command, "events", f"--since={time.time()}", "--filter=event=create"]
        with subprocess.Popen(events, stdout=subprocess.PIPE) as watch, concurrent.futures.ThreadPoolExecutor() as pool:
            pool.submit(action)
            watch.stdout.readline()
            server.stop(signal.SIGKILL)
            watch.kill()
        server.start()
    assert box.output("cat file") == "old"


def test_an_old_backup_takes_no_newer_snapshot_with_it_and_a_half_made_one_goes(server, engine, tmp_path):
    def change_records(folder):
        server.stop()
        for file in server.home.glob("state.db*"):
            file.unlink()
        for file in folder.glob("state.db*"):
            shutil.copy(file, server.home)

    def copy_records(name):
        server.stop()
        (folder := tmp_path / name).mkdir()
        for file in server.home.glob("state.db*"):
            shutil.copy(file, folder)
        server.start()
        return folder

    box = server.create()
    box.output("echo precious > file")
    old = copy_records("old")
    newer = take(box)
    new = copy_records("new")
    unrecorded = take(box)
    change_records(old)
    (server.home / "docker-snapshots" / newer).rename(tmp_path / newer)
    server.start()
    assert [each in engine.docker("images") for each in (newer, unrecorded)] == [True, False]
    assert f"snapshot-{newer}" in server.log

    change_records(new)
    (tmp_path / newer).rename(server.home / "docker-snapshots" / newer)
    server.start()
    ok(box.post("/start"))
    box.output("rm file")
    roll_back(box, newer)
    assert box.output("cat file") == "precious"
