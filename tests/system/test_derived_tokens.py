"""What a token was used to make ends with that token."""

import contextlib

import pytest
from websockets.exceptions import ConnectionClosed
from websockets.sync.client import connect

from deskbox.auth.tokens import digest_of
from deskbox.base import sqlite
from deskbox.state.database import MIGRATIONS

from ..support import previews
from ..support.beds import DEADLINE
from ..support.oauth import OAuthClient, error_of
from ..support.server import ok, refused


def sign_in_code(client):
    return ok(client.post("/v1/sessions/links"))["url"].rpartition("code=")[2]


def redeem(server, code):
    return server.client(None).post("/v1/sessions/redeem", json={"code": code})


def session_of(server, client):
    return server.client(ok(redeem(server, sign_in_code(client)))["token"])


def made_by(server, client, **body):
    return server.client(ok(client.post("/v1/tokens", json=body))["token"])


def working(*clients):
    return [client.get("/v1/boxes").is_success for client in clients]


def test_replacing_the_owners_token_ends_its_sessions_links_and_connections(new_server):
    server = new_server().start()
    session, spare = session_of(server, server.owner), made_by(server, server.owner, role="owner")
    derived = session, session_of(server, session), spare, session_of(server, spare)
    granted, chat = made_by(server, session), OAuthClient(server)
    codes, oauth_code, grant = [sign_in_code(server.owner), sign_in_code(session)], chat.code(), chat.grant()
    preview = ok(session.post("/v1/ports", json={"port": 8000}))["url"]
    assert previews.get(preview).status_code != 401
    headers = {"Authorization": session.headers["authorization"]}
    with connect(f"ws{server.url[4:]}/v1/overview", additional_headers=headers, proxy=None) as socket:
        ok(server.owner.delete("/v1/tokens/owner"))
        assert working(*derived) == [False] * 4
        with pytest.raises(ConnectionClosed):
            list(iter(lambda: socket.recv(DEADLINE), None))
    for code in codes:
        refused(redeem(server, code), 403, "forbidden")
    assert previews.get(preview).status_code == 401
    assert error_of(chat.exchange_code(oauth_code)) == "invalid_grant"
    assert (working(granted), chat.is_valid(grant)) == ([True], True)

    later = session_of(server, server.client((server.home / "owner.token").read_text().strip()))
    server.stop()
    server.env["MCP_ADDR"] = server.url.removeprefix("http://")
    server.start()
    assert working(later, *derived) == [True, False, False, False, False]


def test_a_token_that_is_changed_between_two_starts_ends_what_it_made(new_server):
    server = new_server().start()
    server.env["MCP_ADDR"] = server.url.removeprefix("http://")
    made = session_of(server, server.owner), made_by(server, server.agent, box="default"), made_by(server, server.owner)
    for changes, left in (
        ({"DESKBOX_OWNER_TOKEN": "another-owner-token"}, [False, True, True]),
        ({"DESKBOX_OWNER_TOKEN": server.owner_token, "MCP_AUTH_TOKEN": "another-agent-token"}, [False, False, True]),
    ):
        server.stop()
        server.env |= changes
        server.start()
        assert working(*made) == left


def test_an_upgrade_ends_the_sessions_whose_maker_is_unknown_and_no_other_token(new_server):
    server = new_server()
    server.home.mkdir(0o700)
    rows = [("a", "owner", "dashboard", 1e12), ("b", "owner", "ci", None), ("agent.c", "box", "", None)]
    with contextlib.closing(sqlite.connect(server.home / "state.db", MIGRATIONS[:1], ())) as database:
        for token_id, role, name, end in rows:
            values = token_id, digest_of(token_id), role, name, end
            database.execute("INSERT INTO tokens VALUES (?, ?, ?, NULL, ?, 1, ?, NULL, '')", values)
    server.start()
    assert working(*(server.client(row[0]) for row in rows)) == [False, True, True]
