"""Pulling and importing images, with a real registry."""

import contextlib
import gzip
import json
import os
import random
import signal
import socket
import subprocess
import tarfile
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from deskbox.images.archives import zstd

from ..support import oci, roots
from ..support.beds import DEADLINE, need_programs
from ..support.oci import Registry, layer, link
from ..support.server import ok, refused, text_of

LINES = {"Accept": "application/x-ndjson"}


@pytest.fixture(scope="module")
def registry(tmp_path_factory):
    with Registry(tmp_path_factory.mktemp("registry")) as running:
        yield running


@pytest.fixture
def server(server):
    need_programs("skopeo")
    yield server
    for box in ok(server.owner.get("/v1/boxes"))["boxes"]:
        ok(server.owner.delete(f"/v1/boxes/{box['id']}"))
    ok(server.owner.post("/v1/images/prune?all=true"))
    assert not [
        *server.home.glob("images/layers/*"),
        *server.home.glob("images/drafts/*"),
        *server.home.glob("run/import*"),
    ]


def pull(server, name, client=None):
    return (client or server.owner).post("/v1/images/pull", json={"name": name})


def send(server, path, **params):
    return server.owner.post("/v1/images/import", params=params, content=path.read_bytes())


def names(server):
    return [name for image in ok(server.owner.get("/v1/images"))["images"] for name in image["names"] or [None]]


def random_bytes(size):
    return layer(("noise", random.Random(size).randbytes(size)))


def test_a_box_pulls_its_image_and_honours_its_variables_user_and_folder(server, registry):
    accounts = layer(
        ("etc/passwd", b"root:x:0:0::/root:/bin/sh\napp:x:1000:1001::/home/app:/bin/sh"),
        ("etc/group", b"crew:x:1001:\nextra:x:77:other,app\n"),
        ("etc/profile", b"export PATH=/mine:/bin\n"),
        ("opt/bin/greet", b"#!/bin/sh\necho hello", {"mode": 0o755}),
        ("root/", b"", {"mode": 0o700}),
    )
    config = {"Env": ["PATH=/opt/bin:/bin", "A=b=c", "PYTHONHOME=/nowhere"], "User": "app", "WorkingDir": "/srv/app"}
    box = server.create(image=registry.push("app:1", accounts, **config), env={"MORE": "1"})
    assert box.info["workspace"] == "/srv/app"
    assert box.output("id; pwd; echo $HOME $A $MORE $PATH; greet; touch here ~/there").splitlines() == [
        "uid=1000(app) gid=1001(crew) groups=77(extra),1001(crew)",
        "/srv/app",
        "/home/app b=c 1 /mine:/opt/bin:/bin",
        "hello",
    ]
    box.upload("sent", b"x")
    assert box.output("stat -c %U sent") == "app"
    refused(box.post("/files/write", path="/root/mine", content=""), 403, "permission_denied")
    assert server.create(image=box.info["image"], user="1500").output("id -un") == "user1500"


def test_no_layer_is_fetched_twice_however_pulls_overlap(server, registry):
    shared, own = random_bytes(3_000_000), [layer(("own", text)) for text in (b"one", b"two")]
    images = [registry.push(f"overlap:{number}", shared, top) for number, top in enumerate(own)]
    with ThreadPoolExecutor(6) as pool:
        boxes = list(pool.map(lambda image: server.create(image=image), images * 3))
    ok(pull(server, images[0]))
    assert [box.output("cat /own") for box in boxes] == ["one", "two"] * 3
    assert [registry.downloads(data) for data in (shared, *own)] == [1, 1, 1]


def test_a_pull_reports_progress_and_the_cli_shows_it(server, registry):
    image = registry.push("progress", random_bytes(30_000_000))
    events = [
        json.loads(line)
        for line in server.owner.post("/v1/images/pull", json={"name": image}, headers=LINES).iter_lines()
    ]
    steps = [event for event in events if event["type"] == "progress"]
    assert any(step["total"] and step["done"] <= step["total"] > 30_000_000 for step in steps)
    assert events[-1]["result"]["images"][0]["names"] == [f"{image}:latest"]
    assert f"{image}:latest" in server.cli("image", "pull", image).stdout
    assert "has no image" in server.cli("image", "pull", f"{image}:missing").stderr


