"""The built-in agent's MCP client."""

import time
from argparse import Namespace
from collections.abc import Awaitable, Callable
from typing import TypeVar

import anyio
import httpx2
import mcp
from mcp import MCPError, types
from mcp.client.streamable_http import streamable_http_client

from ..base.errors import DeskboxError
from ..base.home import socket_address
from ..client.rest import box_path, error_from_response
from ..guest.shared.mcp_relay import BROKEN_CONNECTION, STATELESS_REVISION
from .mcp.upstream import Upstream

# The token outlasts the agent, as the preview links and the held sends that were created with it end when it does.
_TOKEN_SECONDS = 24 * 3600

_Result = TypeVar("_Result")


class AgentUpstream(Upstream):
    """An upstream that calls tools with a token for the one box, so that the model can reach no other."""

    def __init__(self, args: Namespace) -> None:
        super().__init__(args)
        self._accounts: list[str] = args.account
        self._token: str | None = None
        self._token_box = ""
        self._renew_at = 0.0

    def token(self) -> str | None:
        if self._token_box != self.box or time.time() > self._renew_at:
            body = {"box": self.box, "name": "deskbox agent", "accounts": self._accounts}
            try:
                self._token = self.rest.call("POST", "/v1/tokens", body | {"lifetime_seconds": _TOKEN_SECONDS})["token"]
            except DeskboxError as error:
                if error.code != "forbidden" or self._accounts:
                    raise
                self._token = super().token()  # only a box token is not allowed to create one, so use that
            self._token_box = self.box
            self._renew_at = time.time() + _TOKEN_SECONDS / 2
        return self._token

    async def request(self, send: Callable[[mcp.Client], Awaitable[_Result]]) -> _Result:
        """Calls `send` with a connected client. It never retries: after a broken connection the call may have run."""
        await anyio.to_thread.run_sync(self.prepare)
        url = f"{self.rest.remote_url or 'http://localhost'}{box_path(self.box, '/mcp')}?{self.query}"
        token = await anyio.to_thread.run_sync(self.token)
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        try:
            with socket_address(self.home.api_socket) as address:
                transport = None if self.rest.remote_url else httpx2.AsyncHTTPTransport(uds=address, verify=False)
                async with (
                    httpx2.AsyncClient(
                        transport=transport,
                        headers=headers,
                        timeout=None,
                        event_hooks={"response": [_raise_server_error]},
                    ) as http,
                    mcp.Client(
                        streamable_http_client(url, http_client=http, max_sse_event_size=None),
                        mode=STATELESS_REVISION,
                        validate_tool_results=False,
                        cache=None,
                    ) as client,
                ):
                    return await send(client)
        except Exception as error:
            while isinstance(error, ExceptionGroup):
                error = error.exceptions[0]
            if isinstance(error, DeskboxError | MCPError) and error.code != types.CONNECTION_CLOSED:
                raise error from None
            raise DeskboxError("outcome_unknown", BROKEN_CONNECTION) from error


async def _raise_server_error(response: httpx2.Response) -> None:
    """Raises the server's HTTP errors, such as for a misspelt tool set. The MCP SDK would drop their messages."""
    if response.is_error and (b'"jsonrpc"' not in (body := await response.aread()) or response.status_code == 413):
        error = error_from_response(response.status_code, body)
        if error.code != "server_unavailable":  # a proxy's response, which does not say whether the call ran
            raise error
