"""A server that does not run as root."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from ..support import ordinary_user, roots, whole_project
from ..support.beds import need_programs, need_root
from ..support.server import SYSTEM_PATH, ok, refused
from ..support.terminals import Terminal


@pytest.fixture(autouse=True)
def _bed():
    need_root()
    need_programs("unshare", "newuidmap")


@pytest.mark.timeout(900)
@pytest.mark.xdist_group("ordinary user")
@pytest.mark.parametrize("ids", ["many", "one"])
def test_the_contract_and_the_isolation_hold(tmp_path, ids):
    tests = "TestNamespaces and not Debian"
    if ids == "many":
        tests = "TestNamespaces or isolation or host_port or outlives_its_worker or hostile_layer or root_installs"
        tests += " or later_layers or (sudo and namespaces)"
    files = [
        path
        for name in ("conformance", "isolation", "network", "images", "users")
        for path in sorted(Path(__file__).parents[1].glob(f"*/test_{name}.py"))
    ]
    (tmp_path / ".cache/deskbox-tests").mkdir(parents=True)
    for root in (roots.debian(), roots.busybox()):
        shutil.copy(root, tmp_path / ".cache/deskbox-tests")
    argv = [
        sys.executable,
        "-m",
        "pytest",
        "-qx",
        "--tb=short",
        "-pno:cacheprovider",
        f"--basetemp={tmp_path}/tests",
        "-k",
        tests,
        *files,
    ]
    env = {"PATH": SYSTEM_PATH, "HOME": str(tmp_path), "CI": "1", "PYTHONDONTWRITEBYTECODE": "1"}
    done = subprocess.run(
        [*ordinary_user.prefix(ids, tmp_path), *argv], env=env, cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize("ids", ["many", "one"])
def test_a_box_has_the_users_that_the_machine_can_give_and_says_what_it_lacks(new_server, ids):
    server = new_server()
    server.prefix = ordinary_user.prefix(ids, server.folder)
    box = server.start().default
    box.output("touch mine /usr/local/bin/tool")
    assert (server.workspace / "mine").stat().st_uid == ordinary_user.UID
    assert box.succeeds("useradd -m guest && test $(sudo -u guest id -un) = guest") == (ids == "many")
    server.create()
    assert (server.log.count("Boxes have no memory_mb limit"), server.log.count("one user")) == (1, ids == "one")
    assert "systemd-run" in refused(
        server.owner.post("/v1/boxes", json={"limits": {"memory_mb": 500}}), 400, "unsupported"
    )


def test_a_project_works_with_the_files_that_sudo_makes(new_server):
    server = new_server()
    server.prefix = ordinary_user.prefix("many", server.folder)
    whole_project.check_live(server.start(), user="ana")
    whole_project.check_review(server, user="ana")

    # With no cgroup, a freeze is made of signals, which the shell must not take for a Ctrl+Z.
    terminal = Terminal(box := server.create())
    terminal.send("cat\n")
    for _ in range(5):
        ok(box.post("/pause"))
        ok(box.post("/resume"))
    assert terminal.send("still cat\n")["output"].split() == ["still", "cat"] * 2  # with the echo


def test_doctor_says_once_what_a_user_with_one_id_and_no_cgroup_lacks(new_server):
    server = new_server()
    server.program = [*ordinary_user.prefix("one", server.folder), *server.program]
    done = server.cli("doctor")
    assert (done.returncode, done.stdout.count("/etc/subuid"), done.stdout.count("systemd-run")) == (0, 1, 1), done
    assert ("ok    snapshot" in done.stdout, "ok    chown" in done.stdout) == (True, False)
    assert ("warn  forks" in done.stdout, "EXDEV" in done.stdout) == (True, True)


def test_roots_box_writes_in_a_users_folder_as_that_user(server, tmp_path):
    subprocess.run(["chown", "4242:4343", tmp_path], check=True)
    server.create(mounts=[{"source": str(tmp_path), "target": "/data"}]).output("mkdir /data/made")
    assert ((tmp_path / "made").stat().st_uid, (tmp_path / "made").stat().st_gid) == (4242, 4343)
