"""Real servers on cgroups v2 under a real systemd, in one emulated machine, whatever cgroups this one has."""

import json
import shlex
import sys
import time

import httpx2
import pytest

from ..support import vm
from ..support.beds import eventually
from ..support.server import SYSTEM_PATH, Box, ok, refused

pytestmark = [pytest.mark.timeout(900), pytest.mark.xdist_group("vm")]

PYTHON = shlex.quote(sys.executable)


class Server:
    """A server in the machine. It starts as from a terminal, in a cgroup that it shares with another process."""

    def __init__(self, machine, user, name):
        self.machine, self.folder = machine, f"/var/tmp/{name}"
        self.env = f"env -i PATH={SYSTEM_PATH} HOME={self.folder}/user DESKBOX_HOME={self.folder}/state"
        if user == "root":
            self.terminal, self.whose = f"/sys/fs/cgroup/{name}", "--system"
        else:
            self.terminal, self.whose = f"{vm.USER_MANAGER}/{name}", "--user"
        # Only systemd's own commands are told where the user's bus is. A plain server has to find it.
        self.with_bus = "" if user == "root" else f"XDG_RUNTIME_DIR=/run/user/{vm.USER_ID}"
        self.become = f"setpriv --reuid {user} --regid {user} --clear-groups"
        machine.output(f"""
            {self.become} mkdir -p {self.folder}/user {self.folder}/project {self.terminal}
            mkfifo {self.folder}/ready
            sleep infinity >/dev/null 2>&1 &
            echo $! > {self.terminal}/cgroup.procs""")
        self.owner = httpx2.Client(base_url="http://localhost", transport=httpx2.MockTransport(self._relay))

    def python(self, prefix):
        return f"echo 0 > {self.terminal}/cgroup.procs; exec {self.become} {self.env} {prefix} {PYTHON}"

    def start(self, prefix=""):
        ready = self.machine.output(f"""
            cd {self.folder}/project
            ({self.python(prefix)} -m deskbox serve --json --addr 127.0.0.1:0) >../ready 2>>../log &
            echo $! > ../pid
            head -n 1 ../ready""")
        assert ready, self.machine.output(f"cat {self.folder}/log")
        self.pid = self.machine.output(f"cat {self.folder}/pid")
        self.token = json.loads(self.machine.output(f"cat {self.folder}/state/run/tokens.json"))["owner"]
        return self

    def stop(self, signal="TERM"):
        self.machine.output(f"kill -{signal} {self.pid}; tail -s 0.1 --pid {self.pid} -f /dev/null")

    def _relay(self, request):
        headers = {"Authorization": f"Bearer {self.token}", "Content-Type": "application/json"}
        socket, target = f"{self.folder}/state/run/api.sock", request.url.raw_path.decode()
        status, text = self.machine.request(socket, request.method, target, request.content.decode(), headers)
        return httpx2.Response(status, text=text)

    def create(self, **limits):
        return Box(self, ok(self.owner.post("/v1/boxes", json={"limits": limits, "network": "none"})))

    @property
    def cgroup(self):
        return "/sys/fs/cgroup" + self.machine.output(f"cat /proc/{self.pid}/cgroup").removeprefix("0::")


def cgroups_of(box):
    return box.server.machine.output(f"find /sys/fs/cgroup -name deskbox-{box.id}").split()


def usage(box):
    return ok(box.get())["usage"]


def assert_a_hog_is_killed(box):
    result = box.run("dd if=/dev/zero of=/dev/null bs=200M count=1")
    assert (result["exit_code"], result["out_of_memory"]) == (-9, True)


@pytest.fixture(scope="module", params=["root", "user"])
def server(machine, request):
    server = Server(machine, request.param, request.param)
    yield server.start(f"{server.with_bus} systemd-run {server.whose} --scope -p Delegate=yes")
    server.stop()
    log = machine.output(f"cat {server.folder}/log")
    assert "Traceback" not in log, log


@pytest.fixture
def create(server):
    yield server.create
    for box in ok(server.owner.get("/v1/boxes"))["boxes"]:
        if box["name"] != "default":
            ok(server.owner.delete(f"/v1/boxes/{box['id']}"))


def test_the_memory_limit_kills_the_command_and_not_the_guest_despite_swap_and_a_reload(server, create):
    box = create(memory_mb=64)
    bystander = box.start("echo up; exec sleep 600")
    server.machine.output(f"{server.become} {server.env} {server.with_bus} systemctl {server.whose} daemon-reload")
    assert_a_hog_is_killed(box)
    assert not box.run("exit 1")["out_of_memory"]
    assert box.succeeds(f"kill -0 {bystander['pid']}")


