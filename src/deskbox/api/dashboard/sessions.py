"""Signing in to the dashboard. A session is an owner token, which signing out revokes."""

import time

from fastapi import APIRouter, Request, Response
from pydantic import Field

from ...state.spec import Label, Strict
from ..routing.context import Body, base_url_of, boxes_of, principal_of
from .links import LINK_SECONDS, SignInCodes, sign_in_link

router = APIRouter(prefix="/v1/sessions", tags=["dashboard"])

SESSION_SECONDS = 30 * 86400


class LinkBody(Strict):
    view: str = Field(default="/", pattern=r"^/[A-Za-z0-9_./%?&=-]*$", max_length=2000)
    """Such as /boxes/default/browser."""


class Link(Body):
    url: str
    expires_at: float


class RedeemBody(Strict):
    code: Label


class Session(Body):
    id: str
    token: str


@router.post("/links", status_code=201)
async def make_link(request: Request, body: LinkBody | None = None) -> Link:
    """Create a link that signs a browser in as the owner, once and within ten minutes. Owner only."""
    code = SignInCodes.of(boxes_of(request).tokens).issue(principal_of(request))
    url = sign_in_link(base_url_of(request), (body or LinkBody()).view, code)
    return Link(url=url, expires_at=time.time() + LINK_SECONDS)


@router.post("/redeem", include_in_schema=False)
async def redeem(request: Request, response: Response, body: RedeemBody) -> Session | None:
    """Exchanges a sign-in code for a token.

    A browser that is signed in already keeps its token, so that tokens do not pile up.
    """
    tokens, caller = boxes_of(request).tokens, request.scope["principal"]
    issuer = SignInCodes.of(tokens).spend(body.code)
    if caller and caller.role == "owner":
        return None
    response.headers["Cache-Control"] = "no-store"
    token = await tokens.create(issuer, "owner", None, "dashboard", lifetime=SESSION_SECONDS)
    return Session(id=token.id, token=token.token)
