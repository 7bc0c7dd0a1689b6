"""The handlers of the server's requests, one module for each family of requests."""
