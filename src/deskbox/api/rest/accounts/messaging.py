"""The routes that work the same for every account, and the outbox's routes."""

from typing import Annotated, Literal

from fastapi import APIRouter, Header, Query, Request, Response
from pydantic import ConfigDict, Field

from ....accounts.accounts import AccountInfo
from ....accounts.approved_recipients import ApprovedRecipient
from ....accounts.channel import Channel
from ....accounts.models import UNTRUSTED, Chat, Conversation, Message, Outgoing
from ....accounts.outbox import TIMEOUT, Send
from ....accounts.web.channel import MarkerReport, WebChannel
from ....accounts.web.selectors import override_file
from ....base.errors import DeskboxError
from ....base.settings import Account
from ....state.spec import Label, StrictModel, SystemText
from ...routing.context import Body, accounts_of, principal_of

router = APIRouter(prefix="/v1", tags=["accounts"])

Limit = Annotated[int, Query(ge=1, le=1000)]
Wait = Annotated[float, Query(ge=0, le=300)]
SearchText = Annotated[SystemText, Query(min_length=1, max_length=1000)]


class UntrustedContent(Body):
    """The base of a response that holds other people's text, with a warning against prompt injection."""

    untrusted: str = UNTRUSTED


class AccountList(Body):
    accounts: list[AccountInfo]


class ChatList(UntrustedContent):
    chats: list[Chat]


class ChatHistory(Conversation, UntrustedContent):
    pass


class SearchResults(UntrustedContent):
    messages: list[Message]


class SendBody(Outgoing):
    model_config = ConfigDict(extra="forbid")

    idempotency_key: Label | None = None
    """Or the header Idempotency-Key. A retry with the same key is not sent again."""


class SendList(Body):
    sends: list[Send]


class DecisionBody(StrictModel):
    note: SystemText = Field(default="", max_length=2000)
    """For `deny`: a note for the agent."""
    always: bool = False
    """For `approve`: also let agents send to its new recipients from now on."""


class ApprovedRecipientList(Body):
    recipients: list[ApprovedRecipient]


class WebApp(Body):
    name: str
    url: str


class WebApps(Body):
    box: str
    apps: list[WebApp]


class SelectorReport(MarkerReport):
    selectors: dict[str, str]
    override_file: str


def _channel(request: Request, account: Account) -> Channel:
    return accounts_of(request).best(principal_of(request), account)


@router.get("/accounts")
async def list_accounts(request: Request) -> AccountList:
    """List the accounts that this token may use, with their rules. This starts nothing."""
    return AccountList(accounts=await accounts_of(request).describe(principal_of(request)))


@router.get("/accounts/{account}/chats")
async def list_chats(request: Request, account: Account, limit: Limit = 20, unread_only: bool = False) -> ChatList:
    """List an account's chats, newest first."""
    return ChatList(chats=await _channel(request, account).chats(limit, unread_only=unread_only))


@router.get("/accounts/{account}/messages")
async def read_chat(request: Request, account: Account, chat: SearchText, limit: Limit = 20) -> ChatHistory:
    """Get the latest messages of a chat, by its id, number or name, oldest first."""
    return ChatHistory(**vars(await _channel(request, account).read(chat, limit)))


@router.get("/accounts/{account}/search")
async def search_messages(request: Request, account: Account, query: SearchText, limit: Limit = 20) -> SearchResults:
    """Find the messages that contain these words."""
    return SearchResults(messages=await _channel(request, account).search(query, limit))


@router.post("/accounts/{account}/send", responses={202: {"model": Send}})
async def send_message(
    request: Request,
    response: Response,
    account: Account,
    body: SendBody,
    wait: Wait = TIMEOUT,
    idempotency_key: Annotated[Label | None, Header()] = None,
) -> Send:
    """Send a message: 200 once it is sent, and 202 if it is still held or in progress after `wait` seconds."""
    if body.idempotency_key and idempotency_key not in (None, "", body.idempotency_key):
        raise DeskboxError("invalid_request", "The header and the body have different idempotency keys. Give one.")
    outgoing, key = Outgoing(**body.model_dump(exclude={"idempotency_key"})), body.idempotency_key or idempotency_key
    channel = _channel(request, account)
    send = await accounts_of(request).outbox.send(principal_of(request), channel, outgoing, key, wait)
    if send.state in ("held", "sending"):
        response.status_code = 202
        return send
    return send.require_sent()


@router.get("/sends")
async def list_sends(request: Request) -> SendList:
    """List the held sends, then the latest, up to 100. An agent sees only its own."""
    return SendList(sends=await accounts_of(request).outbox.recent(principal_of(request)))


@router.get("/sends/{send_id}")
async def get_send(request: Request, send_id: str, wait: Wait = 0) -> Send:
    """Get a send, after waiting up to `wait` seconds for it to be neither held nor in progress."""
    return await accounts_of(request).outbox.get(principal_of(request), send_id, wait)


@router.post("/sends/{send_id}/{decision}")
async def decide(
    request: Request, send_id: str, decision: Literal["approve", "deny"], body: DecisionBody | None = None
) -> Send:
    """`approve` or `deny` a held send. Owner only."""
    outbox, principal, body = accounts_of(request).outbox, principal_of(request), body or DecisionBody()
    if decision == "approve":
        return await outbox.approve(principal, send_id, always=body.always)
    if body.always:
        raise DeskboxError("invalid_request", "A denial covers one send. Leave out `always`.")
    return await outbox.deny(principal, send_id, body.note)


@router.get("/approved-recipients")
async def list_approved_recipients(request: Request) -> ApprovedRecipientList:
    """List the recipients that were approved with `always`. Owner only."""
    return ApprovedRecipientList(recipients=accounts_of(request).outbox.approved.list(principal_of(request)))


@router.delete("/approved-recipients/{approval_id}", status_code=204)
async def forget_approved_recipient(request: Request, approval_id: str) -> None:
    """Forget an approved recipient, so that sends to them wait again. Owner only."""
    await accounts_of(request).outbox.approved.forget(principal_of(request), approval_id)


def _web_apps(request: Request) -> dict[str, WebChannel]:
    principal_of(request).require_owner("examine the web apps")
    return {name: each for name, each in accounts_of(request).channels.items() if isinstance(each, WebChannel)}


@router.get("/web-apps")
async def list_web_apps(request: Request) -> WebApps:
    """List the web apps to sign in to, and the box that they run in. Owner only."""
    apps = [WebApp(name=name, url=app.table().url) for name, app in _web_apps(request).items()]
    return WebApps(box=accounts_of(request).settings.accounts_box, apps=apps)


@router.post("/web-apps/{app}/examine")
async def examine(request: Request, app: str) -> SelectorReport:
    """Check which of a web app's selectors still match its page. Owner only."""
    apps = _web_apps(request)
    if (found := apps.get(app) or apps.get(f"{app}-web")) is None:
        raise DeskboxError("not_found", f"There is no web app {app[:40]!r}. There are: {', '.join(apps)}.")
    file = str(override_file(found.settings, found.name))
    return SelectorReport(**vars(await found.check_markers()), selectors=found.table().markers, override_file=file)
