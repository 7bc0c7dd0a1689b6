"""The REST API, the MCP server, previews, OAuth and the dashboard. They translate requests and hold no logic."""
