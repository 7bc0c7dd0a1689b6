"""The dashboard's single page and its static assets. They hold no secret, so they need no token."""

import html
import secrets
from pathlib import Path
from string import Template

from fastapi import APIRouter, Request
from starlette.responses import HTMLResponse, Response
from starlette.staticfiles import StaticFiles

_HERE = Path(__file__).parent
_PAGE = Template((_HERE / "page.html").read_text())
_ASSETS = StaticFiles(directory=_HERE / "assets")
_POLICY = (
    "default-src 'none'",
    "script-src 'self'",
    "style-src 'self' 'nonce-{nonce}'",  # xterm.js writes style sheets
    "img-src 'self' data: blob:",
    "connect-src 'self'",
    "frame-src http: https:",  # VS Code, whose origin depends on the box and on how we are reached
    "frame-ancestors 'none'",
    "base-uri 'none'",
    "form-action 'none'",
    # No string can become markup, even by a mistake of ours.
    "require-trusted-types-for 'script'",
    "trusted-types 'none'",
)

router = APIRouter(include_in_schema=False)


@router.api_route("/", methods=["GET", "HEAD"])
async def dashboard(request: Request) -> Response:
    return _page(request, "dashboard")


@router.api_route("/vnc", methods=["GET", "HEAD"])
@router.api_route("/vnc/vnc.html", methods=["GET", "HEAD"])
async def desktop(request: Request) -> Response:
    return _page(request, "vnc")


@router.api_route("/assets/{path:path}", methods=["GET", "HEAD"])
async def asset(request: Request, path: str) -> Response:
    response = await _ASSETS.get_response(path, request.scope)
    response.headers["Cache-Control"] = "no-cache"  # or an upgrade would mix old modules with new
    return response


@router.get("/favicon.ico")
async def icon(request: Request) -> Response:
    return await asset(request, "icon.svg")


def _page(request: Request, kind: str) -> Response:
    nonce = secrets.token_urlsafe(16)
    headers = {
        "Content-Security-Policy": "; ".join(_POLICY).format(nonce=nonce),
        "Cache-Control": "no-store",
        "Referrer-Policy": "no-referrer",
    }
    page = _PAGE.substitute(prefix=html.escape(request.scope["root_path"]), nonce=nonce, kind=kind)
    return HTMLResponse(page, headers=headers)
