"""A box's connections and DNS queries end as they would on the machine, and its host ports can be changed."""

import contextlib
import errno
import json
import re
import signal
import subprocess
import sys

import dns.message
import dns.rcode
import pytest

from ..support import host_ports, internet, ordinary_user, stalling_hosts, stalls
from ..support.beds import eventually, need_programs, need_root
from ..support.egress import change_network, curl, denials, grant_secret, kill_worker
from ..support.internet import ABSENT, ECHO_PORT, NAMELESS, OTHER_PORT, UNROUTED
from ..support.secure_sites import RECORDS, Sites
from ..support.server import Box, Server, ok, refused
from ..support.stalling_hosts import ECHO, LATE, SILENT, UNREACHABLE

pytestmark = pytest.mark.xdist_group("egress-fidelity")

PUBLIC = internet.HOSTS["public.test"]
CLOSED_PORT = 5432
CONNECT = """
import errno, select, socket, sys
for target in sys.argv[1:]:
    host, port = target.split(":")
    with socket.socket() as blocking, socket.socket() as polled:
        polled.setblocking(False)
        code = polled.connect_ex((host, int(port)))
        if code == errno.EINPROGRESS and select.select([], [polled], [], 30)[1]:
            code = polled.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR)
        print(*{errno.errorcode.get(each, "connected") for each in (code, blocking.connect_ex((host, int(port))))})
"""
OUTCOMES = {
    f"{PUBLIC}:{ECHO_PORT}": "connected",
    f"{PUBLIC}:{CLOSED_PORT}": "ECONNREFUSED",
    f"{ABSENT}:80": "EHOSTUNREACH",
    f"{UNROUTED}:80": "ENETUNREACH",
    f"127.0.0.1:{ECHO_PORT}": "connected",
    f"127.0.0.1:{CLOSED_PORT}": "ECONNREFUSED",
}
ASK = """
import socket, sys
server = socket.socket(type=socket.SOCK_DGRAM)
server.sendto(bytes.fromhex(sys.argv[1]), ("127.0.0.1", 53))
print(server.recv(999).hex())
"""


@pytest.fixture(scope="module")
def sites(tmp_path_factory):
    need_root()
    need_programs("unshare", "nsenter", "ip", "ss", "curl", "git")
    return Sites(tmp_path_factory.mktemp("sites"))


@pytest.fixture(scope="module")
def online(sites, tmp_path_factory):
    env = {"SSL_CERT_FILE": str(sites.authority)}
    server = Server(tmp_path_factory.mktemp("fidelity"), env=env, prefix=internet.PREFIX).start()
    with sites.running_beside(server), stalling_hosts.running_beside(server):
        yield server
    server.close()
    assert "Traceback" not in server.log + (server.home / "logs/workers.log").read_text()


def on_the_machine(server, *argv):
    namespaces = ["nsenter", "--net", "--mount", f"--target={server.process.pid}"]
    return subprocess.check_output([*namespaces, *argv], text=True)


def connect(box, *targets):
    result = ok(box.post("/shell/execute", argv=["python3", "-c", CONNECT, *targets]))
    assert result["exit_code"] == 0, result
    return result["stdout"].splitlines()


def ask(box, name, kind):
    argv = ["python3", "-c", ASK, dns.message.make_query(name, kind).to_wire().hex()]
    return dns.message.from_wire(bytes.fromhex(ok(box.post("/shell/execute", argv=argv))["stdout"]))


def answers(box, name, kind):
    return [record.to_text() for records in ask(box, name, kind).answer for record in records]


def logged_connections(box):
    entries = map(json.loads, (box.server.home / "logs/egress.log").read_text().splitlines())
    return [(entry["host"], entry["port"]) for entry in entries if entry["box"] == box.name]


def test_connect_ends_as_it_does_on_the_machine(online):
    expected = list(OUTCOMES.values())
    assert on_the_machine(online, sys.executable, "-c", CONNECT, *OUTCOMES).splitlines() == expected
    box = online.create(host_ports=[ECHO_PORT, CLOSED_PORT])
    assert connect(box, *OUTCOMES) == expected
    kill_worker(online)
    eventually(lambda: box.succeeds("getent hosts public.test"))
    assert connect(box, *OUTCOMES) == expected


def test_connect_ends_the_same_under_an_ordinary_users_server(online, new_server, tmp_path):
    # In a network that outlasts this server, as its egress worker does.
    network = ["nsenter", f"--net=/proc/{online.process.pid}/ns/net"]
    server = new_server(prefix=[*network, *ordinary_user.prefix("many", tmp_path)]).start()
    box = server.create(network="none")
    ok(change_network(box, mode="public", host_ports=[ECHO_PORT, CLOSED_PORT]))
    assert connect(box, *OUTCOMES) == list(OUTCOMES.values())
    ok(host_ports.add(box, OTHER_PORT))
    server.stop(signal.SIGKILL)
    server.start()
    ok(host_ports.remove(box, ECHO_PORT))
    assert connect(box, f"127.0.0.1:{OTHER_PORT}", f"127.0.0.1:{ECHO_PORT}") == ["connected", "ECONNREFUSED"]


