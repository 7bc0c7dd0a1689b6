"""Rewriting the headers of a preview's requests and responses."""

import pytest

from deskbox.api.previews.headers import HeaderRewriter
from deskbox.api.previews.keys import Target

ORIGIN = b"https://3000-0123456789ab.preview.example"
NAMESPACE = b"deskbox-preview-3000-0123456789ab."


def rewriter(prefix=b"", cookies="own"):
    return HeaderRewriter(Target("3000", "0123456789ab"), ORIGIN, prefix, cookies, {"ours"}.__contains__, b"x-key")


def request_header(name, value, **options):
    return dict(rewriter(**options).request_headers([(name, value)])).get(name)


def response_header(name, value, **options):
    return dict(rewriter(**options).response_headers([(name, value)])).get(name)


@pytest.mark.parametrize(
    ("name", "value", "expected"),
    [
        (b"host", b"preview.example", b"localhost:3000"),
        (b"origin", ORIGIN, b"http://localhost:3000"),
        (b"origin", ORIGIN + b".other.example", ORIGIN + b".other.example"),
        (b"referer", ORIGIN + b"/page?a=1", b"http://localhost:3000/page?a=1"),
        (b"x-empty", b"", b""),
    ],
)
def test_the_program_is_addressed_as_localhost(name, value, expected):
    assert request_header(name, value) == expected


@pytest.mark.parametrize(
    ("name", "value", "expected"),
    [
        (b"authorization", b"Bearer ours", None),
        (b"authorization", b"Bearer dbx_revoked", None),
        (b"authorization", b"Bearer theirs", b"Bearer theirs"),
        (b"x-key", b"secret", None),
        (b"proxy-authorization", b"Basic YTpi", None),
        (b"referer", ORIGIN + b"/.deskbox/KEY/", None),
        (b"cookie", b"a=1; deskbox-preview-3000-0123456789ab=KEY; b=2", b"a=1; b=2"),
        (b"sec-websocket-protocol", b"deskbox.token.YQ, vite-hmr", b"vite-hmr"),
    ],
)
def test_only_the_programs_own_credentials_reach_the_box(name, value, expected):
    assert request_header(name, value) == expected


@pytest.mark.parametrize(
    ("cookies", "value", "expected"),
    [
        ("own", b"a=1; Domain=preview.example; Path=/", b"a=1; Path=/"),
        ("own", b"deskbox-preview-x=1", None),
        ("own", b"=deskbox-preview-x=1", None),
        ("shared", b"a=1; HttpOnly", NAMESPACE + b"a=1; HttpOnly"),
        ("shared", b"a=1", b"a=1"),
        ("none", b"a=1", None),
    ],
)
def test_a_cookie_stays_within_its_preview(cookies, value, expected):
    assert response_header(b"set-cookie", value, cookies=cookies) == expected


def test_a_namespaced_cookie_returns_only_to_its_own_port():
    cookies = NAMESPACE + b"a=1; deskbox-preview-4000-0123456789ab.b=2"
    assert request_header(b"cookie", cookies, cookies="shared") == b"a=1"


@pytest.mark.parametrize(
    ("location", "expected"),
    [
        (b"http://127.0.0.1:3000/next", ORIGIN + b"/key/next"),
        (b"/next", b"/key/next"),
        (b"http://localhost:30001/next", b"http://localhost:30001/next"),
        (b"//other.example/", b"//other.example/"),
    ],
)
def test_a_redirect_to_the_program_itself_stays_in_the_preview(location, expected):
    assert response_header(b"location", location, prefix=b"/key") == expected


def test_a_response_is_isolated_from_other_origins():
    assert dict(rewriter(prefix=b"/key").response_headers([]))[b"content-security-policy"] == b"sandbox"
    assert dict(rewriter().response_headers([]))[b"cross-origin-resource-policy"] == b"same-origin"
    assert response_header(b"cross-origin-resource-policy", b"cross-origin") == b"cross-origin"
    assert response_header(b"strict-transport-security", b"max-age=1") is None
