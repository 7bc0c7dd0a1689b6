"""The OAuth routes: metadata, those that a client calls without a token, and those by which the owner answers it."""

from collections.abc import Awaitable, Callable
from typing import cast
from urllib.parse import parse_qsl, urlsplit

from fastapi import APIRouter, Request
from mcp.server.auth.handlers.authorize import AuthorizationHandler
from mcp.server.auth.handlers.metadata import MetadataHandler, ProtectedResourceMetadataHandler
from mcp.server.auth.handlers.register import RegistrationHandler
from mcp.server.auth.handlers.revoke import RevocationHandler
from mcp.server.auth.handlers.token import TokenHandler
from mcp.server.auth.settings import ClientRegistrationOptions
from mcp.server.transport_security import RequestBodyLimitMiddleware
from mcp.shared.auth import OAuthMetadata, ProtectedResourceMetadata
from starlette.middleware.cors import CORSMiddleware
from starlette.responses import JSONResponse, Response
from starlette.routing import Route, request_response

from ...base.errors import DeskboxError
from ...state.spec import Label, StrictModel
from ..http.oauth_urls import RESOURCE_METADATA, WELL_KNOWN, is_resource, issuer_url
from ..routing.context import Body, boxes_of, principal_of
from .clients import Authenticator, host_of
from .consents import Consents
from .provider import Provider

_MAX_BODY_BYTES = 32 << 10

_CLIENT_METHODS = ["none", "client_secret_post", "client_secret_basic"]


class ConsentRequest(Body):
    client_name: str
    """The name that the client gave itself. It is not verified."""
    redirect_host: str
    """The host that will receive the authorization code."""
    box: str | None
    """The box that the client's URL names, if it names one."""


class ConsentDecision(StrictModel):
    approve: bool
    box: Label | None = None
    """Default: the one that the client's URL names."""


class ConsentRedirect(Body):
    redirect: str
    """Send the browser here."""


def _consents_of(request: Request) -> Consents:
    if not hasattr(request.app.state, "consents"):
        request.app.state.consents = Consents(boxes_of(request))
    return cast(Consents, request.app.state.consents)


def _provider_of(request: Request) -> Provider:
    settings = boxes_of(request).settings
    return Provider(_consents_of(request), settings, issuer_url(request.scope, settings))


async def _resource_metadata(request: Request) -> Response:
    base, route = _issuer_and_route(request)
    metadata = {"resource": base + route, "authorization_servers": [base], "resource_name": "Deskbox"}
    return await ProtectedResourceMetadataHandler(ProtectedResourceMetadata.model_validate(metadata)).handle(request)


async def _server_metadata(request: Request) -> Response:
    """Serves the authorization server's metadata, also after a resource's path, where some clients look for it."""
    base, _ = _issuer_and_route(request)
    return await MetadataHandler(_metadata(base)).handle(request)


async def _openid_metadata(request: Request) -> Response:
    """Serves the metadata in OpenID's form, which is the only one that clients look for under a path prefix."""
    base, _ = _issuer_and_route(request)
    # The format requires these, though we sign nothing.
    required = {
        "jwks_uri": f"{base}/oauth/keys",
        "subject_types_supported": ["public"],
        "id_token_signing_alg_values_supported": [],
    }
    return JSONResponse(_metadata(base).model_dump(mode="json", exclude_none=True) | required)


async def _keys(request: Request) -> Response:
    return JSONResponse({"keys": []})


def _issuer_and_route(request: Request) -> tuple[str, str]:
    settings, route = boxes_of(request).settings, request.path_params["rest"]
    if not request.scope["root_path"]:  # at the host's root, the prefix comes after the well-known part
        route = route.removeprefix(settings.base_path)
    if not is_resource(route, settings):
        endpoint = settings.base_path + settings.mcp_path
        raise DeskboxError("not_found", f"That is not the path of an MCP endpoint. Use one, such as {endpoint}.")
    return issuer_url(request.scope, settings), route


