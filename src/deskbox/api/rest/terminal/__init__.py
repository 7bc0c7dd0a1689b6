"""The REST routes for terminals, the WebSocket that attaches to one, and their recordings."""
