"""The server's own URLs in OAuth: which ones are protected resources, and where their metadata is."""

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
_BOX_ENDPOINT = re.compile(r"/v1/boxes/([^/]+)/[^/]+")


def issuer_url(scope: Scope, settings: Settings) -> str:
    """Returns the server's URL, which is also the issuer. It is normalized, since clients compare it exactly."""
    try:
        return str(AnyHttpUrl(external_url(scope, settings))).rstrip("/")
    except ValidationError:
        message = "The Host header is not a valid host. Send this server's name in it."
        raise DeskboxError("invalid_request", message) from None


def is_resource(route: str, settings: Settings) -> bool:
    """Returns whether a path has the form of an MCP endpoint or is the root. It reveals no box's existence."""
    return route in ("", settings.mcp_path) or _ENDPOINT.fullmatch(route) is not None


def resource_route(resource: str, base: str, settings: Settings) -> str | None:
    """Returns the path of a resource's URL below `base`, or None if it is not one of this server's resources."""
    try:
        resource_url, base_url = AnyHttpUrl(resource), AnyHttpUrl(base)
    except ValidationError:
        return None
    path, prefix = (resource_url.path or "").rstrip("/"), (base_url.path or "").rstrip("/")
    is_same_origin = all(getattr(resource_url, part) == getattr(base_url, part) for part in ("scheme", "host", "port"))
    if not (is_same_origin and path.startswith(prefix)):
        return None
    route = path.removeprefix(prefix)
    return route if is_resource(route, settings) else None


def box_in_route(route: str) -> str | None:
    """Returns the id or name of the box that an endpoint's path is bound to, if any."""
    match = _BOX_ENDPOINT.fullmatch(route)
    return match[1] if match else None


def www_authenticate(scope: Scope, settings: Settings) -> str:
    """Returns the header of a 401. Its link is under the path prefix, since a proxy may forward nothing else."""
    route = scope["route_path"] if is_resource(scope["route_path"], settings) else ""
    link = quote(external_url(scope, settings) + RESOURCE_METADATA + route, safe=":/[]")
    return f'Bearer realm="deskbox", resource_metadata="{link}"'