def test_a_host_that_never_answers_times_out_and_is_let_go(online):
    script = f"""
attempt = socket.socket()
attempt.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, 1500)
print(attempt.connect_ex(("{PUBLIC}", {UNREACHABLE})))
"""
    box = online.create()
    assert stalls.run(box, script)["stdout"] == f"{errno.ETIMEDOUT}\n"
    eventually(lambda: not on_the_machine(online, "ss", "-Htn", "state", "syn-sent"))
    assert logged_connections(box) == [(PUBLIC, UNREACHABLE)]


def test_a_blocked_address_is_refused_with_a_note_and_never_dialled(online):
    box = online.create(network="allowlist", allow=["public.test"])
    result = ok(box.post("/shell/execute", argv=["python3", "-c", CONNECT, f"{NAMELESS}:{LATE}"]))
    assert (result["stdout"], f"{NAMELESS}:{LATE} (not on" in result["note"]) == ("ECONNREFUSED\n", True)
    assert not on_the_machine(online, "ss", "-Htan", "dst", f"{NAMELESS}:{LATE}")
    assert curl(box, f"--resolve public.test:80:{PUBLIC} public.test") == f"{PUBLIC}:80"


def test_a_host_gets_one_connection_for_each_of_the_boxs(online, sites):
    box = online.create()
    grant_secret(box, ["api.test"])
    opened = "awk '/^Tcp: [0-9]/ {print $7}' /proc/net/snmp"
    before = int(on_the_machine(online, "sh", "-c", opened))
    assert curl(box, "public.test https://api.test/echo") == f"{PUBLIC}:80<|>"
    assert int(on_the_machine(online, "sh", "-c", opened)) - before == 2


def test_connections_from_one_port_to_two_hosts_are_not_mixed_up(online):
    script = f"""
both = {{}}
for host in ("{PUBLIC}", "{NAMELESS}"):
    both[host] = socket.socket()
    both[host].setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    both[host].bind(("", 40000))
    both[host].connect((host, 80))
for connection in both.values():
    connection.sendall(b"GET / HTTP/1.0\\r\\n\\r\\n")
    print(connection.makefile().readlines()[-1])
"""
    assert stalls.run(online.create(), script)["stdout"].split() == [f"{PUBLIC}:80", f"{NAMELESS}:80"]


def test_keep_alive_reaches_the_host_only_if_the_program_asks_for_it(online):
    script = f"""
plain, probing = connect({SILENT}, host="{NAMELESS}"), connect({ECHO}, host="{NAMELESS}")
probing.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
for option in (socket.TCP_KEEPIDLE, socket.TCP_KEEPINTVL):
    probing.setsockopt(socket.IPPROTO_TCP, option, 1)
print(flush=True)
input()
"""
    box = online.create()
    box.start(None, argv=stalls.python(script), keep_stdin_open=True)

    def outgoing(port):
        return on_the_machine(online, "ss", "-Htnoi", "dst", f"{NAMELESS}:{port}")

    # The handshake's answer is the first segment, and the host sends nothing else but answers to probes.
    eventually(lambda: re.search(r"segs_in:([2-9]|\d\d)", outgoing(ECHO)))
    assert ("ESTAB" in outgoing(SILENT), "keepalive" in outgoing(SILENT)) == (True, False)
    ok(box.request("DELETE"))


def test_every_type_of_record_is_answered(online):
    box = online.default
    for kind, text in RECORDS["zone.test."].items():
        assert answers(box, "zone.test", kind) == [text]
    assert answers(box, "5.113.0.203.in-addr.arpa", "PTR") == ["public.test."]
    assert [records.name.to_text() for records in ask(box, "hints.zone.test", "SOA").authority] == ["zone.test."]
    assert ask(box, "absent.test", "CAA").rcode() == dns.rcode.NXDOMAIN


def test_records_reveal_no_private_host_and_hide_no_name_from_an_allowlist(online, sites):
    assert answers(online.default, "3.2.1.10.in-addr.arpa", "PTR") == []
    assert answers(online.default, "hints.zone.test", "HTTPS") == ['1 . alpn="h2"']
    box = online.create(network="allowlist", allow=["zone.test"])
    assert answers(box, "zone.test", "HTTPS") == ['1 . alpn="h2"']
    for name, kind in (("leak.test", "SOA"), ("leak.test", "PTR"), ("77.113.0.203.in-addr.arpa", "PTR")):
        assert ask(box, name, kind).rcode() == dns.rcode.NXDOMAIN
    assert not [each for each in sites.requests("lookup") if each["name"].startswith(("leak", "77.", "3.2.1.10"))]
    assert answers(online.create(allow=["10.1.2.3"]), "3.2.1.10.in-addr.arpa", "PTR") == ["intranet.test."]


