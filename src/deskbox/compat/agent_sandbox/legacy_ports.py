"""Agent Sandbox's other ports. Each leads to the same routes and guard, without BASE_PATH."""

from starlette.types import ASGIApp, Receive, Scope, Send

from ...api.http.forwarded import UNPREFIXED

REST, MCP, CDP, WHATSAPP, GMESSAGES = PORTS = 8091, 8079, 9222, 8081, 7007

# What comes to a port under these paths has this prefix on the main one.
_MOVED = {
    CDP: ("/cdp", ("/json/",)),
    WHATSAPP: ("/whatsapp-mcp", ("/sse/", "/api/")),
    GMESSAGES: ("/gmessages", ("/mcp/sse/", "/api/")),
}


def at_port(app: ASGIApp, port: int) -> ASGIApp:
    prefix, paths = _MOVED.get(port, ("", ()))

    async def legacy(scope: Scope, receive: Receive, send: Send) -> None:
        scope[UNPREFIXED] = True
        if f"{scope.get('path')}/".startswith(paths):
            scope["path"] = prefix + scope["path"]
        await app(scope, receive, send)

    return legacy
