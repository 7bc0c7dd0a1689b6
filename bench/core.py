"""Starting boxes, running commands, and memory."""

import contextlib
import os
import statistics
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil

from tests.support import roots
from tests.support.beds import eventually
from tests.support.engines import Engine
from tests.support.server import Server

from .measuring import Figure, Http, Mcp, at_most, faster, medians, memory_growth_mb

GIGABYTE = 1 << 30

_BURST_DEADLINE = 180


def user_env():
    """Returns the environment variables that give boxes this user's toolchains, as in real use."""
    return {"HOME": str(Path.home()), "PATH": os.environ["PATH"]}


def echo_action(server, path="/v1"):
    rest = Http(server.url, server.agent_token)

    def over_rest():
        assert rest.call("POST", f"{path}/shell/execute", {"cmd": "echo hi"})["stdout"] == "hi\n"

    return over_rest


def pss(*pids):
    """Returns the proportional set size of some processes and their descendants, in MB."""
    processes = {each for top in map(psutil.Process, pids) for each in (top, *top.children(recursive=True))}
    return sum(process.memory_full_info().pss for process in processes) / 1e6


def bare_echo():
    assert subprocess.run(["bash", "-c", "echo hi"], capture_output=True).stdout == b"hi\n"


def create_action(server, token=None, **spec):
    rest = Http(server.url, token or server.agent_token)

    def create_and_run():
        path = f"/v1/boxes/{rest.call('POST', '/v1/boxes', spec)['id']}"
        assert rest.call("POST", f"{path}/shell/execute", {"cmd": "echo hi"})["stdout"] == "hi\n"
        return lambda: rest.call("DELETE", path)

    return create_and_run


@contextlib.contextmanager
def docker_runner():
    with Engine() as engine:
        engine.add_image("busybox", roots.busybox())

        def docker_run():
            subprocess.run([*engine.command, "run", "--rm", "busybox", "true"], check=True)

        yield docker_run


@contextlib.contextmanager
def extra_server(server, name, *flags):
    with contextlib.closing(Server(server.folder / name, *flags, env=user_env()).start()) as other:
        yield other


def start(server):
    with docker_runner() as docker_run:
        yield faster(
            "create to first result, against `docker run --rm`", *medians(30, create_action(server), docker_run), 10
        )


def spare(server):
    with docker_runner() as docker_run, extra_server(server, "spare") as other:
        create_and_run = create_action(other)

        def refilled():
            eventually(lambda: "deskbox_spare_boxes 2" in other.owner.get("/metrics").text)

        def from_a_spare():
            delete = create_and_run()
            return lambda: (delete(), refilled())

        create_and_run()()
        yield faster("the same with a spare box", *medians(30, from_a_spare, docker_run), 50)


def burst(server):
    def all_at_once(actions):
        # Docker 20.10 sometimes deadlocks on this. Leaving stops the engine, which frees the threads.
        results = list(threads.map(lambda action: action(), actions, timeout=_BURST_DEADLINE))
        return lambda: list(threads.map(lambda clean_up: clean_up and clean_up(), results))

    with ThreadPoolExecutor(100) as threads, docker_runner() as docker_run:
        times = medians(
            2, lambda: all_at_once([create_action(server) for _ in range(100)]), lambda: all_at_once([docker_run] * 100)
        )
        yield faster("100 new boxes at once, each to its first result, against 100 `docker run`", *times, 5)


def echo(server):
    yield at_most("`echo hi` over REST, against `subprocess.run`", *medians(1000, echo_action(server), bare_echo), 1.3)
    for revision in ("2026-07-28", "2025-11-25"):
        mcp = Mcp(server.url, server.agent_token, revision)

        def over_mcp(mcp=mcp):
            assert mcp.call("ExecCommand", command="echo hi")["structuredContent"]["stdout"] == "hi\n"

        yield at_most(f"`echo hi` over MCP {revision}, against the same", *medians(1000, over_mcp, bare_echo), 2)


def idle(server):
    server.default.post("/stop")
    boxes = []
    for count, limit in ((1, 10), (20, 5)):
        while len(boxes) < count:
            boxes.append(server.create())
            boxes[-1].output("echo hi")
        megabytes = statistics.median(pss(box.outer_pid) for box in boxes)
        measure = "an idle box (PSS), " + ("alone" if count == 1 else f"one of {count}")
        yield Figure(measure, f"{megabytes:.1f} MB", "", "", f"at most {limit} MB", megabytes <= limit)
    for box in boxes:
        box.request("DELETE")


def bulk(server):
    rest, command = Http(server.url, server.agent_token), {"cmd": f"yes | head -c {GIGABYTE}", "timeout": 600}
    box = server.create()

    def drained(response):
        return sum(map(len, iter(lambda: response.read(1 << 20), b"")))

    def execute():
        assert rest.call("POST", f"{box.path}/shell/execute", command)["truncated"]

    def stream():
        assert drained(rest.send("POST", f"{box.path}/shell/stream", command)) > GIGABYTE

    def upload():
        chunks = (bytes(1 << 20) for _ in range(1024))
        assert rest.call("PUT", f"{box.path}/files/upload?path=large", chunks)["bytes"] == GIGABYTE

    def download():
        assert drained(rest.send("GET", f"{box.path}/files/download?path=large")) == GIGABYTE

    for what, work in (
        ("output, run to its end", execute),
        ("output, streamed", stream),
        ("upload", upload),
        ("download", download),
    ):
        megabytes = memory_growth_mb(server.process.pid, work)
        yield Figure(
            f"the server's growth in 1 GB of {what}", f"{megabytes:.1f} MB", "", "", "under 50 MB", megabytes < 50
        )
    box.request("DELETE")


def listing(server):
    def run(*argv):
        subprocess.run(argv, env=server.env, check=True, capture_output=True)

    times = medians(
        30, lambda: run(Path(sys.executable).with_name("deskbox"), "ls"), lambda: run(sys.executable, "-c", "pass")
    )
    yield at_most("`deskbox ls`, against `python -c pass`", *times, 15)
