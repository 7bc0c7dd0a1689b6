"""Expanding $NAME and ${NAME:-default}, as compose files and Dockerfiles both write them."""

import re
from collections.abc import Mapping

# One level of nesting, as in ${A:-${B}}.
REFERENCE = r"\$(?:[A-Za-z_]\w*|\{(?:[^{}]|\{[^{}]*\})*\})"
_BRACED = re.compile(r"([A-Za-z_]\w*)(?:(:?)([-+?])(.*))?", re.DOTALL)


def resolve(reference: str, variables: Mapping[str, str]) -> str:
    """Returns one reference's value. Raises ValueError for an unknown form, or an unset required variable."""
    match = _BRACED.fullmatch(reference[2:-1] if reference.startswith("${") else reference[1:])
    if not match:
        raise ValueError(f"{reference} is not supported: write ${{NAME}}, with :-, :+ or :? if needed")
    name, colon, operator, word = match.groups()
    is_set = bool(variables.get(name)) if colon else name in variables
    if operator == "?" and not is_set:
        raise ValueError(f"the variable {name} must be set. {word}".strip(". "))
    if (operator == "-" and not is_set) or (operator == "+" and is_set):
        return expand(word, variables)
    return "" if operator == "+" else variables.get(name, "")


def expand(text: str, variables: Mapping[str, str]) -> str:
    """Replaces each reference in `text` with its value, and `$$` with `$`."""
    return re.sub(rf"\$\$|{REFERENCE}", lambda match: "$" if match[0] == "$$" else resolve(match[0], variables), text)
