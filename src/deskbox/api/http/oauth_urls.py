"""Our own URLs in OAuth: which are resources, and where their metadata is."""

import re
from urllib.parse import quote

from pydantic import AnyHttpUrl, ValidationError
from starlette.types import Scope

from ...base.errors import DeskboxError
from ...base.settings import Settings
from .forwarded import external_url

WELL_KNOWN = "/.well-known/"
RESOURCE_METADATA = f"{WELL_KNOWN}oauth-protected-resource"
# A client in a browser calls these from its own site. They act on what a request carries, never on who sent it.
OPEN_TO_ANY_ORIGIN = (WELL_KNOWN, "/oauth/")

_ENDPOINT = re.compile(r"(/[\w.-]{1,128}){0,3}/(mcp|sse)", re.ASCII)
_BOUND = re.compile(r"/v1/boxes/([^/]+)/[^/]+")


def base_of(scope: Scope, settings: Settings) -> str:
    """Our URL, and so the issuer, in one spelling: clients compare it letter by letter."""
    try:
        return str(AnyHttpUrl(external_url(scope, settings))).rstrip("/")
    except ValidationError:
        raise DeskboxError("invalid_request", "The Host header makes no URL. Send this server's name in it.") from None


def is_resource(route: str, settings: Settings) -> bool:
    """An MCP endpoint, or the server as a whole. Judged by shape, so that a stranger learns no box's name."""
    return route in ("", settings.mcp_path) or _ENDPOINT.fullmatch(route) is not None


def route_of(resource: str, base: str, settings: Settings) -> str | None:
    """None if the URL is not one of our resources."""
    try:
        theirs, ours = AnyHttpUrl(resource), AnyHttpUrl(base)
    except ValidationError:
        return None
    path, prefix = (theirs.path or "").rstrip("/"), (ours.path or "").rstrip("/")
    if (theirs.scheme, theirs.host, theirs.port) != (ours.scheme, ours.host, ours.port) or not path.startswith(prefix):
        return None
    route = path.removeprefix(prefix)
    return route if is_resource(route, settings) else None


def box_in(route: str) -> str | None:
    bound = _BOUND.fullmatch(route)
    return bound[1] if bound else None


def challenge(scope: Scope, settings: Settings) -> str:
    """A 401's WWW-Authenticate. Its link is under the prefix, which may be all that a proxy sends us."""
    route = scope["route_path"] if is_resource(scope["route_path"], settings) else ""
    link = quote(external_url(scope, settings) + RESOURCE_METADATA + route, safe=":/[]")
    return f'Bearer realm="deskbox", resource_metadata="{link}"'
