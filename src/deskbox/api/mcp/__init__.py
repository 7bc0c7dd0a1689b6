"""The MCP server. Each feature's tools have a module, `tool` defines what a tool is, and `serving` is the plumbing."""
