"""The OAuth routes: those that a client calls without a token, and those by which the owner approves or denies it."""

from collections.abc import Awaitable, Callable
from typing import cast
from urllib.parse import parse_qsl, urlsplit

from fastapi import APIRouter, Request
from mcp.server.auth.handlers.authorize import AuthorizationHandler
from mcp.server.auth.handlers.register import RegistrationHandler
from mcp.server.auth.handlers.revoke import RevocationHandler
from mcp.server.auth.handlers.token import TokenHandler
from mcp.server.auth.settings import ClientRegistrationOptions
from mcp.server.transport_security import RequestBodyLimitMiddleware
from starlette.middleware.cors import CORSMiddleware
from starlette.responses import JSONResponse, Response
from starlette.routing import Route, request_response

from ...state.spec import Label, Strict
from ..http.oauth_urls import RESOURCE_METADATA, WELL_KNOWN, issuer_url
from ..routing.context import Body, boxes_of, principal_of
from . import discovery
from .clients import Authenticator, host_of
from .consents import Consents
from .provider import Provider

_MAX_BODY_BYTES = 32 << 10


class ConsentRequest(Body):
    client_name: str
    """The name that the client gave itself. It is not verified."""
    redirect_host: str
    """The host that will receive the authorization code."""
    box: str | None
    """The box that the client's URL names, if it names one."""


class ConsentDecision(Strict):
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
        _cors_route("GET", RESOURCE_METADATA + "{rest:path}", discovery.resource_metadata),
        _cors_route("GET", WELL_KNOWN + "oauth-authorization-server{rest:path}", discovery.server_metadata),
        _cors_route("GET", WELL_KNOWN + "openid-configuration{rest:path}", discovery.openid_metadata),
        _cors_route("GET", "/oauth/keys", discovery.keys),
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
