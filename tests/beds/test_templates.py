"""Templates on each runtime that has images."""

import subprocess
from concurrent.futures import ThreadPoolExecutor

from ..support import oci
from ..support.server import ok, refused
from ..support.templates import RANDOM, define


def test_set_up_runs_once_until_the_template_changes_or_is_built_again(image_server):
    setup = [f"sudo sh -c '{RANDOM} > /usr/local/stamp'", "echo $WORD $(id -u) > ~/said"]
    define(image_server, "once", image="debian:test", user="1500", env={"WORD": "one"}, setup=setup)

    def made(_=None):
        return image_server.create(template="once").output("cat /usr/local/stamp ~/said").split()

    with ThreadPoolExecutor(3) as pool:
        first, *others = pool.map(made, range(3))
    assert (first[1:], others) == (["one", "1500"], [first, first])
    steps = image_server.cli("template", "build", "once", "--again").stderr
    assert ("setting up: sudo" in steps, "setting up: echo" in steps) == (True, True)
    second = made()
    define(image_server, "once", image="debian:test", user="1500", env={"WORD": "two"}, setup=setup)
    third = made()
    assert (len({first[0], second[0], third[0]}), third[1]) == (3, "two")
    assert not image_server.create(template="once", image="busybox:test").succeeds("test -e /etc/debian_version")


def test_set_up_keeps_what_the_image_asks_for(image_server, tmp_path):
    config = {"User": "1500", "WorkingDir": "/srv", "Env": ["LD_PRELOAD=/a.so:/$LIB/b.so"]}
    plain, saved = oci.archive(tmp_path / "plain.tar", **config), tmp_path / "saved.tar"
    subprocess.run(["skopeo", "copy", "-q", f"oci-archive:{plain}", f"docker-archive:{saved}:asking:1"], check=True)
    ok(image_server.owner.post("/v1/images/import", content=saved.read_bytes()))
    define(image_server, "asking", image="asking:1", setup=["true"], network="none")
    assert (
        image_server.create(template="asking").output("echo $(id -u) $PWD $LD_PRELOAD") == "1500 /srv /a.so:/$LIB/b.so"
    )


def test_a_home_in_a_volume_starts_as_the_images_and_outlives_box_and_image(image_server):
    setup = ["useradd -m ana && echo image > /home/ana/origin"]
    define(image_server, "with-ana", image="debian:test", setup=setup)
    ana = image_server.cli("create", "-t", "with-ana", "-u", "ana", "--volume", "home:/home/ana").stdout.strip()
    assert image_server.cli("exec", ana, "cat ~/origin; echo mine > ~/note").stdout == "image\n"
    assert ana in image_server.cli("volume", "ls").stdout
    assert ana in refused(image_server.owner.delete("/v1/volumes/home"), 409, "in_use")
    volumes = [{"name": "home", "target": "/old", "read_only": True}]
    refused(image_server.agent.post("/v1/boxes", json={"volumes": volumes}), 403, "forbidden")
    image_server.cli("rm", ana)
    other = image_server.create(volumes=volumes)
    assert (other.output("cat /old/note"), other.succeeds("touch /old/note")) == ("mine", False)
    ok(other.request("DELETE"))
    refused(image_server.agent.delete("/v1/volumes/home"), 403, "forbidden")
    assert (image_server.cli("volume", "rm", "home").returncode, ok(image_server.owner.get("/v1/volumes"))) == (
        0,
        {"volumes": []},
    )
