"""A tab's requests, with their headers and bodies, less the credentials and what a person typed."""

import asyncio
import base64
import contextlib
import itertools
import re
import time
from collections import deque

from playwright.async_api import Error, Page, Request, Response

from ....base.errors import DeskboxError
from ....base.rpc import Fields
from ...text import clip
from .limits import MAX_BODY_SIZE, MAX_LOG_ENTRIES

_MAX_HEADERS = 200
_TIMEOUT = 5
_HIDDEN = "(hidden)"
_CREDENTIAL_HEADER = re.compile(r"token|secret|password|api-?key")
_WITHHELD = (
    "Its headers and bodies are withheld, because it may hold what a person typed. "
    "Load the page again to inspect new requests."
)


class NetworkLog:
    def __init__(self, page: Page) -> None:
        self.is_private = False
        """Whether the page may hold what a person typed. It can send that long after they gave control back."""
        self._page = page
        self._numbers = itertools.count(1)
        self._entries: dict[Request, Fields] = {}
        self._pending: set[Request] = set()
        self._responses: dict[Request, Response] = {}
        self._private_forms: deque[int] = deque(maxlen=MAX_LOG_ENTRIES)
        page.on("request", self._requested)
        page.on("response", self._answered)
        page.on("requestfailed", self._ended)
        page.on("requestfinished", self._ended)

    @property
    def entries(self) -> list[Fields]:
        return list(self._entries.values())

    @property
    def is_awaiting_page(self) -> bool:
        """Whether a navigation awaits its response. Until then the page runs no script of ours, as if it hung."""
        return any(request not in self._responses and self._is_for_page(request) for request in self._pending)

    def method_of(self, url: str) -> str:
        """Returns the HTTP method with which the page at `url` was last loaded."""
        loads = (each for each in reversed(self._entries) if each.url == url and self._is_for_page(each))
        return next((request.method for request in loads), "GET")

    async def details(self, request_id: str) -> Fields:
        request = next((request for request, entry in self._entries.items() if entry["id"] == request_id), None)
        if request is None:
            message = f"This tab has no request {request_id}. List its requests, of which {MAX_LOG_ENTRIES} are kept."
            raise DeskboxError("not_found", message)
        entry, response = self._entries[request], self._responses.get(request)
        if entry["private"]:
            return entry | {"note": _WITHHELD}
        details = entry | {"url": clip(request.url, 8000), "request_body": _body(request.post_data_buffer)}
        if response is None:  # the headers that were really sent are known only with the response
            return details | {"request_headers": _headers(list(request.headers.items()))}
        for name, side in (("request_headers", request), ("response_headers", response)):
            pairs = list(side.headers.items())
            with contextlib.suppress(Error, TimeoutError):
                listed = await asyncio.wait_for(side.headers_array(), _TIMEOUT)
                pairs = [(header["name"], header["value"]) for header in listed]
            details[name] = _headers(pairs)
        if request in self._pending:
            return details | {"note": "The response's body is still arriving."}
        try:
            return details | {"response_body": _body(await asyncio.wait_for(response.body(), _TIMEOUT))}
        except (Error, TimeoutError):
            return details | {"note": "The browser did not keep the response's body. It keeps only this page's."}

    def _is_for_page(self, request: Request) -> bool:
        return request.is_navigation_request() and request.frame is self._page.main_frame

    def _requested(self, request: Request) -> None:
        is_private = self.is_private
        if request.is_navigation_request() and (form := request.post_data_buffer):
            if is_private:
                self._private_forms.append(hash(form))
            is_private = hash(form) in self._private_forms  # a reload sends the form again
        url = re.sub(r"\?.*", "?…", request.url) if is_private else request.url
        entry = {"id": f"r{next(self._numbers)}", "time": time.time(), "private": is_private}
        self._entries[request] = entry | {"method": clip(request.method, 20), "url": clip(url, 500)}
        self._pending.add(request)
        if len(self._entries) > MAX_LOG_ENTRIES:
            oldest = next(iter(self._entries))
            del self._entries[oldest]
            self._responses.pop(oldest, None)
            self._pending.discard(oldest)

    def _answered(self, response: Response) -> None:
        if entry := self._entries.get(response.request):
            entry["status"] = response.status
            self._responses[response.request] = response

    def _ended(self, request: Request) -> None:
        self._pending.discard(request)
        if request.failure and (entry := self._entries.get(request)):
            entry["failure"] = clip(request.failure, 200)


def _headers(pairs: list[tuple[str, str]]) -> list[Fields]:
    shown = pairs[:_MAX_HEADERS]
    return [{"name": clip(name, 200), "value": clip(without_credentials(name, value), 4000)} for name, value in shown]


def without_credentials(name: str, value: str) -> str:
    """Hides a header's credentials, which outlast a person's sign-in. What helps to debug them stays."""
    match name.lower():
        case "cookie":
            return "; ".join(map(_without_value, value.split(";")))
        case "set-cookie":
            cookies = (line.partition(";") for line in value.split("\n"))
            return "\n".join(_without_value(cookie) + separator + rest for cookie, separator, rest in cookies)
        case "authorization" | "proxy-authorization":
            scheme, space, _ = value.partition(" ")
            return f"{scheme} {_HIDDEN}" if space else _HIDDEN
        case other:
            return _HIDDEN if _CREDENTIAL_HEADER.search(other) else value


def _without_value(cookie: str) -> str:
    name, equals, _ = cookie.strip().partition("=")
    return f"{name}={_HIDDEN}" if equals else _HIDDEN


def _body(content: bytes | None) -> Fields | None:
    if not content:
        return None
    start, extent = content[:MAX_BODY_SIZE], {"bytes": len(content), "truncated": len(content) > MAX_BODY_SIZE}
    with contextlib.suppress(UnicodeDecodeError):
        if "\0" not in content.decode():
            return extent | {"encoding": "utf-8", "content": start.decode(errors="ignore")}
    return extent | {"encoding": "base64", "content": base64.b64encode(start).decode()}
