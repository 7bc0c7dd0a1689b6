"""The server's end of a connection to a guest."""

from .multiplexer import MAX_CHANNELS, Channel, Fields, Link, LinkLostError, TlsSocket, sanitize, unpack_message
from .streams import Stream

__all__ = [
    "MAX_CHANNELS",
    "Channel",
    "Fields",
    "Link",
    "LinkLostError",
    "Stream",
    "TlsSocket",
    "sanitize",
    "unpack_message",
]
