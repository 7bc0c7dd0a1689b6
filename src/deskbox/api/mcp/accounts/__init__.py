"""The MCP tools for the person's accounts."""
