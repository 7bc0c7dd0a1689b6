"""The real server's MCP endpoint for one box: the current folder's, unless another is named."""

import contextlib
import sys
from argparse import Namespace
from collections.abc import Awaitable, Callable
from typing import TypeVar
from urllib.parse import urlencode

import anyio
import httpx2
import mcp
from mcp import MCPError, types
from mcp.client.streamable_http import streamable_http_client

from ..base import workspace
from ..base.errors import DeskboxError
from ..base.home import socket_address
from ..client.local_server import ensure_server
from ..client.rest import box_path, error_from_response
from ..client.server_settings import SettingsCheck
from .connection import home_of, unchecked_client_of
from .project import current_folder, open_project, own_box_name

# The revision without sessions, so that the real server can restart between two calls.
_UPSTREAM_REVISION = "2026-07-28"

_Result = TypeVar("_Result")


class Upstream:
    """An MCP client for one box, which outlives restarts of the server and the deletion of a project's box."""

    def __init__(self, args: Namespace) -> None:
        self._args = args
        self._home = home_of(args)
        self.rest = unchecked_client_of(args)
        self._settings_check = SettingsCheck(self.rest, self._home, uses_default_box=args.box == "default")
        if args.box and args.root:
            raise DeskboxError("invalid_request", "A box that exists has its folders already. Pass --box or --root.")
        if self.rest.remote_url and not args.box:
            raise DeskboxError("invalid_request", "A server at DESKBOX_URL cannot mount this folder. Pass --box.")
        self.box: str = args.box or own_box_name(args.root or current_folder())
        self._query = urlencode({"tools": args.tools})
        self.is_prepared = False

    def prepare(self) -> None:
        """Starts the server and creates the project's box, if either is missing."""
        if self.is_prepared:
            with contextlib.suppress(DeskboxError):
                self._settings_check.require()
                self._check_box()
                return
        if self._args.box:
            if not self.rest.remote_url:
                ensure_server(self._home, workspace.search_path_without(None))
            self._settings_check.require()
        else:
            project = open_project(self._args, root=self._args.root, search_parents=False)
            self.box = project.id
            for note in project.notes:
                print(f"deskbox: {note}", file=sys.stderr)
        self._check_box()
        self.is_prepared = True

    def _check_box(self) -> None:
        self.rest.call("GET", box_path(self.box, "/control"))

    def token(self) -> str | None:
        """Returns the command line's own token, which the endpoint narrows to an agent's rights in one box."""
        return self.rest.token("owner")

    async def request(self, send: Callable[[mcp.Client], Awaitable[_Result]]) -> _Result:
        """Calls `send` with a connected client. It never retries: after a broken connection the call may have run."""
        await anyio.to_thread.run_sync(self.prepare)
        url = f"{self.rest.remote_url or 'http://localhost'}{box_path(self.box, '/mcp')}?{self._query}"
        token = await anyio.to_thread.run_sync(self.token)
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        try:
            with socket_address(self._home.api_socket) as address:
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
                        mode=_UPSTREAM_REVISION,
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
            message = "The connection to the Deskbox server broke, so this may or may not have been done. Check first."
            raise DeskboxError("outcome_unknown", message) from error


async def _raise_server_error(response: httpx2.Response) -> None:
    """Raises the server's HTTP errors, such as for a misspelt tool set. The MCP SDK would drop their messages."""
    if response.is_error and (b'"jsonrpc"' not in (body := await response.aread()) or response.status_code == 413):
        error = error_from_response(response.status_code, body)
        if error.code != "server_unavailable":  # a proxy's response, which does not say whether the call ran
            raise error
