"""Error messages for pydantic's validation errors."""

import contextlib
from collections.abc import Collection, Iterator

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from .errors import DeskboxError


@contextlib.contextmanager
def validating(subject: str = "") -> Iterator[None]:
    """Reports a validation error in its block as an invalid request, worded by `first_problem`."""
    try:
        yield
    except ValidationError as error:
        raise DeskboxError("invalid_request", first_problem(error, subject)) from None


def first_problem(error: ValidationError, subject: str = "") -> str:
    """Formats the first problem as "field: what is wrong.", with `subject` if no single field is at fault."""
    problem = _problems(error)[0]
    field = ".".join(map(str, problem["loc"]))[:200] or subject
    text = reason(problem["msg"])[:500].removesuffix(".")
    return f"{field}: {text}." if field else f"{text}."


def first_problem_in_secret(error: ValidationError, fields: Collection[str], subject: str) -> str:
    """Like `first_problem`, but names only one of `fields`, since any other key in the input could be a secret."""
    problem = _problems(error)[0]
    field = next((name for name in fields if (name,) == problem["loc"][:1]), subject)
    return f"{field}: {reason(problem['msg'])}."


def all_problems(error: ValidationError) -> str:
    """Returns "field: what is wrong" for each problem, separated by semicolons."""
    problems = (f"{'.'.join(map(str, problem['loc']))}: {reason(problem['msg'])}" for problem in _problems(error))
    return "; ".join(problems)[:1000].encode(errors="replace").decode()


def _problems(error: ValidationError) -> list[ErrorDetails]:
    return error.errors(include_url=False, include_input=False)  # of JSON, each would get its own copy


def reason(message: str) -> str:
    """Returns pydantic's message without the prefix that it puts before a validator's own words."""
    return message.removeprefix("Value error, ")
