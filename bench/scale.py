"""What one gateway holds: the real server and kubernetes runtime, with a simulated cluster behind them."""

import contextlib
import json
import os
import random
import signal
import statistics
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import psutil

from tests.support.beds import run_in_new_netns
from tests.support.server import Server

from .measuring import Figure, Http, at_most

GUESTS = int(os.environ.get("GUESTS", 5000))
CLIENTS = 16

_IDLE_SECONDS = 20


def scale(server):
    return run_in_new_netns(lambda: list(_with_a_cluster(server.folder / "scale")))


def _with_a_cluster(folder):
    with contextlib.ExitStack() as stack:
        cluster = stack.enter_context(
            subprocess.Popen([sys.executable, "-m", f"{__package__}.simulated_cluster"], stdout=subprocess.PIPE)
        )
        stack.callback(cluster.kill)
        flags = ("--runtime=kubernetes", "--kube-connection=direct", "--kube-allow-open-network", "--keep-boxes")
        gateway = Server(folder, *flags, f"--max-boxes={GUESTS}", env={"KUBECONFIG": str(folder / "kubeconfig")})
        _write_kubeconfig(folder / "kubeconfig", int(cluster.stdout.readline()))
        stack.callback(gateway.start().close)
        yield from _measures(gateway)


def _measures(gateway):
    first = _in_parallel(gateway, _create, [None])
    alone, size_alone = _command_times(gateway, first), _megabytes(gateway)
    started = time.perf_counter()
    boxes = first + _in_parallel(gateway, _create, range(GUESTS - 1))
    yield _plain(
        f"creates with a first command, {CLIENTS} clients", f"{GUESTS / (time.perf_counter() - started):.0f} a second"
    )

    among = _command_times(gateway, boxes)
    yield at_most(f"a command among {GUESTS} boxes, against one box", *map(statistics.median, (among, alone)))
    yield at_most("the same, p99", *(statistics.quantiles(times, n=100)[98] for times in (among, alone)))
    started = time.perf_counter()
    _in_parallel(gateway, _run, boxes * 2)
    yield _plain(f"commands, {CLIENTS} clients", f"{2 * GUESTS / (time.perf_counter() - started):.0f} a second")
    started = time.perf_counter()
    assert len(Http(gateway.url, gateway.agent_token).call("GET", "/v1/boxes")["boxes"]) == GUESTS + 1
    yield _plain("listing them all", f"{time.perf_counter() - started:.2f} s")

    size, server = _megabytes(gateway), psutil.Process(gateway.process.pid)
    yield _plain("memory, with the egress worker", f"{size:.0f} MB; {1000 * (size - size_alone) / GUESTS:.0f} kB a box")
    yield _plain("the server's descriptors", f"{server.num_fds()}; {server.num_fds() / GUESTS:.1f} a box")
    used = _cpu_seconds(gateway)
    time.sleep(_IDLE_SECONDS)
    yield _plain("idle", f"{100 * (_cpu_seconds(gateway) - used) / _IDLE_SECONDS:.1f}% of a core")

    gateway.stop(signal.SIGKILL)
    started = time.perf_counter()
    gateway.start()
    yield _plain("after SIGKILL, until it serves", f"{time.perf_counter() - started:.1f} s")
    _in_parallel(gateway, _run, boxes)
    yield _plain("and until every box has answered", f"{time.perf_counter() - started:.1f} s")


def _plain(measure, figure):
    return Figure(f"simulated guests: {measure}", figure, "", "")


def _create(rest, _):
    return _run(rest, rest.call("POST", "/v1/boxes", {})["id"])


def _run(rest, box):
    assert rest.call("POST", f"/v1/boxes/{box}/shell/execute", {"cmd": "echo hi"})["stdout"] == "hi\n"
    return box


def _in_parallel(gateway, work, items):
    def client(number):
        rest = Http(gateway.url, gateway.agent_token)
        return [work(rest, item) for item in items[number::CLIENTS]]

    with ThreadPoolExecutor(CLIENTS) as clients:
        return [result for results in clients.map(client, range(CLIENTS)) for result in results]


def _command_times(gateway, boxes):
    rest, times = Http(gateway.url, gateway.agent_token), []
    for box in random.Random(0).choices(boxes, k=3000):
        started = time.perf_counter()
        _run(rest, box)
        times.append(time.perf_counter() - started)
    return times


def _processes(gateway):
    server = psutil.Process(gateway.process.pid)
    return server, *server.children()


def _megabytes(gateway):
    return sum(process.memory_info().rss for process in _processes(gateway)) / 1e6


def _cpu_seconds(gateway):
    return sum(sum(process.cpu_times()[:2]) for process in _processes(gateway))


def _write_kubeconfig(path, port):
    config = {
        "clusters": [{"name": "simulated", "cluster": {"server": f"http://127.0.0.1:{port}"}}],
        "users": [{"name": "simulated", "user": {"token": "any"}}],
        "contexts": [{"name": "simulated", "context": {"cluster": "simulated", "user": "simulated"}}],
        "current-context": "simulated",
    }
    path.write_text(json.dumps(config))
