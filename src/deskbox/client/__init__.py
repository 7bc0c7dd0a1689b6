"""Clients of a server: the SDK, and the light modules that the command line shares with it.

Importing this package loads neither. The SDK's logic is in aio/. scripts/generate_sdk.py generates sync/ from that, and
models.py from the server's schema.
"""
