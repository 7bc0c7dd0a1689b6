"""Agent Sandbox's routes and tools for WhatsApp Web and Google Messages on the web."""
