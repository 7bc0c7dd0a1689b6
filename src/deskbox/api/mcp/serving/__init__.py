"""The MCP protocol's plumbing: endpoints, transports, sessions and the catalog of tool sets."""
