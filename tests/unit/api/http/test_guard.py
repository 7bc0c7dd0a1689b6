"""The guard's checks of Host, Origin, path prefix, token and size."""

import asyncio
import base64
from types import SimpleNamespace

import pytest

from deskbox.api.http.guard import Guard
from deskbox.auth.principal import Principal
from deskbox.base.settings import Settings

from .support import accept_all, http_scope, status_of

AGENT = Principal("agent", "agent")
TOKEN = {"authorization": "Bearer good"}


def guard(**settings):
    tokens = SimpleNamespace(on_revoke=[], identify={"good": AGENT}.get)
    return Guard(accept_all, Settings(**settings), tokens)


def status(app, scope):
    return asyncio.run(status_of(app, scope))


@pytest.mark.parametrize(
    ("host", "expected"),
    [
        ("localhost:8080", 200),
        ("LOCALHOST.", 200),
        ("[::1]:8080", 200),
        ("box.example", 200),
        ("a.lab.example", 200),
        ("notlab.example", 403),
        ("localhost.other.example", 403),
        ("[", 403),
    ],
)
def test_only_localhost_addresses_and_allowed_hosts_are_served(host, expected):
    assert status(guard(allowed_hosts=("box.example", "*.lab.example")), http_scope(host=host, **TOKEN)) == expected


def test_without_allowed_hosts_only_loopback_checks_the_host():
    assert status(guard(), http_scope(host="other.example", **TOKEN)) == 403
    assert status(guard(), http_scope(host="other.example", server=("192.0.2.1", 8080), **TOKEN)) == 200


@pytest.mark.parametrize(
    ("origin", "expected"),
    [
        ("http://localhost:8080", 200),
        ("https://app.example", 200),
        ("http://localhost:3000", 403),
        ("https://app.example.other.example", 403),
        ("null", 403),
    ],
)
def test_only_the_same_origin_and_allowed_origins_are_served(origin, expected):
    assert status(guard(allowed_origins=("https://App.example/",)), http_scope(origin=origin, **TOKEN)) == expected


def test_a_health_check_may_use_any_host_unless_a_page_makes_it():
    assert status(guard(), http_scope("/healthz", host="other.example")) == 200
    assert status(guard(), http_scope("/healthz", host="other.example", origin="http://other.example")) == 403


def test_the_prefix_is_required_and_stripped():
    scope = http_scope("/lab/api/v1/boxes/", **TOKEN)
    assert status(guard(base_path="/lab"), scope) == 200
    assert (scope["root_path"], scope["route_path"]) == ("/lab", "/v1/boxes")
    assert status(guard(base_path="/lab"), http_scope("/laboratory/v1/boxes", **TOKEN)) == 404


def test_a_token_comes_in_the_header_or_as_a_subprotocol():
    scope = http_scope() | {"subprotocols": ["deskbox.token." + base64.urlsafe_b64encode(b"good").decode().rstrip("=")]}
    assert status(guard(), scope) == 200
    assert scope["principal"] is AGENT
    assert status(guard(), http_scope()) == 401
    assert status(guard(), http_scope(authorization="Bearer bad")) == 401


@pytest.mark.parametrize("headers", [{"x_forwarded_for": "192.0.2.1"}, {"sec_fetch_site": "cross-site"}])
def test_no_auth_does_not_cover_proxies_or_other_sites(headers):
    assert status(guard(no_auth=True), http_scope()) == 200
    assert status(guard(no_auth=True), http_scope(**headers)) == 403


def test_an_upload_has_a_larger_limit_than_other_bodies():
    app, size = guard(max_body_mb=1, max_upload_mb=2), str((1 << 20) + 1)
    assert status(app, http_scope("/v1/files/write", content_length=size, **TOKEN)) == 413
    assert status(app, http_scope("/v1/files/upload", content_length=size, **TOKEN)) == 200
