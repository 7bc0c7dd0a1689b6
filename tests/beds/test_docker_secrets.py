"""Network rules and secrets on the docker runtime."""

import pytest

from ..support import internet, runtimes
from ..support.egress import check_an_image
from ..support.secure_sites import Sites

pytestmark = pytest.mark.xdist_group("docker")


def test_a_container_gets_rules_and_secrets(request, new_server, tmp_path):
    sites = Sites(tmp_path)
    env = runtimes.environment("docker", request) | {"SSL_CERT_FILE": str(sites.authority)}
    server = new_server(env=env, prefix=internet.PREFIX).start()
    with sites.running_beside(server):
        check_an_image(server)
