"""Network rules and secrets on the docker runtime."""

import pytest

from ..support import host_ports, internet, runtimes, stalling_hosts, stalls
from ..support.egress import check_an_image
from ..support.secure_sites import Sites

pytestmark = pytest.mark.xdist_group("docker")


def test_a_container_gets_rules_secrets_host_ports_and_the_limits_on_connections(request, new_server, tmp_path):
    sites = Sites(tmp_path)
    env = runtimes.environment("docker", request) | {"SSL_CERT_FILE": str(sites.authority)}
    server = new_server(env=env, prefix=internet.PREFIX).start()
    with sites.running_beside(server):
        check_an_image(server)
        box, neighbour = server.create(image="python:test"), server.create(image="python:test")
        host_ports.check_changes_in_a_running_box(neighbour)
        with stalling_hosts.running_beside(server):
            stalls.check_abandoned_connections_are_freed(box)
            stalls.check_closed_connections_make_room(neighbour)
            stalls.check_thousands_of_connections_and_the_limit(box, neighbour)
