"""Resolving a name, a number or an email address to a recipient. Anything ambiguous is refused."""

import contextlib
import re
import unicodedata
from collections.abc import Iterable, Sequence
from typing import TypeVar

import phonenumbers

from ..base.errors import DeskboxError
from .models import Recipient

_Found = TypeVar("_Found", bound=Recipient)

_NUMBER = re.compile(r"(?:tel:)?[ (]*\+?[\d ()./-]+")
_DASHES = dict.fromkeys([*range(0x2010, 0x2016), 0x2212], "-")
_QUOTES = {0x2018: "'", 0x2019: "'", 0x201C: '"', 0x201D: '"', 0xFE0F: ""}
_MIN_DIGITS = 7
_CANDIDATES_SHOWN = 10
_EMAIL = r"[\w!#$%&'*+/=?^`{|}~.-]{1,64}@[\w-]{1,63}(?:\.[\w-]{1,63})+"
_NAMED_EMAIL = re.compile(rf'(?:"[^"]*" *|[^<>@,;"]*)<({_EMAIL})>|({_EMAIL})')
_LIST_ENTRY = re.compile(r'(?:"[^"]*"|[^,;\n])+')


def plain(text: str) -> str:
    """Normalizes text to how it looks: pages put direction marks and odd spaces around names and numbers."""
    seen = "".join(mark for mark in unicodedata.normalize("NFKC", text) if unicodedata.category(mark) != "Cf")
    return " ".join(seen.translate(_DASHES | _QUOTES).casefold().split())


def is_phone_number(text: str) -> bool:
    return bool(_NUMBER.fullmatch(plain(text))) and sum(map(str.isdecimal, text)) >= _MIN_DIGITS


def phone_number(text: str, region: str | None) -> str | None:
    """Returns the number in E.164 form (+4420…), or None if the text is not written as a number."""
    if not is_phone_number(text):
        return None
    typed = plain(text).removeprefix("tel:")
    if "+" in typed:
        numbers = _interpretations([typed], None)
    elif region:
        numbers = _interpretations([typed, f"+{typed}"], region.upper())
    elif typed.startswith("00"):
        numbers = _interpretations([f"+{typed[2:]}"], None)
    else:
        message = f"{typed} has no country code. Write it with + and the code, or set DESKBOX_PHONE_REGION."
        raise DeskboxError("invalid_request", message)
    if len(numbers) > 1:
        raise DeskboxError("ambiguous_recipient", f"{typed} could be {' or '.join(numbers)}. Write it with +.")
    if not numbers:
        raise DeskboxError("invalid_request", f"{typed[:40]} is not a complete phone number. Check its digits.")
    return numbers[0]


def shown_number(text: str, region: str | None) -> str | None:
    """Returns the number in text that a service shows, such as the title of a chat with no name. It never raises."""
    with contextlib.suppress(DeskboxError):
        return phone_number(text, region)
    return None


def _interpretations(spellings: list[str], region: str | None) -> list[str]:
    """Returns the E.164 numbers that the spellings may mean.

    The first needs only a possible length, as new ranges reach people before they reach the tables.
    """
    numbers = {}
    for spelling in spellings:
        with contextlib.suppress(phonenumbers.NumberParseException):
            numbers[spelling] = phonenumbers.parse(spelling, region)
    first = numbers.pop(spellings[0], None)
    found = [number for number in numbers.values() if phonenumbers.is_valid_number(number)]
    if first and phonenumbers.is_possible_number_with_reason(first) == phonenumbers.ValidationResult.IS_POSSIBLE:
        found.insert(0, first)
    return list(dict.fromkeys(phonenumbers.format_number(each, phonenumbers.PhoneNumberFormat.E164) for each in found))


def split_addresses(text: str) -> list[str]:
    """Splits a list of addresses at commas and semicolons that are not in a quoted name."""
    return [entry.strip() for entry in _LIST_ENTRY.findall(text) if entry.strip()]


def address_in(entry: str) -> str | None:
    """Returns an entry's address without its name, which the sender chose: no rule or approver should trust that."""
    found = _NAMED_EMAIL.fullmatch(entry.strip())
    return found and (found[1] or found[2])


def pick(wanted: str, among: Sequence[_Found], *, to_send: bool) -> _Found:
    """Returns the one recipient that is meant.

    `wanted` is an id, a number from `phone_number`, or a name. Part of a name will do for reading only. `among` must be
    all that there are, or a namesake would go unnoticed.
    """
    name = plain(wanted)
    if not name:
        raise DeskboxError("invalid_request", "Name a chat.")
    by_id = [each for each in among if wanted == each.id]
    by_address = [each for each in among if each.address and not each.is_group and name == plain(each.address)]
    # Anyone can take another's number as their name.
    by_name = [] if is_phone_number(wanted) else [each for each in among if name in plain(each.name)]
    exact = by_id or by_address or [each for each in by_name if name == plain(each.name)]
    if to_send and by_id and wanted.isdecimal():  # a row's number may also be another chat's short code
        exact = [each for each in among if wanted in (each.id, each.address, plain(each.name))]
    found = exact or by_name
    if len(found) == 1 and (exact or not to_send):
        return found[0]
    if not found:
        raise DeskboxError("chat_not_found", f"Chat {wanted[:200]!r} not found. List the chats, or give a number.")
    problem = "could mean several chats" if len(found) > 1 else "is only part of a name"
    raise DeskboxError(
        "ambiguous_recipient", f"{wanted[:200]!r} {problem}. Use the whole name, number or id of: {candidates(found)}."
    )


def candidates(found: Iterable[Recipient]) -> str:
    listed = [f"{each.label[:120]!r} (id {each.id[:120]!r})" for each in found]
    more = len(listed) - _CANDIDATES_SHOWN
    return "; ".join(listed[:_CANDIDATES_SHOWN]) + (f"; and {more} more" if more > 0 else "")