def test_the_process_limit_holds_and_the_box_can_read_but_not_raise_it(create):
    box = create(processes=20)
    assert box.output("echo max > /sys/fs/cgroup/pids.max; cat /sys/fs/cgroup/pids.max") == "20"
    result = box.run("sh -c 'for n in $(seq 40); do sleep 600 & echo started; done'")
    assert 10 <= result["stdout"].count("started") < 20


def test_the_cpu_limit_holds(create):
    box = create(cpus=0.4)
    box.start("echo up; while :; do :; done")
    began, before = time.monotonic(), usage(box)["cpu_seconds"]
    time.sleep(2)  # a rate takes time to measure
    spent = usage(box)["cpu_seconds"] - before
    assert 0.1 < spent < 0.4 * (time.monotonic() - began) + 0.1


def test_a_box_shows_its_own_memory(create):
    box = create(memory_mb=128)
    box.output("head -c 30000000 /dev/zero > /dev/shm/data")
    total, _, free, shared, _, available = map(int, box.output("free -m | grep Mem").split()[1:])
    assert (total, shared) == (128, 28)
    assert 0 < free <= available < 100


def test_usage_follows_the_box_and_stands_still_while_it_is_paused(create):
    box = create()
    idle = usage(box)
    box.start("head -c 20000000 /dev/zero > /dev/shm/data; sleep 600 & sleep 600 & echo up; while :; do :; done")
    ok(box.post("/pause"))
    paused = usage(box)
    assert paused["memory_bytes"] > idle["memory_bytes"] + 15_000_000
    assert paused["processes"] >= idle["processes"] + 3
    assert usage(box)["cpu_seconds"] == paused["cpu_seconds"] > idle["cpu_seconds"]
    ok(box.post("/resume"))
    assert box.output("echo awake") == "awake"
    assert usage(box)["cpu_seconds"] > paused["cpu_seconds"]


def test_a_terminals_emulator_shares_the_boxs_limits_and_is_not_frozen_with_it(server, create):
    box = create(memory_mb=64)
    (group,) = cgroups_of(box)
    ok(box.post("/terminals", name="main", command="cat"))
    eventually(lambda: int(server.machine.output(f"cat {group}/workers/memory.current")) > 1 << 20)
    ok(box.post("/pause"))
    facts = f"cd {group}; cat memory.max; grep -h frozen box/cgroup.events workers/cgroup.events"
    assert server.machine.output(facts).splitlines() == [str(64 << 20), "frozen 1", "frozen 0"]
    ok(box.request("DELETE"))
    assert cgroups_of(box) == []


def test_deleting_a_paused_box_removes_its_cgroup_from_beside_the_servers(server, create):
    box = create()
    assert cgroups_of(box) == [server.cgroup.replace("deskbox-server", f"deskbox-{box.id}")]
    ok(box.post("/pause"))
    ok(box.request("DELETE"))
    assert cgroups_of(box) == []


def test_a_unit_that_systemd_has_not_delegated_is_not_divided_up(machine, server):
    script = "from deskbox.runtimes.namespaces.cgroups import *; print(len(Hierarchy.claim().limits), can_delegate())"
    python = server.python(f"{server.with_bus} systemd-run {server.whose} --scope")
    assert machine.output(f"{python} -c {shlex.quote(script)}") == "0 True"


def test_after_a_crash_a_plain_serve_gets_a_scope_from_systemd_and_adopts_the_boxes(machine, server, create):
    box = create(memory_mb=64)
    process = box.start("echo up; exec sleep 600")
    ok(box.post("/pause"))
    old_scope = server.cgroup.removesuffix("/deskbox-server")
    server.stop("KILL")
    server.start()
    assert server.cgroup.endswith(".scope/deskbox-server")
    assert not server.cgroup.startswith(old_scope)
    assert create(cpus=1).info["enforced"].keys() >= {"cpus", "memory_mb"}

    assert box.state == "paused"
    ok(box.post("/resume"))
    assert box.succeeds(f"kill -0 {process['pid']}")
    assert_a_hog_is_killed(box)
    ok(box.request("DELETE"))
    assert cgroups_of(box) == []


def test_in_a_shared_cgroup_with_no_systemd_to_ask_a_limit_is_refused_with_the_fix(machine):
    server = Server(machine, "user", "shared")
    machine.output(f"mkdir {server.folder}/bin; ln -s /bin/false {server.folder}/bin/systemd-run")
    server.start(f"env PATH={server.folder}/bin:{SYSTEM_PATH}")
    for limit in ("memory_mb", "cpus"):
        detail = refused(server.owner.post("/v1/boxes", json={"limits": {limit: 64}}), 400, "unsupported")
        assert limit in detail
        assert "systemd-run --user --scope -p Delegate=yes" in detail
    box = server.create()
    assert box.output("echo works") == "works"
    assert "memory_mb" not in box.info["enforced"]
    assert server.cgroup == server.terminal
    assert machine.output(f"find {server.terminal} -mindepth 1 -type d") == ""
    server.stop()
