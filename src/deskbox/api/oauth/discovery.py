"""The OAuth metadata documents, from which a client learns how to get a token."""

from mcp.server.auth.handlers.metadata import MetadataHandler, ProtectedResourceMetadataHandler
from mcp.shared.auth import OAuthMetadata, ProtectedResourceMetadata
from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from ...base.errors import DeskboxError
from ..http.oauth_urls import is_resource, issuer_url
from ..routing.context import boxes_of

_CLIENT_METHODS = ["none", "client_secret_post", "client_secret_basic"]


async def resource_metadata(request: Request) -> Response:
    base, route = _issuer_and_route(request)
    metadata = {"resource": base + route, "authorization_servers": [base], "resource_name": "Deskbox"}
    return await ProtectedResourceMetadataHandler(ProtectedResourceMetadata.model_validate(metadata)).handle(request)


async def server_metadata(request: Request) -> Response:
    """Serves the authorization server's metadata, also after a resource's path, where some clients look for it."""
    base, _ = _issuer_and_route(request)
    return await MetadataHandler(_metadata(base)).handle(request)


async def openid_metadata(request: Request) -> Response:
    """Serves the metadata in OpenID's form, which is the only one that clients look for under a path prefix."""
    base, _ = _issuer_and_route(request)
    # The format requires these, though we sign nothing.
    required = {
        "jwks_uri": f"{base}/oauth/keys",
        "subject_types_supported": ["public"],
        "id_token_signing_alg_values_supported": [],
    }
    return JSONResponse(_metadata(base).model_dump(mode="json", exclude_none=True) | required)


async def keys(request: Request) -> Response:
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
