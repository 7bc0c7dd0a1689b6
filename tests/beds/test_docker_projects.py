"""A mounted project on real engines: undo, git both ways, placeholders and review."""

import json

import pytest

from ..support import ordinary_user, roots, runtimes
from ..support.beds import need_programs, need_root
from ..support.engines import Engine
from ..support.podman import Podman
from ..support.projects_on_runtimes import check_live, check_review
from ..support.server import refused

IMAGE = "debian-with-git:test"


@pytest.mark.xdist_group("docker")
@pytest.mark.parametrize("oci_runtime", ["runc", "runsc"])
def test_a_project_works_on_docker(new_server, engine, request, oci_runtime):
    need_programs(oci_runtime)
    engine.add_image(IMAGE, roots.debian("git"))
    server = new_server(f"--oci-runtime={oci_runtime}", env=runtimes.environment("docker", request))
    runtimes.load_images(server.start())
    try:
        check_live(server, keeps_running=oci_runtime == "runc", image=IMAGE)
        check_review(server, image=IMAGE)
    finally:
        runtimes.delete_boxes(server)
    assert "Traceback" not in server.log, server.log
