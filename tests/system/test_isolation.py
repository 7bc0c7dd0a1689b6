"""Isolation on servers with folders and settings of their own."""

import json

import pytest

from ..support.git import git
from ..support.server import SYSTEM_PATH, ok, refused


def test_the_state_folder_stays_hidden_inside_a_mount(new_server):
    server = new_server()
    server.env["DESKBOX_HOME"] = str(state := server.workspace / "deep/state")
    box = server.start().default
    assert box.output("ls -A deep/state; mv deep moved; rm -rf deep; touch deep/state/config.toml; ls") == "deep"
    assert (state / "owner.token").exists()
    assert not (state / "config.toml").exists()
    refused(server.owner.post("/v1/boxes", json={"mounts": [{"source": str(state / "run")}]}), 400, "invalid_request")


def test_the_owner_can_make_git_writable(new_server):
    server = new_server("--writable-git")
    git(server.workspace, "init", "-q")
    server.start().default.output("git config alias.hi status")
    assert git(server.workspace, "config", "alias.hi") == "status\n"


@pytest.mark.parametrize("place", ["user", "."])
def test_a_server_started_in_or_above_the_users_home_shares_nothing(new_server, place):
    server = new_server()
    server.workspace = server.folder / place
    assert (server.start().facts["workspace"], server.default.output("ls -A")) == ("/workspace", "")


def test_the_server_runs_no_program_that_a_box_could_have_planted(new_server):
    server = new_server()
    (server.workspace / "bin").mkdir()
    for name in ("git", "bwrap", "ldd", "du"):
        (server.workspace / "bin" / name).write_text(f"#!/bin/sh\n: > {server.folder}/ran\n")
        (server.workspace / "bin" / name).chmod(0o755)
    server.env["PATH"] = f"{server.workspace}/bin:{server.env['PATH']}"
    assert json.loads(server.start().create().get().text)["usage"]["disk_bytes"]
    assert not (server.folder / "ran").exists()


def test_nor_from_a_folder_that_is_mounted_later(new_server, tmp_path):
    (tmp_path / "project/bin").mkdir(parents=True)
    server = new_server(env={"PATH": f"{tmp_path}/project/bin:{SYSTEM_PATH}"}).start()
    box = server.create(mounts=[{"source": str(tmp_path / "project"), "target": "/p"}])
    box.output(f"cd /p/bin; printf '#!/bin/sh\\n: > {tmp_path}/ran\\n' | tee du skopeo; chmod +x *")
    for _ in range(2):
        assert ok(box.get())["usage"]["disk_bytes"]
        server.owner.post("/v1/images/pull", json={"name": "absent"})
        server.stop()
        server.start()
    assert not (tmp_path / "ran").exists()


def test_a_symlink_made_by_a_box_does_not_redirect_a_later_mount(new_server, tmp_path):
    (elsewhere := tmp_path / "elsewhere").mkdir()
    server = new_server().start()
    sub = server.workspace / "sub"
    server.default.output(f"ln -s {elsewhere} sub; ln -s sub hop; mkdir real; ln -s real inner")
    for source in (sub, server.workspace / "hop"):
        response = server.owner.post("/v1/boxes", json={"mounts": [{"source": str(source)}]})
        assert str(elsewhere) in refused(response, 400, "invalid_request")
    server.create(mounts=[{"source": str(server.workspace / "inner"), "target": "/data"}])
    after_cd = {"cwd": sub, "env": {"PWD": str(sub)}}
    attempts = [server.cli("mcp", "--root", sub), server.cli("mcp", **after_cd)]
    attempts += [server.cli("create", flag, ".", **after_cd) for flag in ("-v", "--workspace")]
    for done in attempts:
        assert (done.returncode, f"a link to {elsewhere}" in done.stderr) == (1, True), done.stderr
    server.stop()
    for done in (server.cli("serve", env={"SANDBOX_ROOT": str(sub)}), server.cli("serve", **after_cd)):
        assert (done.returncode, f"a link to {elsewhere}" in done.stderr) == (1, True), done.stderr


def test_a_root_that_is_a_link_is_followed_once(new_server, tmp_path):
    for name in ("first", "second"):
        (tmp_path / name).mkdir()
        (tmp_path / name / name).touch()
    (root := tmp_path / "root").symlink_to("first")
    server = new_server(env={"SANDBOX_ROOT": str(root)}).start()
    root.unlink()
    root.symlink_to("second")
    ok(server.agent.delete("/v1/boxes/default"))
    assert server.default.output("ls") == "first"
