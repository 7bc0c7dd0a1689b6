"""The MCP protocol's plumbing: its endpoints, and its transports over HTTP and from inside a box."""
