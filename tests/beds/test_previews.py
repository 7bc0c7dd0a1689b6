"""Previews on each runtime that has images."""

import pytest

from ..support.previews import get, link
from ..support.server import ok

pytestmark = pytest.mark.anyio


@pytest.mark.parametrize("user", ["0", "1000"])
def test_ports_are_found_and_opened_in_any_image(image_server, user):
    box = image_server.create(host_ports=[5432], user=user)
    assert ok(box.get("/ports")) == {"ports": []}
    box.output("echo hello > index.html; httpd -p 127.0.0.1:8000; httpd -p 127.0.0.9:8001")
    assert ok(box.get("/ports")) == {"ports": [{"port": 8000, "process": "httpd"}]}
    assert get(link(box, 8000)).text == "hello\n"
