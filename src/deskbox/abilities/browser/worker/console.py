"""A tab's console messages and uncaught errors, each with its place in the source."""

import re
import time
from collections import deque

from playwright.async_api import ConsoleMessage, WebError

from ....base.rpc import Fields
from ...text import clip
from .limits import MAX_LOG_ENTRIES

_MAX_FRAMES = 10
_MAX_TEXT = 100_000
_TRACED = ("error", "assert", "trace")
_FRAME = re.compile(r"\n {4}(at [^\n]*)")


class ConsoleLog:
    """Playwright reports on every frame and worker, but drops two details, which the tab's CDP session adds."""

    def __init__(self) -> None:
        self._entries: deque[Fields] = deque(maxlen=MAX_LOG_ENTRIES)
        self._traces: deque[tuple[float, list[str]]] = deque(maxlen=MAX_LOG_ENTRIES)
        """The calls that led to `console.error` and its like, by the time of the message."""
        self._places: deque[tuple[str, str]] = deque(maxlen=MAX_LOG_ENTRIES)
        """The places of errors that have no stack, such as syntax errors, by the text of the error."""

    @property
    def entries(self) -> list[Fields]:
        traces, places, entries = dict(self._traces), list(self._places), []
        for entry in reversed(self._entries):
            found = not entry["location"] and next(
                (each for each in reversed(places) if each[0] == entry["text"]), None
            )
            if found:
                places.remove(found)
            stack = entry["stack"] or traces.get(entry.get("timestamp", 0), [])
            entries.append(entry | {"stack": stack, "location": found[1] if found else entry["location"]})
        return entries[::-1]

    def add_message(self, message: ConsoleMessage) -> None:
        place, text = message.location, message.text[:_MAX_TEXT]
        # The browser's own messages, such as a failed load, have a URL and no position.
        location = _location(place["url"], place["line"], place["column"]) if message.args else place["url"]
        self._add(message.type, _FRAME.sub("", text), location, stack=text)  # a logged Error prints its stack
        if message.type in _TRACED:
            self._entries[-1]["timestamp"] = message.timestamp

    def add_error(self, thrown: WebError) -> None:
        error, place = thrown.error, thrown.location
        text = "Uncaught " + ": ".join(filter(None, (error.name, error.message)))
        self._add("error", text, _location(place["url"], place["line"], place["column"]), error.stack or "")

    def add_call_trace(self, event: Fields) -> None:
        if event["type"] in _TRACED:
            calls = event.get("stackTrace", {}).get("callFrames", [])[:_MAX_FRAMES]
            self._traces.append((event["timestamp"], [_format_call(call) for call in calls]))

    def add_error_place(self, event: Fields) -> None:
        details = event["exceptionDetails"]
        if "url" in details and "stackTrace" not in details:
            text = f"Uncaught {details.get('exception', {}).get('description', '')}"
            place = _location(details["url"], details["lineNumber"], details["columnNumber"])
            self._places.append((clip(text, 1000), place))

    def _add(self, level: str, text: str, location: str, stack: str) -> None:
        frames = [clip(frame, 400) for frame in _FRAME.findall(stack[:_MAX_TEXT])[:_MAX_FRAMES]]
        entry = {"time": time.time(), "level": level, "text": clip(text, 1000)}
        self._entries.append(entry | {"location": clip(location, 400) or None, "stack": frames})


def _format_call(call: Fields) -> str:
    place = _location(call["url"] or "<anonymous>", call["lineNumber"], call["columnNumber"])
    return f"at {clip(name, 100)} ({place})" if (name := call["functionName"]) else f"at {place}"


def _location(url: str, line: int, column: int) -> str:
    """Counts from 1, as stacks and editors do. The browser counts from 0."""
    return url and f"{clip(url, 300)}:{line + 1}:{column + 1}"
