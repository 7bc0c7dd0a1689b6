"""The real server's MCP endpoint for one box: the current folder's, unless another is named."""

import contextlib
import dataclasses
import os
import sys
from argparse import Namespace
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import TypeVar
from urllib.parse import urlencode

import anyio
import httpx2
import mcp
from mcp import MCPError, types
from mcp.client.streamable_http import streamable_http_client

from ..base import workspace
from ..base.errors import DeskboxError
from ..base.home import Home, socket_address
from ..base.settings import OPTIONS, Settings, load
from ..client.local_server import ensure_server
from ..client.rest import RestClient, box_path, error_from_response
from ..client.server_settings import SettingsCheck
from .connection import unchecked_client_of
from .project import REVIEW_SUFFIX, own_box_name

# The revision without sessions, so that the real server can restart between two calls.
_UPSTREAM_REVISION = "2026-07-28"

_Result = TypeVar("_Result")

_USER = "user"
_LABEL = "deskbox.project"


class Project:
    """A project folder and the name of its box. `mounted` is None if the folder is not safe to share."""

    def __init__(self, settings: Settings) -> None:
        self._folder = settings.root or Path.cwd()
        self.mounted = workspace.default_workspace(settings)
        self.box = own_box_name(self._folder)
        self._review, self._containers = settings.review, settings.containers
        # A template names its own user, and on Docker the box runs as the folder's owner without being asked to.
        self._user = {"user": _USER} if settings.runtime == "namespaces" and not settings.template else {}
        if self.mounted and self._review:
            self.box += REVIEW_SUFFIX
        if self.mounted is None:
            self.box += "-private"
            reason = workspace.unsafe_reason(self._folder, settings)
            message = f"deskbox: {self._folder} is not shared with the box, as {reason}. To share it, pass --root."
            print(message, file=sys.stderr)

    def ensure_box(self, client: RestClient) -> str:
        """Creates the box unless it exists. Returns its id, which unlike its name cannot pass to another box."""
        mounts = []
        if self.mounted:
            source = workspace.logical_path(self.mounted)
            mounts.append({"source": str(source), "target": str(self.mounted), "review": self._review})
        folder = self.mounted and str(self.mounted)
        spec = {"name": self.box, "mounts": mounts, "workspace": folder, "start_on_use": True} | self._user
        spec |= {"containers": True} if self._containers else {}
        try:
            info = client.call("POST", "/v1/boxes", spec | {"labels": {_LABEL: self._folder.name[:200]}})
        except DeskboxError as error:
            if error.code != "already_exists":
                raise
            # Any agent can create a box of any name, and could lie in wait for this project's work.
            info = next(box for box in client.call("GET", "/v1/boxes")["boxes"] if self.box in (box["name"], box["id"]))
            if info["made_by"] != "owner":
                message = f"An agent made the box {self.box}. Run: deskbox rm {self.box}"
                raise DeskboxError("already_exists", message) from None
            if self._containers and not info["containers"]:
                client.call("PUT", box_path(info["id"], "/containers"), {"enabled": True})
        return str(info["id"])


class Upstream:
    """An MCP client for one box, which outlives restarts of the server and the deletion of a project's box."""

    def __init__(self, args: Namespace) -> None:
        settings = load({"home": args.home, "root": args.root})
        if args.root is None and not os.environ.get(OPTIONS["root"].variable, "").strip():
            settings = dataclasses.replace(settings, root=None)  # config.toml's is the default box's, not a project's
        self._home = Home(settings.home)
        self.rest = unchecked_client_of(args)
        self._settings_check = SettingsCheck(self.rest, self._home, uses_default_box=args.box == "default")
        if args.box and args.root:
            raise DeskboxError("invalid_request", "A box that exists has its folders already. Pass --box or --root.")
        if self.rest.remote_url and not args.box:
            raise DeskboxError("invalid_request", "A server at DESKBOX_URL cannot mount this folder. Pass --box.")
        self._project = None if args.box else Project(settings)
        self.box: str = self._project.box if self._project else args.box
        self._query = urlencode({"tools": args.tools})
        self.is_prepared = False

    def prepare(self) -> None:
        """Starts the server and creates the project's box, if either is missing."""
        if self.is_prepared:
            with contextlib.suppress(DeskboxError):
                self._settings_check.require()
                self._check_box()
                return
        if not self.rest.remote_url:
            ensure_server(self._home, workspace.search_path_without(self._project.mounted if self._project else None))
        self._settings_check.require()
        if self._project:
            self.box = self._project.ensure_box(self.rest)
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
