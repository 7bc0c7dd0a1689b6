"""OpenMessage's HTTP API and MCP tools, under /gmessages/."""

from ...api.mcp.serving.endpoints import Endpoint

MCP_ENDPOINTS = {"/gmessages/mcp/sse": Endpoint("sse", default_sets="openmessage", server_name="openmessage")}
