"""The MCP protocol's plumbing: endpoints, transports, sessions, request handlers and the catalog of tool sets."""
