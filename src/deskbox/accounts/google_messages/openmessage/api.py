"""HTTP to OpenMessage: with its token, within a deadline and a size, and never to another address."""

import asyncio
import contextlib
import json
from typing import NamedTuple, TypeVar

import httpx2
import pydantic

from ....base.errors import DeskboxError
from ....base.settings import Settings

READ_TIMEOUT = 15
SEND_TIMEOUT = 90

_CONNECT_TIMEOUT = 2
_Value = TypeVar("_Value")


class Response(NamedTuple):
    status: int
    content_type: str
    body: bytes

    @property
    def error_text(self) -> str:
        with contextlib.suppress(ValueError, TypeError, KeyError, RecursionError):
            return f"{self.status}, {str(json.loads(self.body)['error'])[:200]!r}"
        return str(self.status)

    def parsed(self, shape: type[_Value]) -> _Value:
        if self.status != 200:
            raise DeskboxError("account_unavailable", f"OpenMessage answered {self.error_text}. Look at its log.")
        try:
            return pydantic.TypeAdapter(shape).validate_json(self.body)
        except pydantic.ValidationError:
            message = "The answer is not OpenMessage's as Deskbox knows it. Check DESKBOX_OPENMESSAGE_URL."
            raise DeskboxError("account_unavailable", message) from None


class Api:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._transport: httpx2.AsyncHTTPTransport | None = None

    async def get(self, path: str, shape: type[_Value], **query: str | int) -> _Value:
        return (await self.request("GET", path, query=str(httpx2.QueryParams(query)))).parsed(shape)

    async def post(self, path: str, body: dict[str, str], *, may_send: bool) -> Response:
        return await self.request("POST", path, body=json.dumps(body).encode(), may_send=may_send)

    async def request(
        self,
        method: str,
        path: str,
        *,
        query: str = "",
        body: bytes = b"",
        content_type: str = "application/json",
        may_send: bool = False,
    ) -> Response:
        """Sends a request. If it `may_send` a message, losing the connection is `outcome_unknown`."""
        url, token = self._settings.openmessage_url, self._settings.openmessage_token
        if not url:
            raise DeskboxError("account_unavailable", "No OpenMessage is set up. Set DESKBOX_OPENMESSAGE_URL.")
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        if body:
            headers["Content-Type"] = content_type
        address = url + path + (query and f"?{query}")
        request = httpx2.Request(
            method, address, headers=headers, content=body, extensions={"timeout": {"connect": _CONNECT_TIMEOUT}}
        )
        try:
            async with asyncio.timeout(SEND_TIMEOUT if may_send else READ_TIMEOUT):
                response = await self._exchange(request)
        except (httpx2.ConnectError, httpx2.ConnectTimeout):
            message = f"Cannot connect to OpenMessage at {url}. Start it; it serves nothing until it is paired."
            raise DeskboxError("account_unavailable", message) from None
        except (httpx2.TransportError, OSError):
            if may_send:
                raise DeskboxError("outcome_unknown", "OpenMessage got the request and gave no answer.") from None
            raise DeskboxError("account_unavailable", "OpenMessage gave no answer. Look at its log.") from None
        if response.status == 401:
            raise DeskboxError("account_unavailable", "OpenMessage wants another token. Set DESKBOX_OPENMESSAGE_TOKEN.")
        return response

    async def _exchange(self, request: httpx2.Request) -> Response:
        # A bare transport follows no redirect, keeps no cookie and logs no query. It reuses no connection either,
        # because one that had gone stale would turn a sure failure into an unknown outcome.
        limits = httpx2.Limits(max_keepalive_connections=0)
        self._transport = self._transport or httpx2.AsyncHTTPTransport(limits=limits)
        body, megabytes = bytearray(), self._settings.max_body_mb
        async with contextlib.aclosing(await self._transport.handle_async_request(request)) as response:
            async for chunk in response.aiter_raw():
                body += chunk
                if len(body) > megabytes << 20:
                    message = f"OpenMessage's answer is over {megabytes} MiB. Raise DESKBOX_MAX_BODY_MB."
                    raise DeskboxError("too_large", message)
        return Response(response.status_code, response.headers.get("content-type", ""), bytes(body))
