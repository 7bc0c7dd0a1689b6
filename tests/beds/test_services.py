"""Debian's own PostgreSQL, Redis and nginx as services of a box."""

import pytest

from ..support import roots
from ..support.server import ok
from ..support.services import PACKAGES, answer, write_unit

QUERY = "sudo -u postgres psql -Atc"
PAGE = "exec 3<>/dev/tcp/127.0.0.1/80; printf 'HEAD / HTTP/1.0\\r\\n\\r\\n' >&3; head -n 1 <&3"


@pytest.mark.xdist_group("images")
@pytest.mark.parametrize("shared_image_server", ["namespaces"], indirect=True)  # Docker copies so large an image slowly
def test_an_ordinary_user_runs_the_packages_services_which_keep_their_data_over_a_restart(image_server):
    with roots.debian(*PACKAGES).open("rb") as archive:
        ok(image_server.owner.post("/v1/images/import", params={"name": "services:test"}, content=archive))
    box = image_server.create(image="services:test", user="1500", network="none")
    assert answer(box, "systemctl is-active postgresql redis-server") == (3, "inactive\ninactive")
    box.output("service postgresql start && sudo systemctl enable --now redis nginx && systemctl reload nginx")
    box.output(f"cd /; redis-cli set fruit pear && {QUERY} 'create table kept as select 7'")
    ok(box.post("/stop"))
    ok(box.post("/start"))
    assert box.output(f"redis-cli get fruit; {PAGE}") == "pear\nHTTP/1.1 200 OK"
    assert box.output("stat -c %U /run/postgresql") == "postgres"
    assert box.output("sudo tail -n 1 /var/log/postgresql/*").endswith("is shut down")
    assert box.output(f"cd /; systemctl start postgresql@$(ls /etc/postgresql)-main; {QUERY} 'table kept'") == "7"
    assert answer(box, "systemctl stop postgresql redis-server nginx; redis-cli ping")[0] == 1
    box.output("echo nonsense | sudo tee -a /etc/redis/redis.conf")
    code, text = answer(box, "systemctl start redis-server")
    assert (code, "nonsense" in text) == (1, True)

    write_unit(box, "who", "Type=oneshot", "User=redis", "ExecStart=id -un", "ExecStart=+id -un")
    assert box.output("systemctl start who; journalctl -u who").split()[:2] == ["redis", "root"]
    assert "only root and the box's own user" in answer(box, "sudo -u redis systemctl start who")[1]
