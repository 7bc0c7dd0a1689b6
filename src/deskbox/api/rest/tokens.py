"""Routes that create and revoke tokens, and set their quotas."""

from fastapi import APIRouter, Request

from ...auth.principal import Principal, Role
from ...auth.tokens import NewToken, TokenInfo
from ...base.errors import DeskboxError
from ...base.settings import Account
from ...manager.capacity import Quota, QuotaInfo, require_agent
from ...state.spec import Label, Seconds, StrictModel
from ..routing.context import Body, boxes_of, principal_of

router = APIRouter(prefix="/v1/tokens", tags=["tokens"])


class TokenBody(StrictModel):
    role: Role | None = None
    """Default: `box` if a box is named, else `agent`."""
    box: Label | None = None
    name: Label = ""
    lifetime_seconds: Seconds | None = None
    """The token expires after this long. Default: never."""
    accounts: list[Account] = []
    """The accounts that a box token may use; by default none. Only the owner grants them."""
    quota: Quota | None = None
    """For an agent token."""


class TokenList(Body):
    tokens: list[TokenInfo]


@router.post("", status_code=201)
async def create_token(request: Request, body: TokenBody) -> NewToken:
    """Create a token. The owner can create any kind, and an agent one for a single box."""
    boxes, principal = boxes_of(request), principal_of(request)
    role = body.role or ("box" if body.box else "agent")
    if (role == "box") != bool(body.box):
        raise DeskboxError("invalid_request", "Name a box for a box token, and for no other kind.")
    if body.accounts and not body.box:
        raise DeskboxError("invalid_request", "Only a box token takes accounts. Other tokens have them all.")
    if body.quota:
        require_agent(role)
    box_id = boxes.get(principal, body.box).record.id if body.box else None
    token = await boxes.tokens.create(principal, role, box_id, body.name, body.lifetime_seconds, accounts=body.accounts)
    if body.quota:
        await boxes.capacity.set_quota(principal, Principal(role, token.id), body.quota)
    return token


@router.get("")
async def list_tokens(request: Request) -> TokenList:
    """List the tokens, without their secrets."""
    return TokenList(tokens=boxes_of(request).tokens.list(principal_of(request)))


@router.delete("/{token_id}", status_code=204)
async def revoke_token(request: Request, token_id: str) -> None:
    """Revoke a token and those that it created, and close its open requests. `owner` and `agent` get new secrets."""
    await boxes_of(request).tokens.revoke(principal_of(request), token_id)


@router.get("/{token_id}/quota")
async def read_quota(request: Request, token_id: str) -> QuotaInfo:
    """Get a token's quota and usage. `self` is the caller's token; only the owner can read any other."""
    boxes = boxes_of(request)
    return boxes.capacity.describe(boxes.tokens.holder(principal_of(request), token_id))


@router.put("/{token_id}/quota")
async def set_quota(request: Request, token_id: str, quota: Quota) -> QuotaInfo:
    """Replace an agent token's quota. Its boxes stay, even if they are now too many. Owner only."""
    boxes, principal = boxes_of(request), principal_of(request)
    holder = boxes.tokens.holder(principal, token_id)
    await boxes.capacity.set_quota(principal, holder, quota)
    return boxes.capacity.describe(holder)
