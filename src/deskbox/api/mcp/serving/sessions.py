"""A limit on each token's MCP sessions, since many clients never end theirs."""

import collections

from starlette.types import ASGIApp, Message, Scope, Send

MAX_SESSIONS_PER_TOKEN = 500
SESSION_ID = b"mcp-session-id"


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
