"""Routes that pair, connect and disconnect native WhatsApp."""

from fastapi import APIRouter, Request

from ....accounts.whatsapp.channel import WhatsApp
from ....accounts.whatsapp.supervisor import Pairing
from ....state.spec import Label, Strict
from ...routing.context import accounts_of, principal_of

router = APIRouter(prefix="/v1/whatsapp", tags=["whatsapp"])


class PairingRequest(Strict):
    phone: Label | None = None
    """To get a code to type on this phone, instead of a QR code."""
    again: bool = False
    """Drop the present pairing first."""


def whatsapp_of(request: Request) -> WhatsApp:
    return accounts_of(request).channel(principal_of(request), WhatsApp)


@router.get("/pairing")
async def get_pairing(request: Request) -> Pairing:
    """The state of native WhatsApp, with the present code while it is pairing. For the owner."""
    return whatsapp_of(request).pairing(principal_of(request))


@router.post("/pairing")
async def pair(request: Request, body: PairingRequest | None = None) -> Pairing:
    """Starts pairing, unless a phone is linked, and waits up to 20 s for the first code. For the owner."""
    body = body or PairingRequest()
    return await whatsapp_of(request).up(principal_of(request), body.phone, again=body.again)


@router.delete("/pairing")
async def unlink(request: Request) -> Pairing:
    """Unlinks the phone. The history is kept. For the owner."""
    return await whatsapp_of(request).log_out(principal_of(request))


@router.post("/up")
async def up(request: Request) -> Pairing:
    """Connects, now and whenever the server starts. For the owner."""
    return await whatsapp_of(request).up(principal_of(request))


@router.post("/down")
async def down(request: Request) -> Pairing:
    """Disconnects. The pairing and the history are kept. For the owner."""
    return await whatsapp_of(request).down(principal_of(request))
