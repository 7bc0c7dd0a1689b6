import base64

import pytest

from deskbox.egress.secrets import Secret

SECRET = Secret(value="real", placeholder="fake", hosts=["a.test"])


@pytest.mark.parametrize(
    ("header", "sent"),
    [(b"authorization", b"real"), (b"x-api-key", b"real"), (b"user-agent", b"fake"), (b"x-amz-meta-token", b"fake")],
)
def test_only_credential_headers_get_the_value(header, sent):
    assert SECRET.substitute(header, b"fake") == sent


def test_the_value_goes_inside_basic_authentication():
    given, sent = (b"Basic " + base64.b64encode(pair) for pair in (b"me:fake", b"me:real"))
    assert SECRET.substitute(b"authorization", given) == sent


def test_named_headers_replace_the_default_ones():
    secret = Secret(value="real", placeholder="fake", hosts=["a.test"], headers=["x-own"])
    assert [secret.substitute(name, b"fake") for name in (b"x-own", b"authorization")] == [b"real", b"fake"]
