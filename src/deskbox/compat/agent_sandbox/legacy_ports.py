"""Agent Sandbox's other ports. Each serves the same routes behind the same guard, without BASE_PATH."""

from starlette.types import ASGIApp, Receive, Scope, Send

from ...api.http.forwarded import UNPREFIXED

REST, MCP, CDP, WHATSAPP, GMESSAGES = PORTS = 8091, 8079, 9222, 8081, 7007

# For each port: the prefix that its paths have on the main port, and the paths that get it.
_PATH_PREFIXES = {
    CDP: ("/cdp", ("/json/",)),
    WHATSAPP: ("/whatsapp-mcp", ("/sse/", "/api/")),
    GMESSAGES: ("/gmessages", ("/mcp/sse/", "/api/")),
}


def at_port(app: ASGIApp, port: int) -> ASGIApp:
    """Wraps the application for one legacy port, mapping that port's paths to those of the main port."""
    prefix, paths = _PATH_PREFIXES.get(port, ("", ()))

    async def middleware(scope: Scope, receive: Receive, send: Send) -> None:
        scope[UNPREFIXED] = True
        if f"{scope.get('path')}/".startswith(paths):
            scope["path"] = prefix + scope["path"]
        await app(scope, receive, send)

    return middleware
