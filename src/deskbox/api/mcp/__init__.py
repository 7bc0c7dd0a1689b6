"""The MCP server: its endpoints, its tools and its prompt."""
