"""Programs that use the SDK: the server that they start, and what becomes of their boxes when they fork or die."""

import json
import os
import select
import signal
from pathlib import Path

import psutil
import pytest

from deskbox.base.home import Home
from deskbox.runtimes.namespaces.cgroups import own_cgroups

from ..support.beds import DEADLINE, eventually
from ..support.sdk import run_script, start_script
from ..support.server import Server, is_running, ok, stop_detached_server

EXAMPLES = Path(__file__).parents[2] / "examples"
LEASE = 3


@pytest.fixture
def private(tmp_path):
    """A deep home with no server. One that the SDK starts there is quick to end."""
    server = Server(tmp_path / ("deep" * 25), env={"DESKBOX_IDLE_EXIT_SECONDS": "1"})
    yield server
    if any(server.home.glob("boxes/*/instance.json")):  # after a failure, it takes a server to stop them
        run_script(server, "import deskbox; deskbox.Client().shutdown()")
    stop_detached_server(server)
    assert "Traceback" not in (server.home / "logs/server.log").read_text()


def pid_of(server):
    return json.loads((server.home / "run/server.json").read_text())["pid"]


def ends(pid, within=DEADLINE):
    """With all of its threads, and so with its sockets."""
    try:
        with open(os.pidfd_open(pid), "rb") as process:
            return bool(select.select([process], [], [], within)[0])
    except ProcessLookupError:
        return True


def names(server):
    return {box["name"] for box in ok(server.owner.get("/v1/boxes"))["boxes"]} - {"default"}


def ask(script, line=""):
    print(line, file=script.stdin, flush=True)
    answer = script.stdout.readline()
    assert answer, script.stderr.read()
    return answer.strip()


def test_scripts_share_the_server_that_one_starts_which_comes_back_for_them_and_ends_after_them(private):
    source = f"""
import deskbox, sys
with deskbox.Box(lease_seconds={LEASE}) as box:
    for line in sys.stdin:
        print(box.run(line, check=True).stdout.strip() or "done")
print("deleted")
"""
    idle = "import deskbox, sys; client = deskbox.Client(); input(); print(client.health().ok); input()"
    with start_script(private, source) as first, start_script(private, idle) as second:
        print(file=second.stdin, flush=True)
        assert (ask(first, "echo pear > kept"), second.stdout.readline()) == ("done", "True\n")
        assert (private.home / "logs/server.log").read_text().count("Serving at") == 1

        os.kill(crashed := pid_of(private), signal.SIGKILL)
        assert ends(crashed)
        assert ask(first, f"sleep {LEASE + 1}; cat kept") == "pear"
        pid = pid_of(private)
        assert first.communicate(timeout=DEADLINE) == ("deleted\n", "")

        assert not ends(pid, within=2.5), "it has a client, if one that is quiet and has no box"
        second.kill()
    assert ends(pid)


@pytest.mark.parametrize("is_remote", [False, True])
def test_a_suspended_program_finds_its_files_and_processes_and_a_dead_one_loses_its_box(server, is_remote):
    source = """
import deskbox, sys
box = deskbox.Box(name="mine", lease_seconds=1, retention_seconds=float(sys.argv[1]))
box.spawn("sleep 600")
for line in sys.stdin:
    print(box.run(line, check=True).stdout.strip() or "done")
"""
    env = {"DESKBOX_URL": server.url, "DESKBOX_TOKEN": server.agent_token} if is_remote else {}

    def state():
        return server.owner.get("/v1/boxes/mine").json().get("state", "gone")

    # A client on the server's machine is known to be alive, so no retention applies to it.
    with start_script(server, source, "600" if is_remote else "1e-9", env=env) as script:
        try:
            assert ask(script, "echo pear > kept") == "done"
            script.send_signal(signal.SIGSTOP)
            eventually(lambda: state() != "running")
            assert state() == "paused"
            script.send_signal(signal.SIGCONT)
            assert ask(script, "cat kept && pgrep -x sleep > /dev/null") == "pear"
        finally:
            script.kill()
    eventually(lambda: state() == ("paused" if is_remote else "gone"))


def test_a_forked_child_leaves_its_parents_box_alone_and_each_ends_with_its_maker(server):
    source = """
import deskbox, os, sys
deskbox.Box(name="forgotten"), deskbox.Box(name="kept", keep=True)
with deskbox.Box(name="parent") as box:
    if os.fork() == 0:
        deskbox.Box(name="child")
        assert all(box.run("echo child").stdout == "child\\n" for _ in range(10))
        sys.exit()
    assert all(box.run("echo parent").stdout == "parent\\n" for _ in range(10))
    input()
    print(os.wait()[1])
    input()
"""
    with start_script(server, source, env={"PYTHONWARNINGS": "ignore:This process"}) as script:
        assert ask(script) == "0"
        assert names(server) == {"forgotten", "kept", "parent"}
        assert script.communicate("\n", DEADLINE) == ("", "")
    assert names(server) == {"kept"}


def test_500_tasks_through_16_slots_are_interrupted_killed_and_finished_and_leave_nothing(private, tmp_path):
    private.env |= {"DESKBOX_MAX_BOXES": "16", "TMPDIR": str(scratch := tmp_path / "scratch")}
    scratch.mkdir()
    (results := tmp_path / "results").touch()
    program = EXAMPLES / "many_tasks.py", results, "--workers=24", f"--lease={LEASE + 1}"
    boxes = set()

    def finished():
        return [json.loads(line) for line in results.read_text().splitlines()]

    for number, count in [(signal.SIGINT, 100), (signal.SIGKILL, 200)]:
        with start_script(private, *program) as script:
            eventually(lambda: script.poll() is not None or results.read_text().count("\n") >= count)  # noqa: B023
            assert script.poll() is None, script.stderr.read()
            script.send_signal(number)
            assert script.wait(DEADLINE) == -number, script.stderr.read()
        boxes |= set(os.listdir(private.home / "boxes"))
    server = psutil.Process(pid_of(private))
    processes = [server, *server.children(recursive=True)]
    assert os.listdir(private.home / "boxes"), "the kill left nothing to clear up"

    before = len(finished())
    assert run_script(private, *program) == f"{before} done, {500 - before} to go\n"
    assert sorted((each["task"], each["answer"]) for each in finished()) == [(n, n * n) for n in range(500)]
    assert len({each["box"] for each in finished()}) == 500

    # The server stays for as long as a box has a lease.
    eventually(lambda: not Home(private.home).server() and not any(is_running(each.pid) for each in processes))
    boxes |= {each["box"] for each in finished()}
    assert (os.listdir(private.home / "boxes"), os.listdir(scratch)) == ([], [])
    groups = [folder / f"deskbox-{box}" for folder in own_cgroups().values() for box in boxes]
    assert [group for group in groups if group.exists()] == []
    assert str(private.home) not in Path("/proc/self/mountinfo").read_text()
    facts = ["cmdline", "environ", "cwd"]
    eventually(lambda: not any(str(private.home) in str(each.info) for each in psutil.process_iter(facts)))
