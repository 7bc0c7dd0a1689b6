"""Fails unless a connection to an address outside the box arrives at the egress worker. `deskbox doctor` runs it."""

import _socket
import struct
import sys

# The address is reserved for examples, and the worker answers a query for AAAA records without looking anything up.
_DNS_SERVER = ("192.0.2.1", 53)
_QUERY = struct.pack("!6HB2H", 1, 0, 1, 0, 0, 0, 0, 28, 1)


def main() -> None:
    connection = _socket.socket()
    try:
        connection.connect(_DNS_SERVER)
        connection.sendall(len(_QUERY).to_bytes(2) + _QUERY)
        if not connection.recv(1):
            sys.exit("the egress worker did not answer")
    except OSError as error:
        sys.exit(f"a connection was not redirected ({error.strerror})")
