"""The routes and tools of Agent Sandbox's WhatsApp sidecar, served by native WhatsApp."""
