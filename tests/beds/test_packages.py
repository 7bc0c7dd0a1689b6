"""Real packages from the machine's apt sources, in a project's box."""

import pytest

from ..support import ordinary_user, runtimes
from ..support.beds import eventually, need_programs, need_root
from ..support.server import ok

SECONDS = 500
INSTALL = "sudo apt-get install -y --no-install-recommends"


def run_slowly(box, script):
    result = ok(box.request("POST", "/shell/execute", json={"cmd": script, "timeout": SECONDS}, timeout=SECONDS + 50))
    assert result["exit_code"] == 0, result


def check_databases(box):
    box.output("sudo service postgresql start && sudo systemctl start redis-server")
    assert box.output("sudo -iu postgres psql -Atc 'select 6 * 7'; redis-cli ping") == "42\nPONG"


@pytest.mark.timeout(SECONDS + 100)
@pytest.mark.parametrize("ids", ["root", "many"])
def test_apt_installs_databases_and_tools_that_then_run(new_server, ids):
    need_root()
    need_programs("apt-get", "newuidmap")
    server = new_server()
    if ids != "root":
        server.prefix = ordinary_user.prefix(ids, server.folder)
    project = str(server.start().workspace)
    box = server.create(user="user", mounts=[{"source": project}], workspace=project)
    # Installing `hostname` again replaces one of the machine's own packages.
    packages = "postgresql redis-server imagemagick iputils-ping"
    run_slowly(box, f"sudo apt-get update && {INSTALL} {packages} && {INSTALL} --reinstall hostname")
    check_databases(box)
    assert "no ping" in box.run("ping -c 1 localhost")["note"]
    cluster = "postgresql@$(ls /etc/postgresql)-main"
    for verb, is_running in (("start", True), ("reload", True), ("restart", True), ("stop", False)):
        box.output(f"sudo systemctl {verb} {cluster}")
        assert (box.succeeds(f"systemctl is-active {cluster}"), box.succeeds("pg_isready")) == (is_running,) * 2, verb
    assert box.output("/usr/bin/convert -size 3x2 xc:red dot.png && identify -format %wx%h dot.png") == "3x2"
    assert (server.workspace / "dot.png").stat().st_uid == server.workspace.stat().st_uid
    assert box.output("sudo dpkg --audit; stat -c %U /usr/bin/hostname /bin/hostname | sort -u") == "root"


@pytest.mark.timeout(SECONDS + 100)
@pytest.mark.parametrize("runtime", ["namespaces", pytest.param("docker", marks=pytest.mark.xdist_group("docker"))])
def test_a_box_from_an_image_installs_packages_that_have_set_id_files(new_server, request, runtime):
    need_root()
    server = runtimes.load_images(new_server(env=runtimes.environment(runtime, request)).start(), "debian:test")
    box = server.create(image="debian:test", user="user", mounts=[{"source": str(server.workspace), "target": "/w"}])
    try:
        run_slowly(box, f"sudo apt-get update && {INSTALL} postgresql redis-server openssh-client")
        check_databases(box)
        assert box.output("sudo dpkg --audit; stat -c %a /usr/bin/ssh-agent") == "755"
        box.output("sudo systemctl enable postgresql")
        ok(box.post("/stop"))
        ok(box.post("/start"))
        eventually(lambda: box.succeeds("pg_isready"))
    finally:
        runtimes.delete_boxes(server)
