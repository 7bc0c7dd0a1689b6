import json

import pytest

from deskbox.agents.redaction import without_credentials


@pytest.mark.parametrize(
    "document",
    [
        {"args": ["-y", "mcp-mysql", "--read-only"], "env": {"MYSQL_PASSWORD": "Summer2026!"}},
        {"credentials": {"prod": "Summer2026!"}},
        {"args": ["--password", "Summer2026!"]},
        {"args": ["postgres://me:Summer2026!@db/shop"]},
        {"headers": {"Authorization": "Bearer Summer2026!"}},
    ],
)
def test_a_credential_is_replaced_and_named(document):
    hidden = []
    assert "Summer" not in json.dumps(without_credentials(document, hidden, []))
    assert len(hidden) == 1


@pytest.mark.parametrize(
    "document",
    [
        {"options": {"apiKey": "{env:ANTHROPIC_API_KEY}"}, "headers": {"Authorization": "Bearer ${GITHUB_TOKEN}"}},
        {"auth0": {"command": "npx", "args": ["--no-auth", "--port", "80"], "timeout": 5}},
        {"gateway": {"env_key": "GATEWAY_KEY"}, "keybinds": {"session_new": "ctrl+n"}},
    ],
)
def test_what_is_no_credential_stays(document):
    assert without_credentials(document, [], [["keybinds"]]) == document
