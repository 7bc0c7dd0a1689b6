"""Routes that pair, connect and disconnect native WhatsApp."""

from fastapi import APIRouter, Request

from ....accounts.whatsapp.channel import WhatsApp
from ....accounts.whatsapp.supervisor import Pairing
from ....state.spec import Label, StrictModel
from ...routing.context import accounts_of, principal_of

router = APIRouter(prefix="/v1/whatsapp", tags=["whatsapp"])


class PairingRequest(StrictModel):
    phone: Label | None = None
    """To get a code to type on this phone, instead of a QR code."""
    again: bool = False
    """Drop the current pairing first."""


def whatsapp_of(request: Request) -> WhatsApp:
    return accounts_of(request).channel(principal_of(request), WhatsApp)


@router.get("/pairing")
async def get_pairing(request: Request) -> Pairing:
    """Get the state of native WhatsApp, with the current code while it is pairing. Owner only."""
    return whatsapp_of(request).pairing(principal_of(request))


@router.post("/pairing")
async def pair(request: Request, body: PairingRequest | None = None) -> Pairing:
    """Start pairing, unless a phone is linked, and wait up to 20 s for the first code. Owner only."""
    body = body or PairingRequest()
    return await whatsapp_of(request).up(principal_of(request), body.phone, again=body.again)


@router.delete("/pairing")
async def unlink(request: Request) -> Pairing:
    """Unlink the phone. The history is kept. Owner only."""
    return await whatsapp_of(request).log_out(principal_of(request))


@router.post("/up")
async def up(request: Request) -> Pairing:
    """Connect, now and whenever the server starts. Owner only."""
    return await whatsapp_of(request).up(principal_of(request))


@router.post("/down")
async def down(request: Request) -> Pairing:
    """Disconnect. The pairing and the history are kept. Owner only."""
    return await whatsapp_of(request).down(principal_of(request))