@contextlib.contextmanager
def stalling(address, after):
    """A way to a registry that goes quiet once, when it has carried `after` bytes."""
    listener, stalled, carried = socket.create_server(("127.0.0.1", 0)), threading.Event(), [0]

    def copy(source, target):
        with contextlib.suppress(OSError):
            while data := source.recv(1 << 16):
                carried[0] += len(data)
                if carried[0] > after and not stalled.is_set():
                    stalled.set()
                    return
                target.sendall(data)
            target.shutdown(socket.SHUT_WR)

    def serve():
        with contextlib.suppress(OSError), contextlib.ExitStack() as stack:
            while near := stack.enter_context(listener.accept()[0]):
                far = stack.enter_context(socket.create_connection(address.split(":")))
                for pair in ((near, far), (far, near)):
                    threading.Thread(target=copy, args=pair, daemon=True).start()

    threading.Thread(target=serve, daemon=True).start()
    with listener:
        yield f"127.0.0.1:{listener.getsockname()[1]}", stalled
        listener.shutdown(socket.SHUT_RDWR)


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
def test_an_interrupted_pull_leaves_no_image_and_can_be_done_again(new_server, registry, number):
    server = new_server().start()
    registry.push("large", random_bytes(9_000_000))
    with stalling(registry.address, after=4_000_000) as (address, stalled), ThreadPoolExecutor() as pool:
        pool.submit(server.owner.post, "/v1/boxes", json={"name": "late", "image": f"{address}/large"})
        assert stalled.wait(DEADLINE)
        server.stop(number)
        server.start()
        assert (names(server), list(server.home.glob("images/drafts/*"))) == ([], [])
        assert server.create(name="late", image=f"{address}/large").output("wc -c < /noise") == "9000000"


def test_a_blob_with_the_wrong_digest_is_refused(server, registry):
    data = layer(("honest", b"text"))
    image = registry.push("tampered", data)
    registry.stored(data).write_bytes(oci.packed(data)[:-12] + bytes(12))
    refused(pull(server, image), 502, "pull_failed")
    assert names(server) == []


def test_each_failure_to_pull_says_what_to_do(server, registry):
    assert "Check its name" in refused(pull(server, f"{registry.address}/absent"), 404, "image_not_found")
    assert "image import" in refused(pull(server, "127.0.0.1:1/any"), 502, "pull_failed")
    assert "linux/s390x" in refused(pull(server, registry.push("alien", architecture="s390x")), 400, "unsupported")
    assert "python:3.12" in pull(server, "Not A Name").text
    refused(server.owner.post("/v1/boxes", json={"image": f"{registry.address}/absent"}), 404, "image_not_found")
    assert [box["name"] for box in ok(server.owner.get("/v1/boxes"))["boxes"]] == ["default"]


def test_the_image_for_this_processor_is_chosen_and_zstd_is_read(server, registry, tmp_path):
    made = oci.Archive(tmp_path / "both.tar")
    ours = made.image(layer(("which", b"ours")), compress=("zstd", zstd.compress))
    image = registry.push_archive("both", made.write(made.choice(made.image(architecture="s390x"), ours)))
    assert server.create(image=image).output("cat /which") == "ours"
    assert server.create(image=f"{image}@{ours['digest']}").output("cat /which") == "ours"


@pytest.mark.parametrize("kept_by", ["file", "helper"])
def test_the_users_docker_credentials_are_used_for_the_owner_and_where_the_owner_says(new_server, tmp_path, kept_by):
    with Registry(tmp_path / "private", password="sesame") as private:
        for name in ("team/tool", "team/other", "library/secret"):
            private.push(name, layer((name,)))
        server = new_server("--agent-image", f"{private.address}/team/t*")
        server.set_hub(private.address)
        server.env["PATH"] += f":{tmp_path}"
        server.start()
        assert "docker login" in refused(pull(server, f"{private.address}/team/other"), 404, "image_not_found")
        private.log_in(server.user_home / ".docker")
        if kept_by == "helper":
            (server.user_home / ".docker/config.json").write_text('{"credsStore": "vault"}')
            (tmp_path / "docker-credential-vault").write_text(
                """#!/bin/sh\necho '{"Username":"ana","Secret":"sesame"}'"""
            )
            (tmp_path / "docker-credential-vault").chmod(0o755)
        assert "DESKBOX_AGENT_IMAGES" in refused(
            pull(server, f"{private.address}/team/other", server.agent), 403, "forbidden"
        )
        assert "ask the owner" in refused(pull(server, "secret", server.agent), 404, "image_not_found")
        ok(pull(server, f"{private.address}/team/tool", server.agent))
        ok(pull(server, f"{private.address}/team/other"))
        ok(server.agent.post("/v1/boxes", json={"image": f"{private.address}/team/other"}))