def test_a_host_with_only_an_ipv6_address_is_reached_by_the_same_rules(online):
    for address in internet.IPV6_HOSTS.values():
        on_the_machine(online, "ip", "route", "add", "local", address, "dev", "lo")
    serve = "import socket; s = socket.create_server(('::', 9100), family=socket.AF_INET6); print(flush=True); input()"
    argv = ["nsenter", f"--net=/proc/{online.process.pid}/ns/net", sys.executable, "-c", serve]
    with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as host, contextlib.ExitStack() as stack:
        stack.callback(host.communicate, b"\n")
        host.stdout.readline()
        box = online.create()
        assert connect(box, "six.test:9100", "six.test:9101") == ["connected", "ECONNREFUSED"]
        assert box.succeeds(": < /dev/tcp/six.test/9100")
    assert answers(box, "six.test", "AAAA") == [internet.IPV6_HOSTS["six.test"]]
    assert logged_connections(box)[0] == ("six.test", 9100)
    assert not box.succeeds("getent ahosts private-six.test")
    assert denials(box) == {("private-six.test", None): "private-six.test"}


def test_the_timeline_names_the_host_that_was_asked_for_among_those_of_an_address(online):
    box = online.create()
    box.output("getent hosts public.test api.test other.test")
    curl(box, f"--resolve public.test:80:{PUBLIC} --resolve api.test:443:{PUBLIC} public.test https://api.test/echo")
    box.output(f"exec 3<>/dev/tcp/{PUBLIC}/{ECHO_PORT}; echo hi >&3; head -1 <&3")
    events = ok(box.get("/timeline"))["events"]
    named = [(each["facts"]["host"], each["facts"]["port"]) for each in events if each["kind"] == "connection"]
    assert named == [("public.test", 80), ("api.test", 443), (PUBLIC, ECHO_PORT)]


def test_a_name_that_is_denied_is_not_recorded_as_reached(online):
    box = online.create(network="allowlist", allow=["public.test", "other.test:443"])
    box.output("getent hosts public.test")
    assert curl(box, "other.test") == ""
    events = [each["facts"] for each in ok(box.get("/timeline"))["events"] if each["kind"] == "connection"]
    assert [facts["allowed"] for facts in events if facts["host"] == "other.test"] == [False]


def test_host_ports_change_in_a_running_box(online):
    host_ports.check_changes_in_a_running_box(online.create())


def test_host_ports_change_in_a_stopped_box_from_the_command_line(online):
    box = online.create(host_ports=[ECHO_PORT])
    ok(box.post("/stop"))
    assert f"{ECHO_PORT} {OTHER_PORT}" in online.cli("network", "add-port", "-b", box.name, str(OTHER_PORT)).stdout
    assert online.cli("network", "rm-port", "-b", box.name, str(ECHO_PORT)).returncode == 0
    assert "no host port 9" in online.cli("network", "rm-port", "-b", box.name, str(OTHER_PORT), "9").stderr
    assert "carries a box's own traffic" in refused(host_ports.add(box, 53), 400, "unsupported")
    refused(host_ports.add(box, 65536), 422, "invalid_request")
    ok(box.post("/start"))
    assert connect(box, f"127.0.0.1:{OTHER_PORT}", f"127.0.0.1:{ECHO_PORT}") == ["connected", "ECONNREFUSED"]


def test_only_the_owner_changes_host_ports_and_an_agents_fork_gets_none(online):
    box = Box(online, ok(online.agent.post("/v1/boxes", json={})))
    refused(host_ports.add(box, OTHER_PORT, client=online.agent), 403, "forbidden")
    refused(change_network(box, online.agent, host_ports=[OTHER_PORT]), 403, "forbidden")
    ok(host_ports.add(box, OTHER_PORT))
    refused(host_ports.remove(box, OTHER_PORT, client=online.agent), 403, "forbidden")
    assert host_ports.reaches_the_machine(box)
    (fork,) = ok(online.agent.post(f"{box.path}/fork", json={"count": 1}))["boxes"]
    assert fork["host_ports"] == []


def test_the_default_box_keeps_its_host_ports_when_an_agent_deletes_it(online):
    ok(host_ports.add(online.default, OTHER_PORT))
    ok(online.agent.delete("/v1/boxes/default"))
    assert ok(online.owner.get("/v1/network"))["host_ports"] == [OTHER_PORT]


def test_ports_that_the_owner_added_outlast_the_servers_own(new_server):
    server = new_server("--host-port", "5001").start()
    boxes = server.default, Box(server, ok(server.agent.post("/v1/boxes", json={})))
    assert [ok(host_ports.add(box, 5002))["host_ports"] for box in boxes] == [[5001, 5002]] * 2
    server.stop()
    server.flags = ()
    server.start()
    assert [ok(box.get("/network"))["host_ports"] for box in boxes] == [[5002]] * 2
