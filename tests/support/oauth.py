"""The steps of an OAuth client, and of the owner who consents."""

import base64
import contextlib
import hashlib
import sqlite3
from urllib.parse import parse_qsl, urlsplit

import httpx2
from mcp.client.oauth import InMemoryOAuthStore, OAuthApp

from .beds import DEADLINE
from .server import ok

# No redirect is ever followed: the tests read it.
CALLBACK = "https://chat.example/callback"
VERIFIER = "v" * 43
CHALLENGE = base64.urlsafe_b64encode(hashlib.sha256(VERIFIER.encode()).digest()).decode().rstrip("=")


def consent_path(server, response):
    view, _, request_id = response.headers["location"].rpartition("/")
    assert (response.status_code, view) == (302, f"{server.url}/#/consent")
    return f"/v1/oauth/requests/{request_id}"


def query_of(url):
    return dict(parse_qsl(urlsplit(url).query))


def error_of(response, status=400):
    assert response.status_code == status, response.text
    return response.json()["error"]


def end_grace(server):
    """Makes every grant's last refresh a minute older."""
    with contextlib.closing(sqlite3.connect(server.home / "state.db", DEADLINE)) as database, database:
        database.execute("UPDATE oauth_grants SET rotated_at = rotated_at - 60")


def sdk_auth(server, path, shown, *, root_is_ours=True, **answer):
    """The MCP SDK's OAuth client, with an owner who records the consent request in `shown` and answers it."""

    async def consent(auth, challenge):
        started = await auth.start_authorization(challenge)
        request = consent_path(server, server.client(None).get(started.url))
        shown.append(ok(server.owner.get(request)))
        await auth.finish_authorization(ok(server.owner.post(request, json=answer))["redirect"])

    class Proxy(httpx2.AsyncHTTPTransport):
        async def handle_async_request(self, request):
            if root_is_ours or str(request.url).startswith(server.url):
                return await super().handle_async_request(request)
            return httpx2.Response(404)

    app = OAuthApp(
        "Chatty",
        store=InMemoryOAuthStore(),
        redirect_uri="https://chat.example/{issuer_hash}/callback",
        authorization_handler=consent,
        http_client_factory=lambda: httpx2.AsyncClient(transport=Proxy()),
    )
    return app.auth(server.url + path, user_id="someone")


class OAuthClient:
    """An OAuth client with a method for each step, so that a test can get one step wrong."""

    def __init__(self, server, **metadata):
        self.server, self.http = server, server.client(None)
        registered = ok(self.http.post("/oauth/register", json={"redirect_uris": [CALLBACK], **metadata}))
        self.identity = {name: registered[name] for name in ("client_id", "client_secret") if name in registered}

    def authorize(self, **changes):
        usual = {"response_type": "code", "redirect_uri": CALLBACK, "code_challenge": CHALLENGE, "state": "a b&c"}
        return self.http.get("/oauth/authorize", params={**usual, "client_id": self.identity["client_id"], **changes})

    def ask(self, **changes):
        return consent_path(self.server, self.authorize(**changes))

    def code(self, box="default", request=None):
        answered = ok(self.server.owner.post(request or self.ask(), json={"approve": True, "box": box}))
        return query_of(answered["redirect"])["code"]

    def post(self, route, **form):
        return self.http.post(f"{self.server.url}/oauth/{route}", data=self.identity | form)

    def exchange_code(self, code, **changes):
        usual = {"grant_type": "authorization_code", "code_verifier": VERIFIER, "redirect_uri": CALLBACK}
        return self.post("token", code=code, **usual | changes)

    def grant(self, box="default"):
        return ok(self.exchange_code(self.code(box)))

    def refresh(self, tokens, **changes):
        return self.post("token", grant_type="refresh_token", refresh_token=tokens["refresh_token"], **changes)

    def is_valid(self, tokens):
        headers = {"Authorization": f"Bearer {tokens['access_token']}"}
        return {200: True, 401: False}[self.http.get(f"{self.server.url}/v1/boxes", headers=headers).status_code]

    def is_revoked(self, tokens):
        return not self.is_valid(tokens) and error_of(self.refresh(tokens)) == "invalid_grant"
