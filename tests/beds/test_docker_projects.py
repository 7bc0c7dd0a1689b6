"""A mounted project on a real engine: undo, git both ways, placeholders and review."""

import re
import shutil
import subprocess

import pytest

from ..support import ordinary_user, runtimes, whole_project
from ..support.beds import need_programs

pytestmark = pytest.mark.xdist_group("docker")


@pytest.mark.parametrize("oci_runtime", ["runc", "runsc"])
def test_a_project_works_in_a_container(new_server, engine, request, oci_runtime):
    """With runc the server is an ordinary user's, who cannot delete what the box's root makes."""
    need_programs(oci_runtime, "git")
    server = new_server(f"--oci-runtime={oci_runtime}", env=runtimes.environment("docker", request))
    if oci_runtime == "runc":
        server.prefix = ordinary_user.prefix("one", server.folder)
        server.env["DOCKER_CONFIG"] = str(server.user_home)
        engine.folder.chmod(0o711)
        engine.socket.chmod(0o666)
    runtimes.load_images(server.start())
    # BusyBox with this machine's git, since a stop or a diff of a larger image is slow.
    git = shutil.which("git")
    files = [git, *re.findall(r"(/\S+) \(0x", subprocess.check_output(["ldd", git], text=True))]
    spec = {"mounts": [{"source": path, "target": path, "read_only": True} for path in files], "user": "ana"}
    try:
        whole_project.check_live(server, adds_covers=oci_runtime == "runc", **spec)
        whole_project.check_review(server, **spec)
    finally:
        runtimes.delete_boxes(server)
        engine.folder.chmod(0o700)
    assert "Traceback" not in server.log, server.log
