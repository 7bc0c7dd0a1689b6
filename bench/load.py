"""Many boxes, large files, unruly neighbours, and how costs grow."""

import dataclasses
import os
import shutil
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil

from tests.support import roots
from tests.support.beds import eventually
from tests.support.engines import Engine

from .core import GIGABYTE, echo_action, extra_server
from .measuring import Figure, Http, at_most, medians, memory_growth_mb

BOXES = 1000

_IDLE_SECONDS = 20
_CHUNK_BYTES = 1 << 20


def crowd(server):
    def fill(own, count):
        def add(_):
            (box := own.create()).output("echo hi")
            return box

        with ThreadPoolExecutor(4) as threads:
            return list(threads.map(add, range(count)))

    def listing(own):
        rest = Http(own.url, own.agent_token)

        def list_boxes():
            rest.call("GET", "/v1/boxes")

        return list_boxes, memory_growth_mb(
            own.process.pid, list_boxes
        )  # first, before the server has memory to use again

    with extra_server(server, "crowd", "--spare-boxes=0") as crowded:
        free = psutil.virtual_memory().available
        boxes = fill(crowded, BOXES)
        taken, everything = (free - psutil.virtual_memory().available) / 1e6 / BOXES, _processes(crowded, boxes)
        each = sum(process.memory_full_info().pss for process in everything) / 1e6 / BOXES
        yield Figure(
            f"one of {BOXES} idle boxes (PSS), with its share of the server",
            f"{each:.1f} MB",
            "",
            "",
            "at most 7 MB",
            each <= 7,
        )
        yield Figure("the same by the machine's free memory, so with the kernel's share", f"{taken:.1f} MB", "", "")
        before, started = _cpu_seconds(everything), time.monotonic()
        time.sleep(_IDLE_SECONDS)
        share = 100 * (_cpu_seconds(everything) - before) / (time.monotonic() - started)
        yield Figure("all of them and the server, idle", f"{share:.1f}% of a core", "", "", "under 2%", share < 2)
        times = medians(1000, echo_action(crowded, boxes[0].path), echo_action(server))
        yield at_most("`echo hi` in one of them, against a server with one box", *times, 1.2)
        with extra_server(server, "tenth", "--spare-boxes=0") as tenth:
            fill(tenth, BOXES // 10)
            calls, megabytes = zip(listing(tenth), listing(crowded), strict=True)
            yield _tenfold(f"listing {BOXES} boxes", *zip(medians(30, *calls), megabytes, strict=True))


def _processes(server, boxes):
    parents = {server.process.pid, *(box.outer_pid for box in boxes)}
    return [each for each in psutil.process_iter(["ppid"]) if not parents.isdisjoint((each.pid, each.info["ppid"]))]


def _cpu_seconds(processes):
    """Returns the processes' CPU time by the scheduler's count, as a tick is too coarse for a thousand."""
    tasks = (f"/proc/{process.pid}/task/{thread.id}" for process in processes for thread in process.threads())
    return sum(int(Path(task, "schedstat").read_text().split()[0]) for task in tasks) / 1e9


def transfer(server):
    box, rest, file = server.create(), Http(server.url, server.agent_token), server.folder / "large"
    copy = file.with_name("copy")
    with file.open("wb") as stream:
        stream.writelines([os.urandom(_CHUNK_BYTES)] * (GIGABYTE // _CHUNK_BYTES))

    def upload():
        with file.open("rb") as stream:
            chunks, length = iter(lambda: stream.read(_CHUNK_BYTES), b""), {"Content-Length": str(GIGABYTE)}
            assert rest.call("PUT", f"{box.path}/files/upload?path=large", chunks, length)["bytes"] == GIGABYTE
        return os.sync

    def download():
        with copy.open("wb") as stream:
            shutil.copyfileobj(rest.send("GET", f"{box.path}/files/download?path=large"), stream, _CHUNK_BYTES)
        return check_copy

    def docker_cp(source, target, clean_up):
        subprocess.run([*engine.command, "cp", source, target], check=True)
        return clean_up

    def check_copy():
        assert copy.stat().st_size == GIGABYTE
        copy.unlink()

    with Engine() as engine:
        engine.add_image("busybox", roots.busybox())
        engine.docker("run", "--detach", "--name=holder", "busybox", "sleep", "9999")
        times = medians(3, upload, lambda: docker_cp(file, "holder:/large", os.sync))
        yield at_most("a 1 GB upload, against `docker cp`", *times, 1)
        times = medians(3, download, lambda: docker_cp("holder:/large", copy, check_copy))
        yield at_most("a 1 GB download, against `docker cp`", *times, 1)
    file.unlink()
    box.request("DELETE")


def neighbours(server):
    flooding, spinning, third = (server.create() for _ in range(3))
    command = echo_action(server, third.path)
    (quiet,) = medians(2000, command)
    spinning.start("echo begun; while :; do :; done")
    argv = [
        "curl",
        "-sN",
        "--noproxy",
        "*",
        "--oauth2-bearer",
        server.agent_token,
        f"{server.url}{flooding.path}/shell/stream",
    ]
    with subprocess.Popen([*argv, "--json", '{"cmd": "yes", "timeout": 600}'], stdout=subprocess.DEVNULL) as reader:
        eventually(flooding.processes)
        (noisy,) = medians(2000, command)
        assert reader.poll() is None
        reader.kill()
    yield at_most("p99 of `echo hi` beside a flood of output and a busy loop, against quiet", noisy.p99, quiet.p99, 5)
    for box in (flooding, spinning, third):
        box.request("DELETE")


def tenfold(server):
    def read(method, path, body=None):
        def to_its_end():
            response = Http(own.url, own.agent_token).send(method, path, body)
            while response.read(_CHUNK_BYTES):
                pass

        return to_its_end

    def works(box, scale):
        box.output(
            f"mkdir many; cd many; seq {5000 * scale} | xargs touch; seq {500_000 * scale} > ../long", timeout=600
        )
        command = echo_action(own, box.path)
        for _ in range(500 * scale):
            command()
        return {
            "reading a text file of 39 MB": read("GET", f"{box.path}/files/read?path=long"),
            "listing 50,000 entries": read("GET", f"{box.path}/files/list?path=many&limit=100000"),
            "searching 50,000 files": read("GET", f"{box.path}/files/search?path=many&pattern=absent"),
            "100 MB of output": read("POST", f"{box.path}/shell/stream", {"cmd": f"yes | head -c {10 * scale}M"}),
            "exporting 5,000 events": read("GET", f"{box.path}/timeline/export"),
        }

    def megabytes(work):
        own.stop()  # a server that has worked has memory to use again
        own.start()
        for box in boxes:
            box.output("true")
        return memory_growth_mb(own.process.pid, work)

    with extra_server(server, "tenfold", "--spare-boxes=0", "--keep-boxes") as own:
        boxes = own.create(), own.create()
        small, large = map(works, boxes, (1, 10))
        for name in large:
            both = small[name], large[name]
            yield _tenfold(name, *zip(medians(5, *both), map(megabytes, both), strict=True))


def _tenfold(measure, small, large):
    figure = at_most(f"{measure}, against a tenth of that", large[0], small[0], 10)
    ours, baseline = (f"{text}; {cost[1]:.0f} MB" for text, cost in ((figure.ours, large), (figure.baseline, small)))
    # The allocator takes memory some MB at a time.
    return dataclasses.replace(
        figure, ours=ours, baseline=baseline, met=figure.met and large[1] <= 10 * max(small[1], 2)
    )
