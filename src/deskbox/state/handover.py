"""The stored state of a handover: whether the agent or a person controls a box's input."""

from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field

from .spec import Text

Person = Annotated[Text, Field(min_length=1, max_length=48)]
Message = Annotated[Text, Field(max_length=1000)]


class Handover(BaseModel):
    model_config = ConfigDict(frozen=True, use_attribute_docstrings=True)

    state: Literal["agent", "asked", "person"] = "agent"
    """Who has control. In `asked` the agent has it, and is waiting for a person."""
    message: str | None = None
    """The agent's request for help."""
    terminal: str | None = None
    """The terminal in which the agent wants that done."""
    person: str | None = None
    """Who has control, or who last gave it back."""
    note: str | None = None
    """The person's message when they gave control back."""