@pytest.mark.anyio
async def test_agents_get_images_from_the_hub_and_smyths_default_is_ubuntu(new_server, registry):
    for name in ("ubuntu", "tiny"):
        registry.push(f"library/{name}", layer(("name", name.encode())))
    server = new_server()
    server.set_hub(registry.address)
    async with server.start().mcp(path="/mcp?tools=smyth,core,boxes") as client:
        assert text_of(await client.call_tool("SpawnContainer", {})) == '"Container spawned successfully"'
        await client.call_tool("ManageBox", {"action": "create", "box": "small", "image": "tiny"})
        for box, name in (("smyth-container", "ubuntu"), ("small", "tiny")):
            result = await client.call_tool("ExecCommand", {"command": "cat /name", "box": box})
            assert result.structured_content["stdout"] == name
    assert "replace" in refused(pull(server, "tiny", server.agent), 403, "forbidden")
    for method, route in (("DELETE", "?name=tiny"), ("POST", "/prune"), ("POST", "/import")):
        refused(server.agent.request(method, f"/v1/images{route}"), 403, "forbidden")


def test_a_box_keeps_its_image_when_the_name_moves_on_and_only_then_can_that_go(server, registry):
    old = server.create(image=registry.push("moving", layer(("version", b"1"))))
    image = registry.push("moving", layer(("version", b"2")))
    assert server.create(image=image).output("cat /version") == "1"
    ok(pull(server, image))
    new = server.create(image=image)
    assert ok(server.owner.post("/v1/images/prune?all=true"))["images"] == []
    assert new.name in refused(server.owner.delete("/v1/images", params={"name": image}), 409, "in_use")
    ok(old.post("/stop"))
    ok(old.post("/start"))
    assert (old.output("cat /version"), new.output("cat /version")) == ("1", "2")
    for box in ok(server.owner.get("/v1/boxes"))["boxes"]:
        ok(server.owner.delete(f"/v1/boxes/{box['id']}"))
    assert "(no name)" in server.cli("image", "prune").stdout
    assert names(server) == [f"{image}:latest"]
    assert (server.cli("image", "rm", image, "absent").returncode, names(server)) == (1, [])


def test_later_layers_delete_replace_and_link_to_what_is_below(server, tmp_path):
    below = layer(
        *("gone", "kept", "tree/deep/gone", "opaque/old", "opaque/sub/old", "was-folder/child", "was-file", "real/"),
        ("owned/", b"", {"uid": 7, "gid": 8, "mode": 0o2750}),
        ("shared", b"both"),
        link("alias", "real"),
    )
    above = layer(
        *(".wh.gone", ".wh.tree", "opaque/early", "opaque/sub/new", "opaque/.wh..wh..opq", "opaque/late"),
        *("was-folder", "was-file/", "alias/through", "owned/implied", "résumé 表"),
        link("hard", "shared", tarfile.LNKTYPE),
        ("device", b"", {"kind": tarfile.CHRTYPE, "devmajor": 1, "devminor": 1}),
    )
    ok(send(server, oci.archive(tmp_path / "image.tar", below, above), name="layers"))
    box = server.create(image="layers")
    listing = box.output("cd /; find gone kept tree opaque was-* real r*表 device 2>/dev/null | sort; cat hard; true")
    assert listing.split("\n") == [
        *("kept", "opaque", "opaque/early", "opaque/late", "opaque/sub", "opaque/sub/new", "real", "real/through"),
        *("résumé 表", "was-file", "was-folder", "both"),
    ]
    assert (
        box.output("stat -c '%u %g %a' /owned; stat -c %F /alias /was-f*")
        == "7 8 2750\nsymbolic link\ndirectory\nregular empty file"
    )


def test_a_hostile_layer_touches_nothing_outside(server, tmp_path):
    outside = tmp_path / "outside"
    outside.mkdir()
    (outside / "canary").write_text("safe")
    outside.chmod(0o777)
    (outside / "canary").chmod(0o666)
    up = "../" * 20 + str(outside)[1:]
    attempts = [
        [(f"{up}/dots", b"x"), (f"{outside}/absolute", b"x")],
        [link("way", str(outside)), ("way/through", b"x"), ("way/canary", b"lost")],
        [link("way", up), "way/.wh.canary", "way/.wh..wh..opq"],
        [link("hard", f"{up}/canary", tarfile.LNKTYPE), ("hard", b"lost")],
        [link("etc", str(outside)), link("workspace", str(outside)), link("run", up), link(".deskbox", str(outside))],
        [".wh...", ".wh..", ("shutil.py", b"raise SystemExit"), ("..", b"")],
    ]
    for number, entries in enumerate(attempts):
        answer = send(server, oci.archive(tmp_path / "image.tar", layer(*entries)), name=f"hostile:{number}")
        if answer.is_success:
            assert server.create(image=f"hostile:{number}").output("echo fine", cwd="/") == "fine"
        else:
            refused(answer, 502, "pull_failed")
    assert [(path.name, path.read_text(), path.stat().st_nlink) for path in outside.iterdir()] == [
        ("canary", "safe", 1)
    ]
    assert len(names(server)) == len(attempts) - 1


