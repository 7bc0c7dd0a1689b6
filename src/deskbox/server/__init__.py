"""The server process. This is the only place where the parts are wired together."""
