"""The OAuth flow: registration, consent, codes and tokens."""

import contextlib
from concurrent.futures import ThreadPoolExecutor

import httpx2
import pytest
from mcp.client.oauth import AuthorizationFailedError

from ..support.oauth import CALLBACK, OAuthClient, end_grace, error_of, query_of, sdk_auth
from ..support.server import ok, refused


@pytest.mark.anyio
async def test_a_denial_reaches_the_client_and_grants_nothing(server):
    before = ok(server.owner.get("/v1/tokens"))
    with pytest.raises(AuthorizationFailedError, match="access_denied"):
        await sdk_auth(server, "/mcp", [], approve=False).authorize()
    assert ok(server.owner.get("/v1/tokens")) == before


def test_only_the_owner_answers_and_only_once(server, box):
    chat = OAuthClient(server, client_name="Chat\u202e\nty")
    request = chat.ask(resource=f"{server.url}{box.path}/mcp?tools=core", scope="invented")
    approval = {"approve": True}
    assert chat.http.post(request, json=approval).status_code == 401
    refused(server.agent.get(request), 403, "forbidden")
    refused(server.agent.post(request, json=approval), 403, "forbidden")
    assert ok(server.owner.get(request))["client_name"] == "Chatty"
    assert box.id in refused(server.owner.post(request, json=approval | {"box": "default"}), 400, "invalid_request")
    told = query_of(ok(server.owner.post(request, json=approval))["redirect"])
    assert (told["state"], told["iss"]) == ("a b&c", server.url)
    refused(server.owner.post(request, json=approval), 404, "not_found")
    assert chat.is_valid(ok(chat.refresh(ok(chat.exchange_code(told["code"])), scope="invented")))
    assert "Name the box" in refused(server.owner.post(chat.ask(), json=approval), 400, "invalid_request")


def test_a_code_needs_its_verifier_client_and_redirect_and_a_replay_ends_the_grant(server):
    chat = OAuthClient(server)
    code = chat.code()
    assert error_of(chat.exchange_code(code, code_verifier="w" * 43)) == "invalid_grant"
    assert error_of(chat.exchange_code(code, redirect_uri="https://other.example/callback")) == "invalid_request"
    assert error_of(chat.exchange_code(code, client_secret="wrong"), 401) == "invalid_client"
    assert error_of(OAuthClient(server).exchange_code(code)) == "invalid_grant"
    tokens = ok(chat.exchange_code(code))
    assert chat.is_valid(tokens)
    assert error_of(chat.exchange_code(code)) == "invalid_grant"
    assert chat.is_revoked(tokens)


def test_a_faulty_request_is_redirected_nowhere(server):
    chat = OAuthClient(server)
    for changes, error in (
        ({"redirect_uri": "https://other.example/callback"}, "invalid_request"),
        ({"redirect_uri": "https://chat.example:8443/callback"}, "invalid_request"),
        ({"client_id": "https://chat.example/client.json"}, "invalid_request"),
        ({"code_challenge": ""}, "invalid_request"),
        ({"code_challenge_method": "plain"}, "invalid_request"),
        ({"state": "s" * 9000}, "invalid_request"),
        ({"response_type": "token"}, "unsupported_response_type"),
        ({"resource": "https://other.example/mcp"}, "invalid_target"),
    ):
        assert error_of(chat.authorize(**changes)) == error, changes


def test_malformed_input_is_the_clients_fault(server):
    chat, basic = OAuthClient(server), {"Authorization": "Basic !"}
    for response in (
        chat.http.post(
            "/oauth/register", content=b'{"redirect_uris": ["https://a.example"], "client_name": "\\ud800"}'
        ),
        chat.http.post("/oauth/token", json=chat.identity),
        chat.http.post("/oauth/token", content=b"client_id=%00%ff", headers=basic),
        chat.http.post("/oauth/token", data=chat.identity | {"grant_type": "refresh_token"}, files={"scope": b"a"}),
        chat.http.get("/.well-known/oauth-authorization-server", headers={"Host": "localhost:99999"}),
        chat.refresh({"refresh_token": "\0.\u00e9"}),
        chat.authorize(resource="http://["),
    ):
        assert response.status_code in (400, 401), response.text


def test_registration_takes_only_redirects_that_are_safe_to_follow(server):
    http = server.client(None)
    for uris in (
        ["javascript://chat.example/%0Aalert(1)"],
        [CALLBACK, " JavaScript:alert(1)"],
        ["data:text/html,hello"],
        ["http://chat.example/callback"],
        ["https://chat.example@other.example/"],
        [f"{CALLBACK}#part"],
        [CALLBACK] * 11,
    ):
        assert error_of(http.post("/oauth/register", json={"redirect_uris": uris})) == "invalid_redirect_uri", uris
    assert http.post("/oauth/register", json={"redirect_uris": [CALLBACK], "scope": "s" * 40_000}).status_code == 413
    chat = OAuthClient(server, redirect_uris=["http://127.0.0.1:1", "cursor://chat.example/back"])
    for uri, host in (("http://127.0.0.1:2", "127.0.0.1"), ("cursor://chat.example/back", "cursor://chat.example")):
        assert ok(server.owner.get(chat.ask(redirect_uri=uri)))["redirect_host"] == host


