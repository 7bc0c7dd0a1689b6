"""Reading the server's answers into types."""

from typing import TypeVar

import pydantic

from ..base.errors import DeskboxError


class Answer(pydantic.BaseModel):
    """Fields that a newer server adds are ignored."""

    model_config = pydantic.ConfigDict(frozen=True, defer_build=True, extra="ignore")


Shape = TypeVar("Shape", bound=Answer)


def read_as(shape: type[Shape], fields: object) -> Shape:
    try:
        return shape.model_validate(fields)
    except pydantic.ValidationError as error:
        problem = error.errors()[0]
        where = ".".join(map(str, (shape.__name__, *problem["loc"])))
        message = f"The server's answer is not as expected ({where}: {problem['msg']}). Use an SDK of its version."
        raise DeskboxError("internal", message) from None
