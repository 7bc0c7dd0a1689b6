"""Parsing the server's responses into models."""

from typing import TypeVar

import pydantic

from ..base.errors import DeskboxError
from .rest import format_validation_error


class ResponseModel(pydantic.BaseModel):
    """The base of every response model. Fields that a newer server adds are ignored."""

    model_config = pydantic.ConfigDict(frozen=True, defer_build=True, extra="ignore")


ModelT = TypeVar("ModelT", bound=ResponseModel)
ScalarT = TypeVar("ScalarT", bound=str | int)


def parse_response(model: type[ModelT], fields: object) -> ModelT:
    try:
        return model.model_validate(fields)
    except pydantic.ValidationError as error:
        problem = error.errors()[0]
        raise _unexpected(format_validation_error([model.__name__, *problem["loc"]], problem["msg"])) from None


def parse_list(model: type[ModelT], items: list[object]) -> list[ModelT]:
    return [parse_response(model, item) for item in items]


def parse_field(kind: type[ScalarT], key: str, fields: object) -> ScalarT:
    if isinstance(fields, dict) and isinstance(value := fields.get(key), kind):
        return value
    raise _unexpected(f"{key}: should be of the type {kind.__name__}")


def _unexpected(detail: str) -> DeskboxError:
    message = f"The server's response is not as expected ({detail}). Use an SDK of the server's version."
    return DeskboxError("internal", message)
