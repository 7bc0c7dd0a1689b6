"""Routes that hand control of a box over between an agent and a person."""

from fastapi import APIRouter, Request
from pydantic import Field

from ...abilities.terminal.registry import Name
from ...state.records import Handover, Message, Person
from ...state.spec import StrictModel
from ..dashboard.links import help_link
from ..routing.context import WaitSeconds, base_url_of, box_of, principal_of, while_connected

per_box = APIRouter(prefix="/control", tags=["hand-over"])


class AskBody(StrictModel):
    message: Message = Field(min_length=1)
    terminal: Name | None = None
    """The terminal in which help is needed."""


class HelpRequest(Handover):
    url: str
    """Where to send the person. It holds no credential."""


class TakeBody(StrictModel):
    person: Person = "The owner"


class ReleaseBody(TakeBody):
    note: Message | None = None


@per_box.get("")
async def get_control(request: Request, wait: WaitSeconds = 0) -> Handover:
    """Get who has control, after waiting up to `wait` seconds for the agent to have it back."""
    with while_connected(request):
        return await box_of(request).control.wait(wait)


@per_box.post("/ask")
async def ask(request: Request, body: AskBody) -> HelpRequest:
    """Ask a person for help. `url` is the dashboard's page to send them to."""
    box = box_of(request)
    handover = await box.control.ask(body.message, body.terminal)
    return HelpRequest(**handover.model_dump(), url=help_link(base_url_of(request), box))


@per_box.delete("/ask")
async def withdraw(request: Request) -> Handover:
    """Withdraw the request for help, unless a person has taken over already."""
    return await box_of(request).control.withdraw()


@per_box.post("/take")
async def take(request: Request, body: TakeBody | None = None) -> Handover:
    """Take control, so that agents cannot change the box until it is released. Owner only."""
    return await box_of(request).control.take(principal_of(request), (body or TakeBody()).person)


@per_box.post("/release")
async def release(request: Request, body: ReleaseBody | None = None) -> Handover:
    """Give control back, with a note for the agent. Owner only."""
    body = body or ReleaseBody()
    return await box_of(request).control.release(principal_of(request), body.person, body.note)
