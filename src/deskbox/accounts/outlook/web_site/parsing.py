"""Parsing the text on Outlook's page."""

import contextlib
import re
from datetime import datetime

from ....abilities.text import clip
from ....base.rpc import Fields

_INVISIBLE = re.compile("[\u200b\ufeff\ue000-\uf8ff]")  # zero-width spaces and icons; joiners belong to emoji
_CLOCK = re.compile(r"\b\d{1,2}:\d\d\b")
_TIME = re.compile(r"(?:\w{3} )?\d{1,2}:\d\d(?: ?[AP]M)?")
_THREAD_COUNT = re.compile(r"\(\d+\)")
_WEEKDAY = re.compile(r"(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun)\b")
_ADDRESS = r"[^\s<>@,;]+@[^\s<>@,;]+"
_PERSON = re.compile(rf"(?P<name>.*)<(?P<address>{_ADDRESS})>|(?P<bare>{_ADDRESS})")
_MAX_LINE_LENGTH = 20_000
_MAX_BODY_LENGTH = 500_000


def clean_text(text: str) -> str:
    return clip(" ".join(_INVISIBLE.sub("", text).split()), _MAX_LINE_LENGTH)


def person(text: str) -> Fields | None:
    """Parses a name and an address. The address is the last part, since a name can look like one."""
    if found := _PERSON.fullmatch(clean_text(text)):
        return {"name": (found["name"] or "").strip(), "address": found["address"] or found["bare"]}
    return None


def row(rendered: Fields) -> Fields:
    fields = [(clean_text(field["text"]), clean_text(field["title"])) for field in rendered["fields"]]
    shown = [field for field in fields if field[0] and not _THREAD_COUNT.fullmatch(field[0])]
    (sender, about_sender), *rest = shown or [("", "")]
    # A subject can hold a time too, but then its title is no more than itself.
    times = [field for field in rest if _CLOCK.search(field[1]) and field[1] != field[0]]
    time = (times or [field for field in rest if _TIME.fullmatch(field[0])] or [("", "")])[-1]
    subject, preview, *_ = [*(field[0] for field in rest if field is not time), "", ""]
    return {
        "id": clip(rendered["id"], 1000),
        "unread": rendered["unread"],
        "sender": sender,
        "address": (person(about_sender) or {}).get("address", ""),
        "subject": subject,
        "preview": preview,
        "time": time[0],
        "full_time": time[1],
    }


def folder_name(text: str) -> str:
    # A row is an icon, the name, then a count and a state, so a folder may be called 2026 or Unread.
    return next(filter(None, map(clean_text, text.splitlines())), "")


def conversation(parts: list[tuple[str, str]]) -> Fields:
    """Parses the reading pane. `parts` are the pane's headings, by their tags, and its bodies, in the page's order."""
    subject, messages = None, []
    message: dict[str, str] = {}
    for kind, text in parts:
        if kind == "body":
            messages.append(message | {"text": clip(text, _MAX_BODY_LENGTH)})
            message = {}
        elif kind == "DIV" and subject is None:
            subject = clean_text(text)
        elif (line := clean_text(text)).startswith(("To:", "Cc:")) and "sender" in message:
            message[line[:2].lower()] = line
        elif _WEEKDAY.match(line) and _CLOCK.search(line) and "sender" in message:
            message["date"] = line
        elif kind == "SPAN" and ("sender" not in message or "date" in message):  # a folded message has no body
            message = {"sender": line}
    return {"subject": subject or "", "messages": _oldest_first(messages)}


def _oldest_first(messages: list[dict[str, str]]) -> list[dict[str, str]]:
    """Sorts messages by date. Outlook puts the newest on top, unless it is set otherwise."""
    messages = messages[::-1]
    with contextlib.suppress(KeyError, ValueError):
        return sorted(messages, key=lambda each: datetime.strptime(each["date"], "%a %m/%d/%Y %I:%M %p"))
    return messages


def is_same_subject(one: str, other: str) -> bool:
    """Returns whether two subjects match. One may have RE: before it, or be cut short."""
    one, other = (clean_text(each).rstrip("….").casefold() for each in (one, other))
    return one in other or other in one
