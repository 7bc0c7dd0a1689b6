"""Putting a refused value into words."""

from pydantic import ValidationError


def first_problem(error: ValidationError, whole: str = "") -> str:
    """As "field: what is wrong.", where `whole` stands in for the field if no single one is at fault."""
    problem = error.errors()[0]
    place = ".".join(map(str, problem["loc"]))[:200] or whole
    text = problem["msg"].removeprefix("Value error, ")[:500].removesuffix(".")
    return f"{place}: {text}." if place else f"{text}."
