"""From a client's request, by way of the owner's answer, to the code that it trades for a grant."""

import asyncio
import dataclasses
import secrets
import time

from mcp.server.auth.provider import AuthorizationCode, AuthorizationParams, construct_redirect_uri

from ...auth.grants import Grants, Issued
from ...auth.principal import Principal
from ...auth.tokens import digest_of
from ...base.errors import DeskboxError
from ...manager.manager import Boxes
from .clients import Client, Clients
from .expiring_cache import Recent

_MOST_WAITING = 1000
_REQUEST_SECONDS = 15 * 60
_CODE_SECONDS = 5 * 60


@dataclasses.dataclass(frozen=True)
class Asked:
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
    def __init__(self, boxes: Boxes) -> None:
        self.clients = Clients(boxes.store)
        self.grants = Grants(boxes.store, boxes.tokens)
        self._boxes = boxes
        self._strangers: Recent[Asked] = Recent(_MOST_WAITING, _REQUEST_SECONDS)
        self._familiar: Recent[Asked] = Recent(_MOST_WAITING, _REQUEST_SECONDS)
        """From an approved client, or seen by the owner. Kept apart, so that strangers cannot push them out."""
        self._approvals: Recent[_Approval] = Recent(_MOST_WAITING, _CODE_SECONDS)
        self._redeeming = asyncio.Lock()

    def ask(self, asked: Asked) -> str:
        request_id = secrets.token_urlsafe(18)
        (self._familiar if self.clients.is_approved(asked.client) else self._strangers).put(request_id, asked)
        return request_id

    def get(self, principal: Principal, request_id: str) -> Asked:
        principal.require_owner("answer a client's request for access")
        if asked := self._strangers.pop(request_id):
            self._familiar.put(request_id, asked)
        if (asked := self._familiar.get(request_id)) is None:
            raise DeskboxError("not_found", "This request was answered, or has expired. Connect again from the client.")
        return asked

    def box_name(self, principal: Principal, asked: Asked) -> str | None:
        names = {box.record.id: box.name for box in self._boxes.list(principal)}
        return asked.box and names.get(asked.box, asked.box)

    def deny(self, principal: Principal, request_id: str) -> str:
        """Gives the URL that tells the client."""
        asked = self.get(principal, request_id)
        self._familiar.pop(request_id)
        return _redirect(asked, error="access_denied", error_description="The owner declined.")

    async def approve(self, principal: Principal, request_id: str, reference: str | None) -> str:
        """Gives the URL that carries the code to the client."""
        asked = self.get(principal, request_id)
        if not (reference := reference or asked.box):
            raise DeskboxError("invalid_request", "Name the box that this client may use.")
        box = self._boxes.get(principal, reference)
        if asked.box and self._boxes.get(principal, asked.box) is not box:
            message = f"The client's URL is that of box {asked.box!r}. Choose that box, or give the client another URL."
            raise DeskboxError("invalid_request", message)
        self._familiar.pop(request_id)
        await self.clients.keep(asked.client)
        secret = secrets.token_urlsafe(32)
        code = AuthorizationCode(
            code=digest_of(secret),
            client_id=asked.client.client_id,
            expires_at=time.time() + _CODE_SECONDS,
            scopes=asked.params.scopes or [],
            **asked.params.model_dump(exclude={"state", "scopes"}),
        )
        self._approvals.put(code.code, _Approval(code, asked.client, principal, box.record.id))
        return _redirect(asked, code=secret)

    def code(self, secret: str) -> AuthorizationCode | None:
        approval = self._approvals.get(digest_of(secret))
        return approval.code if approval else None

    async def redeem(self, code: AuthorizationCode) -> Issued | None:
        """None if it is too late. A second use ends what the first one got, as either may be a thief's."""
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


def _redirect(asked: Asked, **answer: str) -> str:
    return construct_redirect_uri(str(asked.params.redirect_uri), **answer, state=asked.params.state, iss=asked.issuer)
