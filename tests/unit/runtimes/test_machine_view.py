"""The choice of a box's CPUs, and the files that show them, on machines larger than the tests'."""

import collections

from deskbox.guest.core import figures
from deskbox.runtimes.box_config import BoxConfig
from deskbox.runtimes.local import write_instance
from deskbox.runtimes.namespaces.cgroups import Cgroup
from deskbox.runtimes.namespaces.machine import view
from deskbox.runtimes.namespaces.machine.cpus import Claim, CpuPlacement, least_claimed

X86 = "".join(
    f"processor\t: {cpu}\nphysical id\t: {cpu // 8}\nsiblings\t: 8\ncore id\t\t: {cpu % 8}\ncpu cores\t: 8\n\n"
    for cpu in range(16)
)
CONTROLLERS = "#subsys_name\thierarchy\tnum_cgroups\tenabled\ncpu\t0\t90\t1\ncpuacct\t0\t90\t1\npids\t0\t90\t1\n"


def test_boxes_share_a_cpu_only_when_none_is_free():
    claims = []
    for limit in (3, 1, 8, 2, 2, 4, 4, 8):
        claims.append(Claim(least_claimed(range(8, 24), claims, limit), limit))
        assert len(claims[-1].cpus) == limit
    assert collections.Counter(cpu for claim in claims for cpu in claim.cpus) == dict.fromkeys(range(8, 24), 2)


def test_a_fraction_of_a_cpu_is_rounded_up_and_weighs_less():
    claims = [Claim([0], 1), Claim([1], 0.25), Claim([1], 0.25), Claim([2, 99], 1.5)]
    assert least_claimed([0, 1, 2], claims, 0.5) == [1]
    assert least_claimed([0, 1, 2], claims, 1.1) == [1, 2]


def test_servers_that_know_nothing_of_each_other_start_at_different_cpus():
    assert len({least_claimed(range(64), [], 1)[0] for _ in range(50)}) > 1


def test_a_new_server_counts_the_boxes_that_still_run(tmp_path, monkeypatch):
    monkeypatch.setattr("os.sched_getaffinity", lambda pid: set(range(64)), raising=False)
    for name, cpus in (("running", range(63)), ("ended", [63])):
        (tmp_path / name).mkdir()
        cgroup = {"folders": {"cpu": str(tmp_path / name / "cgroup")}}
        write_instance(tmp_path / name, {"cgroup": cgroup, "cpu_claim": Claim(list(cpus), len(cpus))})
    (tmp_path / "running/cgroup").mkdir()
    box = BoxConfig(id="new", name="new", folder=tmp_path, limits={"cpus": 1})
    assert CpuPlacement(tmp_path).claim(box, Cgroup(1, {"cpu": "new"})) == Claim([63], 1)


def test_cpuinfo_keeps_the_boxs_cpus_and_counts_them_in_each_socket():
    blocks = view.cpuinfo(X86, [1, 7, 11]).split("\n\n")
    numbers = [[int(line.split(": ")[1]) for line in block.splitlines()] for block in blocks]
    assert numbers == [[1, 0, 2, 1, 2], [7, 0, 2, 7, 2], [11, 1, 1, 3, 1], []]


def test_cpuinfo_keeps_what_is_about_no_cpu():
    assert view.cpuinfo("processor\t: 0\n\nprocessor\t: 1\n\nModel\t: Pi\n", [1]) == "processor\t: 1\n\nModel\t: Pi\n\n"


def test_cpus_are_listed_in_ranges():
    assert view.cpu_list([0, 1, 2, 5, 7, 8]) == "0-2,5,7-8"


def test_the_controllers_that_java_needs_are_added_only_if_missing():
    completed = view.completed_controllers(CONTROLLERS)
    assert completed == CONTROLLERS + "cpuset\t0\t1\t1\nmemory\t0\t1\t1\n"
    assert view.completed_controllers(completed) is None
    assert view.completed_controllers("").startswith("#subsys_name")


def test_meminfo_counts_caches_as_available_and_stays_within_the_limit():
    def sizes(usage_mb, **counters_mb):
        fixed = view.meminfo("MemTotal: 9999999 kB\nMemFree: 5 kB\nHugepagesize: 2048 kB\n", 100 << 10)
        text = figures.meminfo(fixed, usage_mb << 20, {name: size << 20 for name, size in counters_mb.items()})
        found = {line.split(":")[0]: int(line.split()[1]) >> 10 for line in text.splitlines()}
        return [found[name] for name in ("MemTotal", "MemFree", "MemAvailable", "Cached", "Hugepagesize")]

    assert sizes(70, anon=30, file=35, shmem=10, inactive_file=25, slab_reclaimable=5) == [100, 30, 60, 35, 2]
    assert sizes(101, cache=101, active_file=101) == [100, 0, 100, 100, 2]


def test_the_figures_of_a_v2_cgroup(tmp_path, monkeypatch):
    monkeypatch.setattr(figures, "CGROUP", str(tmp_path))
    (tmp_path / "memory.current").write_text(f"{3 << 20}\n")
    (tmp_path / "memory.stat").write_text(f"anon {2 << 20}\nfile {1 << 20}\ninactive_file {1 << 20}\n")
    (tmp_path / "cpu.stat").write_text("usage_usec 3500000\nuser_usec 3000000\nsystem_usec 500000\n")
    memory = figures.render("/proc/meminfo", "MemTotal: 8192 kB\n").split()
    assert memory[:9:3] + memory[1:9:3] == ["MemTotal:", "MemFree:", "MemAvailable:", "8192", "5120", "6144"]
    assert figures.render("/proc/stat", "").split()[:4] == ["cpu", "300", "0", "50"]
