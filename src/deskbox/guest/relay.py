"""Connects stdin and stdout to the guest's socket, for a runtime that can reach a box only by running a program.

The name of this module is part of the protocol: a server also runs it in boxes that an earlier release started, from
that release's kit. That is why it is not in `programs`.
"""

import _socket
import _thread
import os
import sys
import time

from .shared.locations import GUEST_SOCKET

_TIMEOUT = 60


def _copy(source: int, target: int) -> None:
    try:
        while data := memoryview(os.read(source, 96 << 10)):
            while data:
                data = data[os.write(target, data) :]
    finally:
        os._exit(0)


def main() -> None:
    guest, deadline = _socket.socket(_socket.AF_UNIX), time.monotonic() + _TIMEOUT
    while guest.connect_ex(GUEST_SOCKET):  # the guest may not be listening yet, and nothing tells when it is
        if time.monotonic() > deadline:
            sys.exit("the guest's socket is gone")
        time.sleep(0.005)
    _thread.stack_size(256 << 10)
    _thread.start_new_thread(_copy, (0, guest.fileno()))
    _copy(guest.fileno(), 1)
