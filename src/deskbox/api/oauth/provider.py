"""The provider behind the MCP SDK's OAuth handlers, which parse requests and check redirects, PKCE and ownership."""

import re

from mcp.server.auth import provider as sdk
from mcp.shared.auth import OAuthClientInformationFull as ClientInfo
from mcp.shared.auth import OAuthToken

from ...auth.grants import IssuedTokens
from ...base.settings import Settings
from ..http import oauth_urls
from .clients import Client
from .consents import AuthorizationRequest, Consents

_SHA256 = re.compile(r"[A-Za-z0-9_-]{43}")
_MAX_PARAMETER_CHARS = 8192


class Provider(sdk.OAuthAuthorizationServerProvider[sdk.AuthorizationCode, sdk.RefreshToken, sdk.AccessToken]):
    """The OAuth provider. One is created for each request, since `base`, the server's own URL, can depend on it."""

    def __init__(self, consents: Consents, settings: Settings, base: str) -> None:
        self.consent_view = f"{base}/#/consent/"
        self._base = base
        self._consents = consents
        self._settings = settings

    async def get_client(self, client_id: str) -> Client | None:
        return await self._consents.clients.get(client_id)

    async def register_client(self, client_info: ClientInfo) -> None:
        self._consents.clients.register(client_info)

    async def authorize(self, client: ClientInfo, params: sdk.AuthorizationParams) -> str:
        assert isinstance(client, Client)
        if not _SHA256.fullmatch(params.code_challenge):
            raise sdk.AuthorizeError("invalid_request", "Send as code_challenge an unpadded base64url SHA-256 digest.")
        if len(params.model_dump_json()) > _MAX_PARAMETER_CHARS:
            raise sdk.AuthorizeError("invalid_request", "The request is too long. Shorten its state or scope.")
        route = oauth_urls.resource_route(params.resource, self._base, self._settings) if params.resource else ""
        if route is None:
            raise sdk.AuthorizeError(
                "invalid_target",
                f"The resource is not an MCP endpoint under {self._base}. Give the client one that is, "
                "or set DESKBOX_PUBLIC_URL to the address by which clients know this server.",
            )
        request = AuthorizationRequest(client, params, self._base, oauth_urls.box_in_route(route))
        return self.consent_view + self._consents.submit(request)

    async def load_authorization_code(
        self, client: ClientInfo, authorization_code: str
    ) -> sdk.AuthorizationCode | None:
        return self._consents.code(authorization_code)

    async def exchange_authorization_code(
        self, client: ClientInfo, authorization_code: sdk.AuthorizationCode
    ) -> OAuthToken:
        issued = await self._consents.redeem(authorization_code)
        return _token_response(issued, "This code was used before, or what it granted is gone.")

    async def load_refresh_token(self, client: ClientInfo, refresh_token: str) -> sdk.RefreshToken | None:
        if (grant := await self._consents.grants.of_refresh_token(refresh_token)) is None:
            return None
        scopes = grant.scope.split()
        return sdk.RefreshToken(token=refresh_token, client_id=grant.client_id, scopes=scopes, subject=grant.token_id)

    async def exchange_refresh_token(
        self, client: ClientInfo, refresh_token: sdk.RefreshToken, scopes: list[str]
    ) -> OAuthToken:
        issued = await self._consents.grants.refresh(refresh_token.token)
        return _token_response(issued, "This refresh token was used before, or has expired, so its grant has ended.")

    async def load_access_token(self, token: str) -> sdk.AccessToken | None:
        if (grant := await self._consents.grants.of_access_token(token)) is None:
            return None
        scopes = grant.scope.split()
        return sdk.AccessToken(token=token, client_id=grant.client_id, scopes=scopes, subject=grant.token_id)

    async def revoke_token(self, token: sdk.AccessToken | sdk.RefreshToken) -> None:
        assert token.subject is not None
        await self._consents.grants.end(token.subject)


def _token_response(issued: IssuedTokens | None, failure_reason: str) -> OAuthToken:
    if issued is None:
        raise sdk.TokenError("invalid_grant", f"{failure_reason} Connect again.")
    return OAuthToken(
        access_token=issued.access_token, refresh_token=issued.refresh_token, expires_in=issued.expires_in
    )
