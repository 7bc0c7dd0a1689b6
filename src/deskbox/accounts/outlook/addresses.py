"""Email addresses as people write them."""

import re

_ONE = r"[\w!#$%&'*+/=?^`{|}~.-]{1,64}@[\w-]{1,63}(?:\.[\w-]{1,63})+"
_WRITTEN = re.compile(rf'(?:"[^"]*" *|[^<>@,;"]*)<({_ONE})>|({_ONE})')
_ENTRY = re.compile(r'(?:"[^"]*"|[^,;\n])+')


def split(text: str) -> list[str]:
    """Splits a list of addresses at commas and semicolons that are not in a quoted name."""
    return [entry.strip() for entry in _ENTRY.findall(text) if entry.strip()]


def address_in(entry: str) -> str | None:
    """Returns an entry's address without its name, which the sender chose: no rule or approver should trust that."""
    found = _WRITTEN.fullmatch(entry.strip())
    return found and (found[1] or found[2])
