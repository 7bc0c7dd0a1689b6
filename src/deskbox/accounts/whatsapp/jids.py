"""WhatsApp's addresses. A person has one with their number in it, and a LID, which hides the number."""

import re

PHONE, LID, GROUP = "@s.whatsapp.net", "@lid", "@g.us"
ME = ""
"""The sender of our own messages, whichever address or device they came from."""

_JID = re.compile(r"(\d[\d-]{0,50})(?:\.\d+)?(?::\d+)?(@s\.whatsapp\.net|@c\.us|@lid|@g\.us)", re.ASCII)


def parse(text: str) -> str | None:
    """Returns a person's or a group's JID without its device. Returns None for others, such as a status update's."""
    found = _JID.fullmatch(text)
    return found and found[1] + found[2].replace("@c.us", PHONE)


def of_number(number: str) -> str:
    return number.removeprefix("+") + PHONE


def number_of(jid: str) -> str | None:
    return f"+{jid.removesuffix(PHONE)}" if jid.endswith(PHONE) else None
