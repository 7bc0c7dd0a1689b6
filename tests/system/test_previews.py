"""Previews on servers with settings of their own, and across restarts."""

from urllib.parse import urlsplit

import pytest

from ..support.previews import get, link, serve_site, websocket
from ..support.server import ok, refused
from ..support.traefik import NAME

pytestmark = pytest.mark.anyio


@pytest.mark.parametrize("flags", [(), ("--preview-addr=127.0.0.1:0",)])
def test_a_link_outlasts_a_restart_but_not_the_replacing_of_a_standing_token(new_server, flags):
    server = new_server("--keep-boxes", *flags).start()
    box = server.create()
    url = ok(server.agent.post(f"{box.path}/ports", json={"port": serve_site(box)}))["url"]
    server.env["MCP_ADDR"] = urlsplit(server.url).netloc
    with websocket(url):
        assert server.stop() == 0
    server.start()
    assert get(url).status_code == 200
    ok(server.owner.delete("/v1/tokens/agent"))
    refused(get(url), 401, "unauthorized")
    assert "Traceback" not in server.log, server.log


def test_ports_for_previews_are_bounded_and_come_back_with_a_deleted_box(new_server):
    server = new_server("--preview-addr=127.0.0.1:0").start()
    *boxes, last = (server.create() for _ in range(5))
    urls = [link(box, port) for box in boxes for port in range(8000, 8025)]
    assert len({urlsplit(url).port for url in urls}) == 100
    assert "25 previews" in refused(boxes[0].post("/ports", port=80), 409, "in_use")
    assert "Delete a box" in refused(last.post("/ports", port=80), 409, "in_use")
    ok(boxes[0].request("DELETE"))
    url = link(last, serve_site(last))
    assert (urlsplit(url).port, get(url).status_code) == (urlsplit(urls[0]).port, 200)
    refused(get(urls[0]), 401, "unauthorized")


def test_behind_a_proxy_with_no_domain_the_setting_is_named(new_server):
    server = new_server(f"--public-url=https://{NAME}").start()
    response = server.owner.post(f"{server.facts['local_url']}/v1/ports", json={"port": 80})
    assert "DESKBOX_PREVIEW_DOMAIN" in refused(response, 400, "unsupported")


def test_on_the_host_runtime_only_the_boxs_own_ports_are_listed(new_server):
    server = new_server("--runtime=host").start()
    box = server.create()
    serve_site(server.create())
    assert ok(box.get("/ports")) == {"ports": []}
    port = serve_site(box, "::1")
    assert ok(box.get("/ports")) == {"ports": [{"port": port, "process": "python3"}]}
    assert get(link(box, port)).status_code == 200
