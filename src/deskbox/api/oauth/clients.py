"""Registered OAuth clients. Anyone can register, so a client is stored only once the owner has approved it."""

import base64
import contextlib
import hmac
from urllib.parse import unquote

from mcp.server.auth.middleware.client_auth import AuthenticationError, ClientAuthenticator
from mcp.server.auth.provider import RegistrationError
from mcp.shared.auth import InvalidRedirectUriError, OAuthClientInformationFull
from pydantic import AnyUrl
from starlette.requests import Request

from ...auth.tokens import digest_of
from ...state.database import Store
from .expiring_cache import ExpiringCache

_MAX_UNAPPROVED = 1000
_UNAPPROVED_SECONDS = 7 * 86400
_MAX_REDIRECTS = 10
_MAX_REDIRECT_CHARS = 1000
_MAX_NAME_CHARS = 80
_LOOPBACK = ("localhost", "127.0.0.1", "[::1]")
# Other programs' schemes must be reversed domain names (RFC 8252), which none that a browser runs itself is.
_EDITOR_SCHEMES = ("cursor", "vscode", "vscode-insiders")


class Client(OAuthClientInformationFull):
    """A registered client. `Authenticator` checks its secret, since the SDK would need that in the clear."""

    token_endpoint_auth_method: str | None = "none"
    client_name: str
    secret_digest: str | None = None

    def validate_scope(self, requested_scope: str | None) -> list[str] | None:
        """Accepts any scopes. A grant is always one whole box, and clients ask for scopes of their own invention."""
        return (requested_scope or "").split()

    def validate_redirect_uri(self, redirect_uri: AnyUrl | None) -> AnyUrl:
        if redirect_uri is None:
            return super().validate_redirect_uri(None)
        if _is_safe(redirect_uri) and _match_key(redirect_uri) in map(_match_key, self.redirect_uris or ()):
            return redirect_uri
        raise InvalidRedirectUriError("The client did not register this redirect_uri. Register again, with it.")


class Clients:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._unapproved: ExpiringCache[Client] = ExpiringCache(_MAX_UNAPPROVED, _UNAPPROVED_SECONDS)

    def register(self, info: OAuthClientInformationFull) -> None:
        redirects = info.redirect_uris or []
        if len(redirects) > _MAX_REDIRECTS or not all(map(_is_safe, redirects)):
            raise RegistrationError(
                "invalid_redirect_uri",
                f"Give at most {_MAX_REDIRECTS} redirect URIs of up to {_MAX_REDIRECT_CHARS} characters, with no user "
                "or fragment. Each must be https, http to loopback, or have a scheme like com.example.app.",
            )
        # The owner reads the name, so it cannot hold line breaks or marks that reorder text.
        name = "".join(filter(str.isprintable, info.client_name or "")).strip()[:_MAX_NAME_CHARS]
        client = Client(
            client_id=info.client_id,
            client_name=name or host_of(redirects[0])[:_MAX_NAME_CHARS],
            redirect_uris=redirects,
            secret_digest=info.client_secret and digest_of(info.client_secret),
        )
        info.grant_types = client.grant_types  # the response says what applies: every client may refresh
        self._unapproved.put(client.client_id, client)

    async def get(self, client_id: str) -> Client | None:
        if client := self._unapproved.get(client_id):
            return client
        rows = await self._store.execute("SELECT client FROM oauth_clients WHERE id = ?", [client_id])
        return Client.model_validate_json(rows[0]["client"]) if rows else None

    def is_approved(self, client: Client) -> bool:
        return self._unapproved.get(client.client_id) is None

    async def save_approved(self, client: Client) -> None:
        """Stores an approved client permanently, since it comes back with the same id after its grant has ended."""
        values = [client.client_id, client.model_dump_json(exclude_defaults=True)]
        await self._store.execute("INSERT OR IGNORE INTO oauth_clients VALUES (?, ?)", values)
        self._unapproved.pop(client.client_id)


class Authenticator(ClientAuthenticator):
    """Checks a client's secret against its stored digest."""

    async def authenticate_request(self, request: Request) -> OAuthClientInformationFull:
        client = await super().authenticate_request(request)
        assert isinstance(client, Client)
        expected = client.secret_digest
        if expected and not hmac.compare_digest(expected, digest_of(await _client_secret(request))):
            raise AuthenticationError("The client_secret is missing or wrong. Send the one that registration gave.")
        return client


def host_of(redirect: AnyUrl) -> str:
    """Returns where the code goes, for the owner to judge, with any custom scheme, whose host alone would mislead."""
    return str(redirect.host) if redirect.scheme in ("http", "https") else f"{redirect.scheme}://{redirect.host or ''}"


async def _client_secret(request: Request) -> str:
    """Returns the client's secret from the header or the form. Not every client uses the method it registered."""
    scheme, _, credentials = request.headers.get("authorization", "").partition(" ")
    if scheme == "Basic":
        with contextlib.suppress(ValueError):
            return unquote(base64.b64decode(credentials).decode().partition(":")[2])
    return str((await request.form()).get("client_secret", ""))


def _is_safe(uri: AnyUrl) -> bool:
    if uri.username or uri.password or uri.fragment is not None or len(str(uri)) > _MAX_REDIRECT_CHARS:
        return False
    if uri.scheme == "http":
        return uri.host in _LOOPBACK
    return uri.scheme in ("https", *_EDITOR_SCHEMES) or "." in uri.scheme


def _match_key(uri: AnyUrl) -> object:
    """Returns the parts of a redirect URI that must match. A loopback port need not: programs pick any free one."""
    return uri.scheme, uri.host, None if uri.scheme == "http" else uri.port, uri.path or "/", uri.query
