"""Making and revoking tokens."""

from fastapi import APIRouter, Request

from ...auth.principal import Principal, Role
from ...auth.tokens import NewToken, TokenInfo
from ...base.errors import DeskboxError
from ...base.settings import Account
from ...manager.capacity import QuotaInfo
from ...manager.quotas import Quota, require_agent
from ...state.spec import Label, Seconds, Strict
from ..routing.context import Body, boxes_of, principal_of

router = APIRouter(prefix="/v1/tokens", tags=["tokens"])


class TokenBody(Strict):
    role: Role | None = None
    """Default: `box` if a box is named, else `agent`."""
    box: Label | None = None
    name: Label = ""
    lifetime_seconds: Seconds | None = None
    """After this long it ends as if revoked. Default: never."""
    accounts: list[Account] = []
    """For a box token, which otherwise reaches none. Only the owner grants them."""
    quota: Quota | None = None
    """For an agent token."""


class TokenList(Body):
    tokens: list[TokenInfo]


@router.post("", status_code=201)
async def create_token(request: Request, body: TokenBody) -> NewToken:
    """The owner can make any kind, and an agent one for a single box."""
    boxes, principal = boxes_of(request), principal_of(request)
    role = body.role or ("box" if body.box else "agent")
    if (role == "box") != bool(body.box):
        raise DeskboxError("invalid_request", "Name a box for a box token, and for no other kind.")
    if body.accounts and not body.box:
        raise DeskboxError("invalid_request", "Only a box token takes accounts. Other tokens have them all.")
    if body.quota:
        require_agent(role)
    box_id = boxes.get(principal, body.box).record.id if body.box else None
    made = await boxes.tokens.create(principal, role, box_id, body.name, body.lifetime_seconds, accounts=body.accounts)
    if body.quota:
        await boxes.room.set_quota(principal, Principal(role, made.id), body.quota)
    return made


@router.get("")
async def list_tokens(request: Request) -> TokenList:
    """Without their secrets."""
    return TokenList(tokens=boxes_of(request).tokens.list(principal_of(request)))


@router.delete("/{token_id}", status_code=204)
async def revoke_token(request: Request, token_id: str) -> None:
    """Also revokes the tokens that it made, and closes its open requests. `owner` and `agent` get new secrets."""
    await boxes_of(request).tokens.revoke(principal_of(request), token_id)


@router.get("/{token_id}/quota")
async def read_quota(request: Request, token_id: str) -> QuotaInfo:
    """What its boxes may add up to, and do. `self` is the caller's token; any other is for the owner."""
    boxes = boxes_of(request)
    return boxes.room.describe(boxes.tokens.holder(principal_of(request), token_id))


@router.put("/{token_id}/quota")
async def set_quota(request: Request, token_id: str, quota: Quota) -> QuotaInfo:
    """Replace an agent token's quota. Its boxes stay, even if they are now too many. For the owner."""
    boxes, principal = boxes_of(request), principal_of(request)
    holder = boxes.tokens.holder(principal, token_id)
    await boxes.room.set_quota(principal, holder, quota)
    return boxes.room.describe(holder)
