"""Who has a box's keyboard."""

from typing import Literal

from pydantic import BaseModel, ConfigDict


class Handover(BaseModel):
    model_config = ConfigDict(frozen=True, use_attribute_docstrings=True)

    state: Literal["agent", "asked", "person"] = "agent"
    """Who has control; `asked` is the agent's, while it waits for a person."""
    message: str | None = None
    """What the agent asked for."""
    person: str | None = None
    """Who has control, or who last gave it back."""
    note: str | None = None
    """What they said then."""
