"""MCP's two transports over HTTP: streamable HTTP and legacy SSE."""

import collections
import contextlib
import json
import re
from urllib.parse import parse_qs

from mcp.server.auth.middleware.bearer_auth import AuthenticatedUser
from mcp.server.auth.provider import AccessToken
from mcp.server.sse import SseServerTransport
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ....accounts.accounts import Accounts
from ....auth.principal import Principal
from ....base.errors import DeskboxError
from ....base.mcp_instructions import INSTRUCTIONS
from ....manager.manager import BoxManager
from ...http.errors import error_response
from ...http.forwarded import PROXY_HEADERS, external_url
from ..tool import Caller, Catalog
from .endpoints import SESSION_ID, SSE_MESSAGES, Endpoint
from .event_stream import EventStream
from .handlers import Context, build_server

# Many clients never end their sessions.
MAX_SESSIONS_PER_TOKEN = 500

_METHOD = b"mcp-method"  # sent from revision 2026-07-28 on
_INITIALIZE = re.compile(rb'"method"\s*:\s*"initialize"')
# Not every client starts a new session when told to, and a person may come back to one the next morning.
_SESSION_IDLE_SECONDS = 24 * 3600


def _caller_of_request(context: Context) -> Caller:
    assert context.request is not None
    caller: Caller = context.request.scope["caller"]
    return caller


class Transports:
    def __init__(self, boxes: BoxManager, accounts: Accounts, catalog: Catalog) -> None:
        self._boxes = boxes
        self._accounts = accounts
        self._catalog = catalog
        settings = boxes.settings
        self._sessions = StreamableHTTPSessionManager(
            build_server(_caller_of_request, instructions=INSTRUCTIONS),
            json_response=True,
            stateless=settings.stateless,
            session_idle_timeout=_SESSION_IDLE_SECONDS,
            max_request_body_size=settings.max_body_mb << 20,
            max_sessions=None,  # one cap for all would let any token lock the others out
            json_cancel_on_disconnect=True,
        )
        self._limiter = SessionLimiter(self._sessions.handle_request)
        self._sse = SseServerTransport(SSE_MESSAGES, max_request_body_size=settings.max_body_mb << 20)

    def running(self) -> contextlib.AbstractAsyncContextManager[None]:
        return self._sessions.run()

    async def serve(self, endpoint: Endpoint, scope: Scope, receive: Receive, send: Send) -> None:
        principal: Principal = scope["principal"].as_agent()
        # The SDK lets only the user who opened a session use it.
        scope["user"] = AuthenticatedUser(AccessToken(token="", client_id=principal.token_id, scopes=[]))
        try:
            if endpoint.box is not None:
                principal = principal.narrowed_to(self._boxes.get(principal, endpoint.box).record.id)
            query = parse_qs(scope["query_string"].decode("latin-1"))
            sets = ",".join(query.get("tools", ()))
            # With `one_box`, `deskbox mcp` lists the tools of a box that is still being created.
            one_box = principal.role == "box" or "one_box" in query
            tools = self._catalog.choose(sets or endpoint.default_sets, one_box=one_box)
            caller = Caller(self._boxes, principal, tools, self._accounts, external_url(scope, self._boxes.settings))
        except DeskboxError as error:
            await error_response(error)(scope, receive, send)
            return
        match endpoint.transport:
            case "streamable":
                await self._streamable(caller, scope, receive, send)
            case "sse":
                name = endpoint.server_name
                instructions = None if endpoint.default_sets else INSTRUCTIONS  # those have another product's tools
                on_unknown_tool = self._catalog.unknown_tool_handlers.get(name)
                server = build_server(lambda _: caller, name, on_unknown_tool, instructions=instructions)
                async with self._sse.connect_sse(scope, receive, send) as (reader, writer):
                    await server.run(reader, writer, server.create_initialization_options())
            case "sse-message":
                await self._sse.handle_post_message(scope, receive, send)

    async def _streamable(self, caller: Caller, scope: Scope, receive: Receive, send: Send) -> None:
        scope["caller"] = caller
        headers = dict(scope["headers"])
        if scope["method"] == "POST" and SESSION_ID in headers:
            receive = await _without_stale_session(scope, receive)
        if SESSION_ID in dict(scope["headers"]):
            self._limiter.touch(scope, headers[SESSION_ID])
        elif _METHOD not in headers:
            send = self._limiter.track_new(scope, send)
        accepts_stream = scope["method"] == "POST" and b"text/event-stream" in headers.get(b"accept", b"")
        is_subscription = headers.get(_METHOD) == b"subscriptions/listen"  # the one call that the SDK streams by itself
        if accepts_stream and not (self._boxes.settings.json_response or is_subscription):
            # A proxy written in Go can drop a stream that begins while it is still finishing the request.
            always = _METHOD not in headers and PROXY_HEADERS.isdisjoint(headers)
            await EventStream(send, always=always).run(self._sessions.handle_request, scope, receive)
        else:
            await self._sessions.handle_request(scope, receive, send)


async def _without_stale_session(scope: Scope, receive: Receive) -> Receive:
    """Drops the session id from an `initialize` request, and returns a `receive` that replays the body."""
    # After a server restart some clients initialize again with their old id, which would be a 404 for ever.
    unread = [await receive()]
    if _is_initialize(unread[0].get("body", b"")):
        scope["headers"] = [header for header in scope["headers"] if header[0] != SESSION_ID]

    async def replay() -> Message:
        return unread.pop() if unread else await receive()

    return replay


def _is_initialize(body: bytes) -> bool:
    with contextlib.suppress(ValueError, AttributeError, RecursionError):
        return bool(_INITIALIZE.search(body, 0, 8192) and json.loads(body).get("method") == "initialize")
    return False


class SessionLimiter:
    """Evicts a token's least recently used session if it has too many. That client gets a 404, and starts anew."""

    def __init__(self, transport: ASGIApp) -> None:
        self._transport = transport
        self._by_token: collections.defaultdict[str, dict[bytes, None]] = collections.defaultdict(dict)

    def touch(self, scope: Scope, session_id: bytes) -> None:
        sessions = self._by_token[scope["principal"].token_id]
        if session_id in sessions:
            del sessions[session_id]
            if scope["method"] != "DELETE":
                sessions[session_id] = None

    def track_new(self, scope: Scope, send: Send) -> Send:
        """Returns a `send` that registers the session that the response creates, if any."""

        async def send_and_track(message: Message) -> None:
            if message.get("status") == 200 and (session_id := dict(message["headers"]).get(SESSION_ID)):
                sessions = self._by_token[scope["principal"].token_id]
                sessions[session_id] = None
                if len(sessions) > MAX_SESSIONS_PER_TOKEN:
                    del sessions[oldest := next(iter(sessions))]
                    await self._evict(scope, oldest)
            await send(message)

        return send_and_track

    async def _evict(self, scope: Scope, session_id: bytes) -> None:
        """Ends a session with the DELETE request that its client should have sent."""

        async def no_body() -> Message:
            return {"type": "http.request"}

        async def ignore(_: Message) -> None:
            pass

        await self._transport({**scope, "method": "DELETE", "headers": [(SESSION_ID, session_id)]}, no_body, ignore)
