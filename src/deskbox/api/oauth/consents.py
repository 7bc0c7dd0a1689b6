"""The consent flow: a client's authorization request, the owner's decision, and the code that the client redeems."""

import asyncio
import dataclasses
import secrets
import time

from mcp.server.auth.provider import AuthorizationCode, AuthorizationParams, construct_redirect_uri

from ...auth.grants import Grants, IssuedTokens
from ...auth.principal import Principal
from ...auth.tokens import digest_of
from ...base.errors import DeskboxError
from ...manager.manager import BoxManager
from .clients import Client, Clients
from .expiring_cache import ExpiringCache

_MAX_PENDING = 1000
_REQUEST_SECONDS = 15 * 60
_CODE_SECONDS = 5 * 60


@dataclasses.dataclass(frozen=True)
class AuthorizationRequest:
    client: Client
    params: AuthorizationParams
    issuer: str
    box: str | None
    """The id or name in the URL that the client connects to."""


@dataclasses.dataclass
class _Approval:
    code: AuthorizationCode
    client: Client
    approver: Principal
    box_id: str
    token_id: str | None = None
    """Set once the code has been used."""


class Consents:
    def __init__(self, boxes: BoxManager) -> None:
        self.clients = Clients(boxes.store)
        self.grants = Grants(boxes.store, boxes.tokens)
        self._boxes = boxes
        self._anonymous: ExpiringCache[AuthorizationRequest] = ExpiringCache(_MAX_PENDING, _REQUEST_SECONDS)
        self._trusted: ExpiringCache[AuthorizationRequest] = ExpiringCache(_MAX_PENDING, _REQUEST_SECONDS)
        """Requests from approved clients, or that the owner has seen. A flood of anonymous ones cannot evict these."""
        self._approvals: ExpiringCache[_Approval] = ExpiringCache(_MAX_PENDING, _CODE_SECONDS)
        self._redeeming = asyncio.Lock()
        boxes.tokens.on_revoke.append(self._withdraw_approvals)

    def submit(self, request: AuthorizationRequest) -> str:
        """Registers an authorization request, and returns its id."""
        request_id = secrets.token_urlsafe(18)
        (self._trusted if self.clients.is_approved(request.client) else self._anonymous).put(request_id, request)
        return request_id

    def get(self, principal: Principal, request_id: str) -> AuthorizationRequest:
        principal.require_owner("answer a client's request for access")
        if request := self._anonymous.pop(request_id):
            self._trusted.put(request_id, request)
        if (request := self._trusted.get(request_id)) is None:
            raise DeskboxError("not_found", "This request was answered, or has expired. Connect again from the client.")
        return request

    def box_name(self, principal: Principal, request: AuthorizationRequest) -> str | None:
        names = {box.record.id: box.name for box in self._boxes.list(principal)}
        return request.box and names.get(request.box, request.box)

    def deny(self, principal: Principal, request_id: str) -> str:
        """Declines a request, and returns the redirect URL that tells the client."""
        request = self.get(principal, request_id)
        self._trusted.pop(request_id)
        return _redirect(request, error="access_denied", error_description="The owner declined.")

    async def approve(self, principal: Principal, request_id: str, reference: str | None) -> str:
        """Approves a request, and returns the redirect URL that carries the code to the client."""
        request = self.get(principal, request_id)
        if not (reference := reference or request.box):
            raise DeskboxError("invalid_request", "Name the box that this client may use.")
        box = self._boxes.get(principal, reference)
        if request.box and self._boxes.get(principal, request.box) is not box:
            advice = "Choose that box, or give the client another URL."
            raise DeskboxError("invalid_request", f"The client's URL is that of box {request.box!r}. {advice}")
        self._trusted.pop(request_id)
        await self.clients.save_approved(request.client)
        secret = secrets.token_urlsafe(32)
        code = AuthorizationCode(
            code=digest_of(secret),
            client_id=request.client.client_id,
            expires_at=time.time() + _CODE_SECONDS,
            scopes=request.params.scopes or [],
            **request.params.model_dump(exclude={"state", "scopes"}),
        )
        self._approvals.put(code.code, _Approval(code, request.client, principal, box.record.id))
        return _redirect(request, code=secret)

    def code(self, secret: str) -> AuthorizationCode | None:
        approval = self._approvals.get(digest_of(secret))
        return approval.code if approval else None

    async def redeem(self, code: AuthorizationCode) -> IssuedTokens | None:
        """Exchanges a code for tokens, or returns None if it is no longer valid."""
        # A second use revokes what the first one got, since either may be a thief's.
        async with self._redeeming:
            if (approval := self._approvals.get(code.code)) is None:
                return None
            if approval.token_id:
                await self.grants.end(approval.token_id)
                return None
            approver, name = approval.approver, approval.client.client_name
            try:
                box_id = self._boxes.get(approver, approval.box_id).record.id
                issued = await self.grants.create(approver, box_id, code.client_id, name, " ".join(code.scopes))
            except DeskboxError as error:
                if error.code in ("box_not_found", "unauthorized"):
                    return None
                raise
            approval.token_id = issued.token_id
            return issued

    def _withdraw_approvals(self, token_id: str) -> None:
        """Invalidates the unused codes that a token approved. A used one stays, so that its reuse is still noticed."""
        self._approvals.discard_where(lambda each: each.approver.token_id == token_id and each.token_id is None)


def _redirect(request: AuthorizationRequest, **parameters: str) -> str:
    uri, state = str(request.params.redirect_uri), request.params.state
    return construct_redirect_uri(uri, **parameters, state=state, iss=request.issuer)
