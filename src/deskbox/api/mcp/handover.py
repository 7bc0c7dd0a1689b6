"""`AskPerson` for an agent inside the box. Its user already reads its terminal, so what it asks for is on a screen."""

from pydantic import Field

from ...box.box import Box
from ...state.records import Handover, Message
from ..dashboard.links import help_link
from .shell import MAX_WAIT_SECONDS
from .tool import Caller, ToolModel, tool


class AskArguments(ToolModel):
    message: Message | None = None
    """What they should do. Leave it out to wait."""
    wait_seconds: float = Field(MAX_WAIT_SECONDS, ge=0)
    withdraw: bool = False


def describe_answer(caller: Caller, box: Box, handover: Handover) -> str | None:
    """Returns AskPerson's result, or None while nobody has answered."""
    if handover.state == "agent":
        box.control.deliver_note(caller.principal)  # this result has it
        back = f"{handover.person} gave control back" if handover.person else "you have control"
        return f"state=agent ({back})" + (f"\nnote: {handover.note}" if handover.note else "")
    if handover.state == "person":
        return f"state=person ({handover.person} has control)\nCall AskPerson with no message to wait on."
    return None


@tool("AskPerson", read_only=False)
async def ask_person(caller: Caller, args: AskArguments) -> str:
    """Ask your user to take over the box's browser or desktop, say to sign in, and wait until they give control back.
    For a plain question, just ask them."""
    box = caller.box(None)
    if args.withdraw:
        await box.control.withdraw()
    elif args.message:
        await box.control.ask(args.message, None)
    # A new request returns at once: a person at the agent's terminal learns of it only when the agent tells them.
    should_wait = not (args.message or args.withdraw)
    handover = await box.control.wait(min(args.wait_seconds, MAX_WAIT_SECONDS) if should_wait else 0)
    if answer := describe_answer(caller, box, handover):
        return answer
    return (
        "state=asked (nobody has answered yet)\n"
        f"Tell your user what you need, and to take control at {help_link(caller.url, box)} "
        f"(`deskbox open {box.name}` on their machine signs them in there). Then call AskPerson with no message to "
        "wait. If they answer in the conversation instead, call it with withdraw."
    )
