"""Putting a refused value into words."""

from collections.abc import Collection

from pydantic import ValidationError


def first_problem(error: ValidationError, whole: str = "") -> str:
    """As "field: what is wrong.", where `whole` stands in for the field if no single one is at fault."""
    problem = error.errors()[0]
    place = ".".join(map(str, problem["loc"]))[:200] or whole
    text = reason(problem["msg"])[:500].removesuffix(".")
    return f"{place}: {text}." if place else f"{text}."


def first_problem_in_secret(error: ValidationError, fields: Collection[str], whole: str) -> str:
    """Like `first_problem`, but names only one of `fields`, since any other key in the input could be a secret."""
    problem = error.errors()[0]
    place = next((name for name in fields if (name,) == problem["loc"][:1]), whole)
    return f"{place}: {reason(problem['msg'])}."


def all_problems(error: ValidationError) -> str:
    """Returns "field: what is wrong" for each problem, separated by semicolons."""
    problems = (f"{'.'.join(map(str, problem['loc']))}: {reason(problem['msg'])}" for problem in error.errors())
    return "; ".join(problems)[:1000].encode(errors="replace").decode()


def reason(message: str) -> str:
    """Returns pydantic's message without the prefix that it puts before a validator's own words."""
    return message.removeprefix("Value error, ")
