"""How Outlook's routes and tools name a mail."""

from typing import Annotated, Self

from pydantic import AliasChoices, BaseModel, ConfigDict, Field, model_validator

from ....state.spec import SystemText

Limit = Annotated[int, Field(ge=0, le=1000)]
Words = Annotated[SystemText, Field(min_length=1, max_length=1000)]


class MaybeMail(BaseModel):
    model_config = ConfigDict(use_attribute_docstrings=True)

    index: int | None = Field(None, ge=0, lt=1000)
    """From 0, in your last list or search."""
    conv_id: Words | None = Field(None, validation_alias=AliasChoices("conv_id", "convId"))
    """A listed convId, in place of index. It does not shift."""


class Mail(MaybeMail):
    @model_validator(mode="after")
    def _is_named(self) -> Self:
        if self.index is None and self.conv_id is None:
            raise ValueError("give index or conv_id")
        return self


class MailMove(Mail):
    folder: Words
    """Its name or the start of it, in any case."""