def test_a_layer_larger_than_the_disk_is_refused_before_it_is_written(server, tmp_path):
    header = tarfile.TarInfo("bomb")
    header.size = 1 << 50
    image = oci.archive(tmp_path / "image.tar", header.tobuf() + bytes(4096))
    assert "image prune" in refused(send(server, image, name="bomb"), 507, "disk_full")


def test_each_kind_of_archive_is_imported(server, tmp_path):
    named = oci.archive(tmp_path / "odd: name.tar", layer(("kind", b"oci")), name="example.com/team/tool:1")
    saved = tmp_path / "saved.tar"
    plain = oci.archive(tmp_path / "plain.tar", layer(("kind", b"docker")))
    subprocess.run(["skopeo", "copy", "-q", f"oci-archive:{plain}", f"docker-archive:{saved}:saved:2"], check=True)
    assert server.cli("image", "import", named).returncode == 0
    assert server.cli("image", "import", "-", input=gzip.compress(saved.read_bytes()), text=False).returncode == 0
    assert "Give it a name" in server.cli("image", "import", roots.busybox()).stderr
    assert server.cli("image", "import", roots.busybox(), "bare").returncode == 0
    assert names(server) == ["bare:latest", "example.com/team/tool:1", "saved:2"]
    said = [server.create(image=name).output("cat /kind 2>/dev/null || echo root") for name in names(server)]
    assert said == ["root", "oci", "docker"]
    for broken in (
        b"",
        b"not an archive" * 100,
        b"BZh9" * 100,
        saved.read_bytes()[:30_000],
        layer(("manifest.json", b"{")),
    ):
        refused(server.owner.post("/v1/images/import?name=broken", content=broken), 400, "invalid_request")


@pytest.mark.xdist_group("docker")
def test_an_image_comes_from_docker_when_asked_and_the_toolbox_unasked(new_server, engine):
    server = new_server(env=engine.env).start()
    assert "docker images" in server.cli("image", "import", "--docker", "absent").stderr
    assert "make docker-build" in refused(
        server.agent.post("/v1/boxes", json={"template": "toolbox"}), 404, "image_not_found"
    )
    for name in ("from-docker", "deskbox-toolbox"):
        engine.add_image(name, roots.busybox(), f"ENV ORIGIN={name}")
    try:
        assert "from-docker:latest" in server.cli("image", "import", "--docker", "from-docker").stdout
        assert server.create(image="from-docker").output("echo $ORIGIN") == "from-docker"
        assert server.create(template="toolbox").output("echo $ORIGIN") == "deskbox-toolbox"
    finally:
        engine.docker("rmi", "from-docker", "deskbox-toolbox")


def test_root_installs_packages_and_adds_users(server, tmp_path):
    package = tmp_path / "package"
    for path, text in {
        "DEBIAN/control": "Package: hello\nVersion: 1\nArchitecture: all\nMaintainer: none\nDescription: greets\n",
        "DEBIAN/postinst": "#!/bin/sh\nuseradd --system greeter && install -d -o greeter /var/lib/hello\n",
        "usr/bin/hello": "#!/bin/sh\necho hello $(id -un)\n",
    }.items():
        (package / path).parent.mkdir(parents=True, exist_ok=True)
        (package / path).write_text(text)
        (package / path).chmod(0o755)
    subprocess.run(
        ["dpkg-deb", "--root-owner-group", "-b", package, tmp_path / "hello.deb"], check=True, capture_output=True
    )
    ok(send(server, roots.debian(), name="debian"))
    box = server.create(
        image="debian",
        network="none",
        mounts=[{"source": str(tmp_path / "hello.deb"), "target": "/bin/hello.deb", "read_only": True}],
    )
    box.output("apt-get install -y /usr/bin/hello.deb && apt-get remove -y ca-certificates && useradd -m ana")
    assert box.output("su ana -c hello; stat -c %U /var/lib/hello /home/ana") == "hello ana\ngreeter\nana"
    assert not server.create(image="debian").succeeds("hello || id ana")
    assert os.geteuid() or next(server.home.glob("images/layers/*/root/usr/bin/su")).stat().st_uid != 0


def test_the_default_box_takes_the_image_of_the_settings_and_no_files_are_lost_when_that_changes(new_server, registry):
    server = new_server().start()
    server.default.output("echo before > ~/note")
    server.stop()
    server.env["DESKBOX_IMAGE"] = registry.push("usual", layer(("name", b"usual")))
    assert server.start().default.output("cat /name") == server.create().output("cat /name") == "usual"
    (old,) = (box["name"] for box in ok(server.owner.get("/v1/boxes"))["boxes"] if box["name"].startswith("default-"))
    assert old in server.log
    server.cli("start", old)
    assert server.cli("exec", old, "cat ~/note").stdout == "before\n"
