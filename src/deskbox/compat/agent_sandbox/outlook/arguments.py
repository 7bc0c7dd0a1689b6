"""The arguments by which Agent Sandbox's Outlook routes and tools identify an email."""

from typing import Annotated, Self

from pydantic import AliasChoices, BaseModel, ConfigDict, Field, model_validator

from ....state.spec import SystemText

Limit = Annotated[int, Field(ge=0, le=1000)]
SearchText = Annotated[SystemText, Field(min_length=1, max_length=1000)]


class OptionalMail(BaseModel):
    model_config = ConfigDict(use_attribute_docstrings=True)

    index: int | None = Field(None, ge=0, lt=1000)
    """The position in your last list or search, from 0."""
    conv_id: SearchText | None = Field(None, validation_alias=AliasChoices("conv_id", "convId"))
    """A listed convId, in place of index. It does not shift."""


class Mail(OptionalMail):
    @model_validator(mode="after")
    def _is_named(self) -> Self:
        if self.index is None and self.conv_id is None:
            raise ValueError("give index or conv_id")
        return self


class MailMove(Mail):
    folder: SearchText
    """The folder's name or the start of it, in any case."""
