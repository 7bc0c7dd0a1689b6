"""Programs in a box see its CPUs, memory, ids and uptime, not the machine's."""

import collections
import json
import os
import re
import time
from pathlib import Path

import pytest

from ..support.beds import eventually, need, need_programs
from ..support.server import Box, ok
from ..support.snapshots import clean_up_snapshots  # noqa: F401

SMALL = {"cpus": 1, "memory_mb": 512}
CPUS = len(os.sched_getaffinity(0))

PYTHON = "import os; print(os.cpu_count(), len(os.sched_getaffinity(0)))"
NODE = """JSON.stringify({
    cpus: os.cpus().length, model: os.cpus()[0].model,
    total: os.totalmem(), free: os.freemem(), heap: v8.getHeapStatistics().heap_size_limit,
})"""
# As top does, it keeps the file open.
WATCH_MEMORY = """
import os, re, time
fd = os.open("/proc/meminfo", os.O_RDONLY)
available = lambda: int(re.search(rb"MemAvailable: +(\\d+)", os.pread(fd, 4096, 0))[1]) >> 10
before, held = available(), b"x" * (100 << 20)
while available() > before - 90:
    time.sleep(0.02)
"""


@pytest.fixture
def small(server, cgroups):
    need(CPUS > 1, "two CPUs")
    return server.create(limits=SMALL)


def memory_of(box):
    """Returns what `free` shows, in MiB."""
    names, numbers = box.output("free -m").splitlines()[:2]
    return dict(zip(names.split(), map(int, numbers.split()[1:]), strict=True))


def cpu_of(box):
    return int(box.output("awk '/Cpus_allowed_list/ {print $2}' /proc/self/status"))


def test_every_way_to_count_cpus_gives_the_limit(small):
    counts = (
        "nproc",
        "getconf _NPROCESSORS_ONLN",
        "lscpu | awk '/^CPU.s.:/ {print $2}'",
        "grep -c ^processor /proc/cpuinfo",
        "grep -c '^cpu[0-9]' /proc/stat",
        "top -1bn1 | grep -o %Cpu | wc -l",
        "ls -d /sys/devices/system/cpu/cpu*/topology | wc -l",  # psutil's physical cores, and so pytest's `-n auto`
    )
    assert {command: small.output(command) for command in counts} == dict.fromkeys(counts, "1")
    assert small.output(None, argv=["/usr/bin/python3", "-c", PYTHON]) == "1 1"
    assert small.output("awk '/^processor/ {print $3}' /proc/cpuinfo") == str(cpu_of(small))


def test_node_and_java_size_themselves_by_the_box(small):
    need_programs("node", "java")
    node = json.loads(small.output(None, argv=["node", "-p", NODE]))
    assert (node["cpus"], node["total"]) == (1, 512 << 20)
    assert node["model"]
    assert max(node["free"], node["heap"]) < 512 << 20
    flags = small.output("java -XX:+PrintFlagsFinal -version")
    assert int(re.search(r" MaxHeapSize += (\d+)", flags)[1]) == 128 << 20


def test_a_default_box_has_every_cpu_and_half_of_the_memory(box, cgroups):
    assert box.output("nproc; grep -c ^processor /proc/cpuinfo").split() == [str(CPUS), str(os.cpu_count())]
    machine_mb = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") >> 20
    assert memory_of(box)["total"] == pytest.approx(machine_mb / 2, abs=2)


def test_limits_above_the_machines_size_show_the_machine(server, cgroups):
    box = server.create(limits={"cpus": CPUS + 1, "memory_mb": 1 << 24})
    assert box.output("nproc") == str(CPUS)
    assert box.output("head -n 1 /proc/meminfo") == Path("/proc/meminfo").read_text().splitlines()[0]


@pytest.mark.parametrize("user", ["root", "ana"])
def test_free_follows_what_the_box_uses(server, cgroups, user):
    box = server.create(limits=SMALL, user=user)
    idle = memory_of(box)
    assert idle["total"] == 512
    assert 0 < idle["used"] < 100
    box.start("""exec /usr/bin/python3 -uc 'held = b"x" * (200 << 20); print(); import time; time.sleep(600)'""")
    busy = memory_of(box)
    assert 195 < busy["used"] - idle["used"] < 230
    assert 195 < idle["available"] - busy["available"] < 230
    box.output(None, argv=["/usr/bin/python3", "-c", WATCH_MEMORY], timeout=30)
    assert box.download("/proc/meminfo").split()[:2] == [b"MemTotal:", b"524288"]


def test_cpu_times_are_the_boxs_own(small):
    def busy_ticks():
        user, _, system = map(int, small.output("head -n 1 /proc/stat").split()[1:4])
        return user + system

    before = busy_ticks()
    assert before < 100
    small.output("/usr/bin/python3 -c 'import time\nwhile time.process_time() < 0.3: pass'")
    assert 25 <= busy_ticks() - before < 100


def test_the_guest_sleeps_while_nobody_reads_the_figures(server, cgroups):
    small = server.create(limits=SMALL, user="ana")
    guest = Path(f"/proc/{small.outer_pid}/task/{small.outer_pid}/children").read_text().strip()

    def stays_asleep():
        before = Path(f"/proc/{guest}/schedstat").read_text()
        time.sleep(0.6)  # longer than the slowest refresh
        return Path(f"/proc/{guest}/schedstat").read_text() == before

    assert memory_of(small)["total"] == 512
    eventually(stays_asleep)


def test_limited_boxes_are_spread_over_the_cpus(server, small):
    boxes = [small, *(server.create(limits=SMALL) for _ in range(3))]
    cpus = list(map(cpu_of, boxes))
    assert len(set(cpus)) == min(CPUS, 4)
    assert max(collections.Counter(cpus).values()) == -(-4 // CPUS)


def test_a_box_has_a_boot_id_for_each_start_and_a_machine_id_for_life(server, box):
    files = ("/proc/sys/kernel/random/boot_id", "/etc/machine-id")

    def ids(box):
        return box.output(f"cat {' '.join(files)}").split()

    boot, machine = ids(box)
    assert re.fullmatch(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12} [0-9a-f]{32}", f"{boot} {machine}")
    assert not {boot, machine} & {path.read_text().strip() for path in map(Path, files) if path.exists()}
    assert ids(box) == [boot, machine]
    (fork,) = ok(box.post("/fork"))["boxes"]
    assert not {boot, machine} & set(ids(Box(server, fork)))
    ok(box.post("/stop"))
    ok(box.post("/start"))
    next_boot, same_machine = ids(box)
    assert (next_boot != boot, same_machine) == (True, machine)


@pytest.mark.parametrize("limits", [{}, SMALL], ids=["default", "small"])
def test_uptime_counts_from_the_boxs_start_and_ps_agrees(server, cgroups, limits):
    need(Path("/proc/self/ns/time").exists(), "time namespaces")
    began = time.time()
    box = server.create(limits=limits)
    assert float(box.output("cat /proc/uptime").split()[0]) < time.time() - began + 1
    assert began - 3 < int(box.output('date +%s -d "$(ps -o lstart= -p 1)"')) < time.time() + 1
