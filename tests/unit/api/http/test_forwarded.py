"""Forwarded headers, the proxy settings, and the URL by which a client reaches the server."""

import asyncio

import pytest

from deskbox.api.http.forwarded import UNPREFIXED, Forwarding, external_url, reconcile_proxy_settings
from deskbox.base.errors import DeskboxError
from deskbox.base.settings import Settings

from .support import accept_all, http_scope, status_of


def forwarded_from(address):
    scope = http_scope(
        client=(address, 5000),
        x_forwarded_for="198.51.100.7",
        x_forwarded_proto="https",
        x_forwarded_host="claimed.example, box.example",
    )
    asyncio.run(status_of(Forwarding(accept_all, ("192.0.2.0/24",)), scope))
    return scope["client"][0], external_url(scope, Settings(base_path="/lab"))


@pytest.mark.parametrize("address", ["192.0.2.1", "::ffff:192.0.2.1"])
def test_a_trusted_proxy_gives_the_client_the_scheme_and_the_last_host(address):
    assert forwarded_from(address) == ("198.51.100.7", "https://box.example/lab")


def test_forwarded_headers_from_anyone_else_are_ignored():
    assert forwarded_from("203.0.113.1") == ("203.0.113.1", "http://localhost:8080/lab")


def test_the_public_url_applies_except_on_an_unprefixed_port():
    settings = Settings(public_url="https://box.example/lab", base_path="/lab")
    assert external_url(http_scope(), settings) == "https://box.example/lab"
    assert external_url(http_scope() | {UNPREFIXED: True}, settings) == "http://localhost:8080"


@pytest.mark.parametrize(("url", "base_path"), [("https://box.example/lab", ""), ("https://box.example", "/lab")])
def test_either_setting_gives_both_the_prefix(url, base_path):
    settings = reconcile_proxy_settings(Settings(public_url=url, base_path=base_path))
    assert (settings.public_url, settings.base_path) == ("https://box.example/lab", "/lab")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"public_url": "https://box.example/a", "base_path": "/b"}, "Set only one"),
        ({"public_url": "https://box.example/a%20b"}, "plain path"),
        ({"trusted_proxies": ("192.0.2.1",), "no_auth": True}, "--no-auth"),
    ],
)
def test_conflicting_proxy_settings_are_refused(settings, message):
    with pytest.raises(DeskboxError, match=message):
        reconcile_proxy_settings(Settings(**settings))
