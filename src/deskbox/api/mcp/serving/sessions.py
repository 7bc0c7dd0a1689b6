"""Keeping each token's MCP sessions within bounds. Many clients never end theirs."""

import collections

from starlette.types import ASGIApp, Message, Scope, Send

MOST_FOR_A_TOKEN = 500
SESSION_ID = b"mcp-session-id"


class Sessions:
    """The least recently used makes way. Its client, if it comes back, gets a 404 and starts another."""

    def __init__(self, transport: ASGIApp) -> None:
        self._transport = transport
        self._of_token: collections.defaultdict[str, dict[bytes, None]] = collections.defaultdict(dict)

    def note_use(self, scope: Scope, session_id: bytes) -> None:
        sessions = self._of_token[scope["principal"].token_id]
        if session_id in sessions:
            del sessions[session_id]
            if scope["method"] != "DELETE":
                sessions[session_id] = None

    def noting_new(self, scope: Scope, send: Send) -> Send:
        async def noting(message: Message) -> None:
            if message.get("status") == 200 and (session_id := dict(message["headers"]).get(SESSION_ID)):
                sessions = self._of_token[scope["principal"].token_id]
                sessions[session_id] = None
                if len(sessions) > MOST_FOR_A_TOKEN:
                    del sessions[oldest := next(iter(sessions))]
                    await self._end(scope, oldest)
            await send(message)

        return noting

    async def _end(self, scope: Scope, session_id: bytes) -> None:
        """As its client should have."""

        async def no_body() -> Message:
            return {"type": "http.request"}

        async def ignore(_: Message) -> None:
            pass

        await self._transport({**scope, "method": "DELETE", "headers": [(SESSION_ID, session_id)]}, no_body, ignore)
