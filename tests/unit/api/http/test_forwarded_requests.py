"""The address and URL that a request is taken to have."""

import httpx2
import pytest
from starlette.responses import JSONResponse

from deskbox.api.http.forwarded import Forwarding, external_url, reconcile_proxy_settings
from deskbox.base.home import Home
from deskbox.base.settings import load
from tests.support.server import ok

pytestmark = pytest.mark.anyio

FORWARDED = {"X-Forwarded-For": "192.0.2.9, 192.0.2.7", "X-Forwarded-Proto": "https", "X-Forwarded-Host": "a, box.test"}


@pytest.mark.parametrize(
    ("peer", "public_url", "expected"),
    [
        ("10.0.0.2", None, ["192.0.2.7", "https://box.test/lab"]),
        ("::ffff:10.0.0.2", None, ["192.0.2.7", "https://box.test/lab"]),
        ("192.0.2.1", None, ["192.0.2.1", "http://inner:8080/lab"]),
        ("10.0.0.2", "https://public.test", ["192.0.2.7", "https://public.test/lab"]),
    ],
)
async def test_a_request_has_the_address_and_url_that_its_client_has(tmp_path, peer, public_url, expected):
    flags = {"home": str(tmp_path), "base_path": "lab", "trusted_proxies": "10.0.0.0/8", "public_url": public_url}
    settings = reconcile_proxy_settings(load(flags, {}))

    async def app(scope, receive, send):
        await JSONResponse([scope["client"][0], external_url(scope, settings)])(scope, receive, send)

    in_memory = httpx2.ASGITransport(Forwarding(app, settings.trusted_proxies), client=(peer, 1))
    async with httpx2.AsyncClient(transport=in_memory) as client:
        assert ok(await client.get("http://inner:8080/lab", headers=FORWARDED)) == expected


def test_a_request_on_the_unix_socket_gets_the_announced_url(tmp_path):
    Home(tmp_path).create()
    Home(tmp_path).announce("http://127.0.0.1:9000", "")
    scope = {"server": ("api.sock", None), "scheme": "http", "headers": [(b"host", b"localhost")]}
    assert external_url(scope, load({"home": str(tmp_path)}, {})) == "http://127.0.0.1:9000"