def _metadata(base: str) -> OAuthMetadata:
    return OAuthMetadata.model_validate(
        {
            "issuer": base,
            "authorization_endpoint": f"{base}/oauth/authorize",
            "token_endpoint": f"{base}/oauth/token",
            "registration_endpoint": f"{base}/oauth/register",
            "revocation_endpoint": f"{base}/oauth/revoke",
            "grant_types_supported": ["authorization_code", "refresh_token"],
            "token_endpoint_auth_methods_supported": _CLIENT_METHODS,
            "revocation_endpoint_auth_methods_supported": _CLIENT_METHODS,
            "code_challenge_methods_supported": ["S256"],
            "authorization_response_iss_parameter_supported": True,
        }
    )


async def _register(request: Request) -> Response:
    response = await RegistrationHandler(_provider_of(request), ClientRegistrationOptions()).handle(request)
    response.headers["Cache-Control"] = "no-store"
    return response


async def _authorize(request: Request) -> Response:
    provider = _provider_of(request)
    if await provider.get_client(request.query_params.get("client_id", "")) is None:
        advice = "This client is not registered here. Remove the connection from it, and add it again."
        return JSONResponse({"error": "invalid_request", "error_description": advice}, 400)
    response = await AuthorizationHandler(provider).handle(request)
    location = response.headers.get("location")
    if location is None or location.startswith(provider.consent_view):
        return response
    # Anyone can register any site, so redirecting with an error would let our links lead there without the owner.
    query = dict(parse_qsl(urlsplit(location).query))
    return JSONResponse({name: query.get(name) for name in ("error", "error_description")}, 400)


async def _token(request: Request) -> Response:
    provider = _provider_of(request)
    return cast(Response, await TokenHandler(provider, Authenticator(provider)).handle(request))


async def _revoke(request: Request) -> Response:
    provider = _provider_of(request)
    return await RevocationHandler(provider, Authenticator(provider)).handle(request)


def _cors_route(method: str, path: str, handler: Callable[[Request], Awaitable[Response]]) -> Route:
    app = RequestBodyLimitMiddleware(request_response(handler), _MAX_BODY_BYTES)
    return Route(path, CORSMiddleware(app, ["*"], [method], ["*"]), methods=[method, "OPTIONS"])


router = APIRouter(
    tags=["oauth"],
    routes=[
        _cors_route("GET", RESOURCE_METADATA + "{rest:path}", _resource_metadata),
        _cors_route("GET", WELL_KNOWN + "oauth-authorization-server{rest:path}", _server_metadata),
        _cors_route("GET", WELL_KNOWN + "openid-configuration{rest:path}", _openid_metadata),
        _cors_route("GET", "/oauth/keys", _keys),
        _cors_route("POST", "/oauth/register", _register),
        _cors_route("POST", "/oauth/token", _token),
        _cors_route("POST", "/oauth/revoke", _revoke),
        Route("/oauth/authorize", _authorize),
    ],
)


@router.get("/v1/oauth/requests/{request_id}")
async def get_oauth_request(request: Request, request_id: str) -> ConsentRequest:
    """Get which client is asking for access. Owner only."""
    consents, principal = _consents_of(request), principal_of(request)
    pending = consents.get(principal, request_id)
    return ConsentRequest(
        client_name=pending.client.client_name,
        redirect_host=host_of(pending.params.redirect_uri),
        box=consents.box_name(principal, pending),
    )


@router.post("/v1/oauth/requests/{request_id}")
async def answer_oauth_request(request: Request, request_id: str, body: ConsentDecision) -> ConsentRedirect:
    """Give the client access to one box, or decline. Owner only."""
    consents, principal = _consents_of(request), principal_of(request)
    if body.approve:
        return ConsentRedirect(redirect=await consents.approve(principal, request_id, body.box))
    return ConsentRedirect(redirect=consents.deny(principal, request_id))
