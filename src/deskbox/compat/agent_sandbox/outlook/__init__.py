"""Agent Sandbox's Outlook routes and tools."""
