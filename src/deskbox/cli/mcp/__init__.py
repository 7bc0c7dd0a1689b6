"""`deskbox mcp` and `deskbox connect`: serving MCP on stdio, and configuring its clients."""