def test_a_refresh_token_works_once_and_for_its_own_client(server):
    chat, other = (OAuthClient(server, token_endpoint_auth_method="none") for _ in range(2))
    first = chat.grant()
    assert error_of(other.refresh(first)) == "invalid_grant"
    ok(other.post("revoke", token=first["refresh_token"]))
    second = ok(chat.refresh(first))
    assert chat.is_valid(first), "requests on their way still carry it"
    end_grace(server)
    third = ok(chat.refresh(second))
    assert error_of(chat.refresh(first)) == "invalid_grant"
    assert chat.is_revoked(third)
    assert not chat.is_valid(second)


def test_parallel_refreshes_all_get_tokens_that_last_and_a_late_one_ends_the_grant(server):
    chat = OAuthClient(server)
    first = chat.grant()
    with ThreadPoolExecutor(4) as pool:
        answers = [ok(response) for response in pool.map(chat.refresh, [first] * 4)]
    answers += [ok(chat.refresh(answers[0])), ok(chat.refresh(first))]
    assert len({(each["access_token"], each["refresh_token"]) for each in answers}) == 1
    assert chat.is_valid(answers[0])
    end_grace(server)
    later = ok(chat.refresh(answers[0]))
    assert (later["refresh_token"] == answers[0]["refresh_token"], chat.is_valid(later)) == (False, True)
    end_grace(server)
    assert error_of(chat.refresh(answers[0])) == "invalid_grant"
    assert chat.is_revoked(later)


def test_a_grant_ends_whole_by_the_owner_the_client_or_its_box(server, box):
    chat = OAuthClient(server, client_name="Listed Chat")
    tokens = ok(chat.refresh(chat.grant(box.name)))
    (line,) = (line for line in server.cli("token", "ls").stdout.splitlines() if "Listed Chat" in line)
    assert line.split()[1:3] == ["box", box.id]
    assert server.cli("token", "revoke", line.split()[0]).returncode == 0
    assert chat.is_revoked(tokens)
    for kind in ("access_token", "refresh_token"):
        tokens = chat.grant(box.name)
        ok(chat.post("revoke", token=tokens[kind]))
        assert chat.is_revoked(tokens)
    tokens, code = chat.grant(box.name), chat.code(box.name)
    ok(box.request("DELETE"))
    assert chat.is_revoked(tokens)
    assert error_of(chat.exchange_code(code)) == "invalid_grant"


def test_a_flood_evicts_only_unapproved_clients(server):
    known, watched, stranger = OAuthClient(server), OAuthClient(server), OAuthClient(server)
    tokens = known.grant()
    again, on_screen, unseen = known.ask(), watched.ask(), stranger.ask()
    ok(server.owner.get(on_screen))
    for _ in range(1000):
        flooder = ok(stranger.http.post("/oauth/register", json={"redirect_uris": [CALLBACK]}))
        stranger.ask(client_id=flooder["client_id"])
    assert "add it again" in stranger.authorize().text
    refused(server.owner.get(unseen), 404, "not_found")
    assert known.is_valid(ok(known.refresh(tokens)))
    for chat, request in ((known, again), (watched, on_screen), (OAuthClient(server), None)):
        assert chat.is_valid(ok(chat.exchange_code(chat.code(request=request))))


def test_a_page_on_any_site_can_get_a_token_but_not_consent(server):
    chat, site = OAuthClient(server), {"Origin": "https://chat.example"}
    for method, path in (("GET", "/.well-known/oauth-authorization-server"), ("POST", "/oauth/token")):
        asking = {"Access-Control-Request-Method": method, "Access-Control-Request-Headers": "mcp-protocol-version"}
        response = chat.http.options(path, headers=site | asking)
        assert (response.status_code, response.headers["access-control-allow-origin"]) == (200, "*")
    chat.http.headers.update(site)
    assert chat.exchange_code(chat.code()).raise_for_status().headers["access-control-allow-origin"] == "*"
    refused(server.owner.post(chat.ask(), json={"approve": True, "box": "default"}, headers=site), 403, "forbidden")
    refused(chat.http.post("/oauth/token", headers={"Host": "other.example"}), 403, "forbidden")


def test_a_token_with_a_lifetime_ends_with_its_open_requests_and_what_it_made(server):
    made = ok(server.owner.post("/v1/tokens", json={"lifetime_seconds": 1}))
    brief = server.client(made["token"])
    child = ok(brief.post("/v1/tokens", json={"box": "default"}))
    with brief.stream("GET", "/sse") as stream, contextlib.suppress(httpx2.RemoteProtocolError):
        stream.raise_for_status().read()
    for token in (made, child):
        assert server.client(token["token"]).get("/v1/boxes").status_code == 401
        assert token["id"] not in server.owner.get("/v1/tokens").text
