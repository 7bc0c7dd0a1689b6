"""The plumbing that FastAPI routes share: the application, error handlers, request context, streams and WebSockets."""
