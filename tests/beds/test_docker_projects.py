"""A mounted project on a real engine: undo, git both ways, placeholders and review."""

import contextlib
import re
import shutil
import subprocess

import pytest

from deskbox.base.settings import Settings
from deskbox.conformance import covers
from deskbox.conformance.harness import Harness
from deskbox.runtimes.docker.containers import Containers
from deskbox.runtimes.docker.kits import Kits

from ..support import ordinary_user, roots, runtimes, whole_project
from ..support.beds import need_programs

pytestmark = pytest.mark.xdist_group("docker")

PILOT_ON_BUSYBOX = """
title = "Pilot"
command = "pilot"
install = '''
mkdir -p ~/.local/bin && cd ~/.local/bin
printf '%s\\n' '#!/bin/sh' '[ "$1" = --version ] || eval "$1"' > pilot && chmod +x pilot
'''
copy = ["RULES.md"]
env = { TOOLS = "{mcp}" }
keys.PILOT_KEY.hosts = ["api.pilot.test"]
"""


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
        if oci_runtime == "runc":  # a review needs no other kind of mount
            whole_project.check_review(server, **spec)
    finally:
        runtimes.delete_boxes(server)
        engine.folder.chmod(0o700)
    assert "Traceback" not in server.log, server.log


def test_an_agent_runs_in_a_container_with_its_files_its_tools_and_a_placeholder(new_server, request):
    server = runtimes.load_images(new_server(env=runtimes.environment("docker", request)).start())
    (server.home / "agents").mkdir()
    (server.home / "agents/pilot.toml").write_text(PILOT_ON_BUSYBOX)
    (server.user_home / "RULES.md").write_text("Be brief.\n")
    script = "cat ~/RULES.md; echo $PILOT_KEY; test -x $TOOLS && echo done > made"
    try:
        done = server.cli("run", "pilot", "--", script, env={"PILOT_KEY": "the-real-key"})
        assert done.stdout.startswith("Be brief.\ndeskbox_"), done.stderr
        assert "1 file changed (1 added): made" in done.stderr
    finally:
        runtimes.delete_boxes(server)


def test_the_engine_mounts_the_covers_where_a_helper_cannot_and_leaves_no_litter(engine, tmp_path, monkeypatch):
    async def refuse(*_):
        return "permission denied"

    ensure, vanishing = Containers.ensure, tmp_path / "top/sub/many/0/key"

    async def ensure_and_delete(self, box, plan, config):
        state = await ensure(self, box, plan, config)
        if any(mount["Target"].endswith("/0/key") for mount in plan["HostConfig"]["Mounts"]):
            vanishing.unlink()
        return state

    for name, value in engine.env.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(Kits, "add_covers", refuse)
    monkeypatch.setattr(Containers, "ensure", ensure_and_delete)
    engine.add_image("busybox:test", roots.busybox())
    settings = Settings(home=tmp_path / "home", runtime="docker", root=tmp_path / "default", shell="sh")
    with contextlib.closing(Harness(settings, "busybox:test")) as harness:
        covers.check(harness, tmp_path, monkeypatch, is_live=False)
    assert not vanishing.exists()
