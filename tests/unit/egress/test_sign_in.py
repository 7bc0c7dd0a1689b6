"""Which requests get a sign-in's access token."""

import pytest

from deskbox.egress.sign_in import SignInRules

RULES = SignInRules(
    urls=["https://api.test/v1/messages", "https://api.test/events/*", "GET https://api.test/settings"],
    token_url="https://auth.test/token",
    socket="",
    box_id="",
)


@pytest.mark.parametrize("line", ["POST /v1/messages", "POST /events/v2/batch:send", "GET /settings"])
def test_a_listed_url_gets_the_token(line):
    method, path = line.split()
    assert RULES.allows(method, "api.test", path)
    assert not RULES.allows(method, "auth.test", path)


@pytest.mark.parametrize(
    "line",
    [
        *("POST /settings", "POST /v1/messages/keys", "POST /keys", "POST /events/../keys", "POST /events//keys"),
        *("POST /events/%2e%2e/keys", "POST /events/a;/keys", "POST /events/a\\..\\..\\keys", "POST /events/a#"),
    ],
)
def test_another_url_or_a_path_that_could_lead_elsewhere_does_not(line):
    method, path = line.split()
    assert not RULES.allows(method, "api.test", path)
