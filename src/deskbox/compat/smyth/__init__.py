"""Smyth Docker Commander's container and MCP tools."""
