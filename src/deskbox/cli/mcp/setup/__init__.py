"""`deskbox connect`, and how it edits an MCP client's own configuration files."""
