"""Who has a box's keyboard."""

from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field

from .spec import Text

Person = Annotated[Text, Field(min_length=1, max_length=48)]
Message = Annotated[Text, Field(max_length=1000)]


class Handover(BaseModel):
    model_config = ConfigDict(frozen=True, use_attribute_docstrings=True)

    state: Literal["agent", "asked", "person"] = "agent"
    """Who has control; `asked` is the agent's, while it waits for a person."""
    message: str | None = None
    """What the agent asked for."""
    terminal: str | None = None
    """Where it wants that done."""
    person: str | None = None
    """Who has control, or who last gave it back."""
    note: str | None = None
    """What they said then."""
