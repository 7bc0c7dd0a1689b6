"""Links into the dashboard: plain ones, and those that sign a person in once, with the routes for those."""

import secrets
import time
import weakref

from fastapi import APIRouter, Request, Response
from pydantic import Field

from ...auth.principal import Principal
from ...auth.tokens import Tokens, digest_of
from ...base.errors import DeskboxError
from ...box.box import Box
from ...state.spec import Label, StrictModel
from ..routing.context import Body, base_url_of, boxes_of, principal_of

LINK_SECONDS = 600
SESSION_SECONDS = 30 * 86400
"""The lifetime of a dashboard session. That is an owner token, which signing out revokes."""
_MAX_UNUSED_CODES = 100

router = APIRouter(prefix="/v1/sessions", tags=["dashboard"])


def help_link(base_url: str, box: Box) -> str:
    """Returns the dashboard's page for a box that needs help. An agent sees it, so it never holds a credential."""
    return f"{base_url}/#/boxes/{box.name}" + ("/terminal" if box.control.handover.terminal else "")


def sign_in_link(base_url: str, view: str, code: str) -> str:
    # A browser sends a fragment to no server, so it is in no proxy's log.
    return f"{base_url}/#{view}{'&' if '?' in view else '?'}code={code}"


class SignInCodes:
    """One-time sign-in codes. They are held in memory only, so a restart invalidates them."""

    def __init__(self) -> None:
        self._unused: dict[str, tuple[Principal, float]] = {}

    @classmethod
    def of(cls, tokens: Tokens) -> "SignInCodes":
        if tokens not in _codes:
            _codes[tokens] = cls()
            tokens.on_revoke.append(_codes[tokens]._revoke_issued_by)
        return _codes[tokens]

    def issue(self, issuer: Principal) -> str:
        issuer.require_owner("sign in to the dashboard")
        if len(self._unused) >= _MAX_UNUSED_CODES:
            del self._unused[next(iter(self._unused))]
        code = secrets.token_urlsafe(24)
        self._unused[digest_of(code)] = issuer, time.time() + LINK_SECONDS  # the wall clock, which runs on in a suspend
        return code

    def spend(self, code: str) -> Principal:
        """Uses up a code, and returns the principal that issued it."""
        issuer, expires_at = self._unused.pop(digest_of(code), (None, 0))
        if issuer is None or time.time() >= expires_at:
            raise DeskboxError("forbidden", "That link has been used or has expired. Run `deskbox open` for another.")
        return issuer

    def _revoke_issued_by(self, token_id: str) -> None:
        self._unused = {key: entry for key, entry in self._unused.items() if entry[0].token_id != token_id}


_codes: weakref.WeakKeyDictionary[Tokens, SignInCodes] = weakref.WeakKeyDictionary()


class LinkBody(StrictModel):
    view: str = Field(default="/", pattern=r"^/[A-Za-z0-9_./%?&=-]*$", max_length=2000)
    """Such as /boxes/default/browser."""


class Link(Body):
    url: str
    expires_at: float


class RedeemBody(StrictModel):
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
    """Exchanges a sign-in code for a token. A browser that is signed in keeps its own, so tokens do not pile up."""
    tokens, caller = boxes_of(request).tokens, request.scope["principal"]
    issuer = SignInCodes.of(tokens).spend(body.code)
    if caller and caller.role == "owner":
        return None
    response.headers["Cache-Control"] = "no-store"
    token = await tokens.create(issuer, "owner", None, "dashboard", lifetime=SESSION_SECONDS)
    return Session(id=token.id, token=token.token)
