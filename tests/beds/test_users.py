"""A box's users, and sudo."""

import os

import pytest

from ..support.beds import need_root
from ..support.server import ok, refused
from ..support.terminals import Terminal


@pytest.fixture
def box(image_server):
    return image_server.create(image="debian:test", user="1500")


def test_the_user_has_a_name_a_home_and_the_workspace_and_no_more(box):
    assert box.output(
        "id -un; touch here ~/there; cat /dev/stdin; grep CapPrm /proc/self/status", stdin="in\n"
    ).split() == [*("user1500", "in", "CapPrm:", "0000000000000000")]
    assert not box.succeeds("touch /etc/mine")
    refused(box.get("/files/read", path="/etc/shadow"), 403, "permission_denied")


def test_a_named_user_is_made_and_owns_the_mounted_workspace(image_server, tmp_path):
    need_root()
    os.chown(tmp_path, 4242, 4343)
    mounts = [{"source": str(tmp_path), "target": "/root/w"}]
    box = image_server.create(image="debian:test", user="ana", mounts=mounts, workspace="/root/w")
    assert box.output("touch made ~/too; id -un; stat -c %U . made; sudo su ana -c pwd").split() == [
        *("ana", "ana", "ana", "/root/w")
    ]
    assert not box.succeeds("touch /etc/mine")
    assert ((tmp_path / "made").stat().st_uid, (tmp_path / "made").stat().st_gid) == (4242, 4343)


def test_an_impossible_user_is_refused(image_server):
    for user, words in (("No One", "no user 'No One'"), ("ana:ghosts", "no group 'ghosts'")):
        assert words in refused(image_server.owner.post("/v1/boxes", json={"user": user}), 500, "cannot_run")
    for user in ("4294967295", "0:99999999999"):  # to the kernel the first is -1, which leaves root as it is
        refused(image_server.owner.post("/v1/boxes", json={"user": user}), 500, "cannot_run")


def test_sudo_passes_streams_folder_variables_and_status(box):
    script = "cat; echo $(id -u) $PWD $HOME $A$B $SUDO_USER; echo oops >&2; exit 9"
    result = box.run(f"cd /tmp; echo in | A=1 sudo B=2 sh -c '{script}'")
    assert (result["stdout"], result["stderr"], result["exit_code"]) == ("in\n0 /tmp /root 12 user1500\n", "oops\n", 9)
    assert box.output("sudo -n true && sudo -v && sudo useradd -m ana && sudo -iu ana pwd") == "/home/ana"
    assert (
        box.output("sudo -E sh -c 'echo $HOME'; sudo yes | head -n 1; sudo --user=ana id -un")
        == "/home/user1500\ny\nana"
    )
    for command, words in (
        ("sudo -u ana sudo true", "only root and"),
        ("sudo absent", "not found"),
        ("sudo -Z", "usage"),
    ):
        result = box.run(command)
        assert (result["exit_code"], words in result["stderr"]) == (1, True), result


def test_a_timeout_ends_what_sudo_started_and_a_daemon_outlives_sudo(box):
    result = box.run("sudo sh -c 'setsid sleep 600 & echo $! $$; wait'", timeout=3)
    assert result["timed_out"]
    assert not box.succeeds(" || ".join(f"test -e /proc/{pid}" for pid in result["stdout"].split()))
    assert box.succeeds(f"""test -e /proc/{box.output("sudo sh -c 'sleep 600 >/dev/null 2>&1 & echo $!'")}""")


def test_sudo_in_a_terminal_gives_a_root_shell_with_job_control(box):
    terminal = Terminal(box)
    terminal.send("sudo -i\n", pattern="root@")
    terminal.send("echo $((6 * 7))a > /dev/tty; sleep 600\n", pattern="42a")
    ok(box.post(f"{terminal.route}/input", keys=["Ctrl+C"], wait_for="none"))
    terminal.send("echo $((6 * 7))$(id -un)\n", pattern="42root")
    assert terminal.send("exit 5\n", wait_for="prompt")["exit_code"] == 5


def test_a_terminal_tells_a_busy_command_behind_sudo_from_one_that_waits_for_input(box):
    terminal = Terminal(box)
    assert terminal.send("sudo sleep 2\n")["reason"] == "prompt"
    assert terminal.send("sudo sh -c 'read line; sleep 2; exit $line'\n")["reason"] == "input"
    assert terminal.send("7\n")["exit_code"] == 7


def test_the_owner_of_a_mounted_workspace_can_change_the_boxs_files(image_server, tmp_path):
    need_root()
    tmp_path.chmod(0o755)
    os.chown(tmp_path, 4242, 4343)
    box = image_server.create(image="debian:test", mounts=[{"source": str(tmp_path), "target": "/w"}], workspace="/w")
    box.output("touch made ~/too; sudo touch /etc/roots")
    box.upload("sent", b"")
    assert {(path.stat().st_uid, path.stat().st_gid) for path in tmp_path.iterdir()} == {(4242, 4343)}


def test_commands_and_files_can_be_another_users(box):
    box.output("useradd -m -G staff ana && echo 'export FRUIT=fig' >>~ana/.profile", user="root")
    assert box.output(
        "id -un; id -Gn; echo $HOME $FRUIT >/dev/stdout; grep CapPrm /proc/self/status", user="ana"
    ).split() == [*("ana", "ana", "staff", "/home/ana", "fig", "CapPrm:", "0000000000000000")]
    waiting = box.start("echo up; read line", user="root", keep_stdin_open=True)
    assert (waiting["user"], box.output("id -un; echo $FRUIT")) == ("root", "user1500")

    ok(box.post("/files/write", path="/home/ana/new/note", content="hers", mode=0o600, user="ana"))
    assert box.output("stat -c %U ~ana/new ~ana/new/note", user="root") == "ana\nana"
    assert box.get("/files/download", path="/home/ana/new/note", user="root").text == "hers"
    refused(box.get("/files/read", path="/home/ana/new/note"), 403, "permission_denied")
    refused(box.post("/files/mkdir", path="/etc/hers", user="ana"), 403, "permission_denied")
    assert ok(box.get("/files/search", path="/home/ana/new", pattern="hers", user="ana"))["matches"]
    refused(box.post("/shell/execute", cmd="true", cwd="/root", user="ana"), 403, "permission_denied")
    refused(box.post("/shell/execute", argv=["/etc/passwd"]), 403, "permission_denied")
    assert "no user 'ghost'" in refused(box.post("/shell/execute", cmd="true", user="ghost"), 404, "user_not_found")


def test_a_box_with_one_user_says_so(new_server):
    box = new_server("--runtime=host").start().default
    me = box.output("id -un")
    assert box.output("id -un", user=me) == me
    assert f"only one user, {me}" in refused(box.post("/shell/execute", cmd="true", user="4242"), 400, "unsupported")
