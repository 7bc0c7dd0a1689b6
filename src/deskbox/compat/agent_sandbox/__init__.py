"""Agent Sandbox's routes, MCP tools and ports.

Its shell, file and browser routes have the same shape as Deskbox's own, so `api.rest` serves them.
"""

from ...api.mcp.serving.endpoints import Endpoint

MCP_SERVER_NAME = "agent-sandbox"
MCP_ENDPOINTS = {
    "/mcp/sse": Endpoint("sse", default_sets="agent-sandbox", server_name=MCP_SERVER_NAME),
    "/mcp/messages": Endpoint("sse-message"),
    "/whatsapp-mcp/sse": Endpoint("sse", default_sets="whatsapp-mcp", server_name="whatsapp-mcp"),
}
