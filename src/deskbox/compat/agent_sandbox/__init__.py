"""Agent Sandbox's REST routes and MCP tools."""
