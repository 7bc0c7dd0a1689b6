"""Parsing the server's responses into models."""

from typing import TypeVar

import pydantic

from ..base.errors import DeskboxError
from .rest import format_validation_error


class ResponseModel(pydantic.BaseModel):
    """The base of every response model. Fields that a newer server adds are ignored."""

    model_config = pydantic.ConfigDict(frozen=True, defer_build=True, extra="ignore")


ModelT = TypeVar("ModelT", bound=ResponseModel)


def parse_response(model: type[ModelT], fields: object) -> ModelT:
    try:
        return model.model_validate(fields)
    except pydantic.ValidationError as error:
        problem = error.errors()[0]
        detail = format_validation_error([model.__name__, *problem["loc"]], problem["msg"])
        message = f"The server's response is not as expected ({detail}). Use an SDK of the server's version."
        raise DeskboxError("internal", message) from None


def parse_list(model: type[ModelT], items: list[object]) -> list[ModelT]:
    return [parse_response(model, item) for item in items]
