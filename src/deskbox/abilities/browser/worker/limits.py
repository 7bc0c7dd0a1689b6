"""The limits that the server and the browser's worker must agree on."""

from ....base.rpc import Fields

MAX_FILE_SIZE = 50 << 20
"""The limit on all the files of one upload, which is Playwright's, and on a screenshot or PDF."""

MAX_MESSAGE_SIZE = MAX_FILE_SIZE + (4 << 20)

MAX_LOG_ENTRIES = 500
"""How many console messages, and how many requests, are kept for each tab."""

MAX_BODY_SIZE = 1 << 20
"""How much of the body of a request or a response is shown."""

_SECONDS_PER_KEY = 0.05


def typing_time(args: Fields) -> float:
    """Returns the seconds that an action gets for typing, on top of its timeout."""
    return len(args["text"]) * _SECONDS_PER_KEY if args.get("action") in ("type", "press") else 0
