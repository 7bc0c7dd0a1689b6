"""One box's connections and look-ups hold up neither its own others nor another box's."""

import pytest

from ..support import internet, stalling_hosts, stalls
from ..support.beds import need_programs, need_root
from ..support.secure_sites import Sites
from ..support.server import Server, ok
from ..support.stalling_hosts import ECHO, FLOOD

pytestmark = pytest.mark.xdist_group("egress-limits")

DEAD_NAMES = """
import select
def ask(name):
    query = socket.socket(type=socket.SOCK_DGRAM)
    labels = b"".join(bytes([len(label)]) + label.encode() for label in name.split("."))
    query.sendto(b"\\0\\1\\1\\0\\0\\1" + bytes(6) + labels + b"\\0\\0\\1\\0\\1", ("127.0.0.1", 53))
    return query
dead = []
for number in range({}):
    dead += [ask(f"{{number}}.dead.test"), ask("same.dead.test")]
    if number % 20 == 0:
        ask("public.test").recv(999)
address = socket.inet_ntoa(ask("public.test").recv(999)[-4:])
print(address, len(select.select(dead[:20], [], [], 0)[0]))
"""


@pytest.fixture(scope="module")
def online(tmp_path_factory):
    need_root()
    need_programs("unshare", "nsenter", "ip", "git")
    sites = Sites(tmp_path_factory.mktemp("sites"))
    env = {"SSL_CERT_FILE": str(sites.authority)}
    server = Server(tmp_path_factory.mktemp("limits"), env=env, prefix=internet.PREFIX).start()
    with sites.running_beside(server), stalling_hosts.running_beside(server):
        yield server
    server.close()
    assert "Traceback" not in server.log + (server.home / "logs/workers.log").read_text()


@pytest.fixture
def box(online):
    box = online.create()
    yield box
    ok(box.request("DELETE"))


def test_abandoned_connections_are_freed_and_patient_ones_are_not(box):
    stalls.check_abandoned_connections_are_freed(box)


def test_thousands_of_connections_work_and_the_limit_is_reported(online, box):
    stalls.check_thousands_of_connections_and_the_limit(box, online.default)


def test_requests_that_the_box_gave_up_never_use_up_its_network(box):
    stalls.check_closed_connections_make_room(box)


def test_dead_names_do_not_delay_a_good_one(box):
    assert stalls.run(box, DEAD_NAMES.format(100))["stdout"] == "203.0.113.5 0\n"


def test_too_many_dead_names_are_reported_and_spare_other_boxes(online, box):
    assert "limit of unanswered look-ups" in stalls.run(box, DEAD_NAMES.format(300))["note"]
    assert stalls.run(online.default, DEAD_NAMES.format(1))["stdout"] == "203.0.113.5 0\n"


def test_data_that_a_box_does_not_read_is_bounded(box):
    script = f"""
import select
quiet, unread = connect({ECHO}), select.poll()
held = [connect({FLOOD}) for _ in range(1000)]
for connection in held:
    unread.register(connection, select.POLLERR)
unread.poll()
quiet.sendall(b"spared")
print(answer(quiet))
"""
    result = stalls.run(box, script)
    assert (result["stdout"], "limit of data" in result["note"]) == ("spared\n", True)
