#!/usr/bin/python3
"""A fake X server that runs in a box and sends the kind of bad reply that the LIE environment variable names."""

import itertools
import os
import socket
import struct
import sys

GET_GEOMETRY, GET_PROPERTY = 14, 20
ANSWERED = (GET_GEOMETRY, 16, GET_PROPERTY, 38, 98)


def serve(stream, lie):
    stream.read(48)
    stream.write(struct.pack("<B5xH", 1, 20) + bytes(80))
    for sequence in itertools.count(1):
        stream.flush()
        opcode, words = struct.unpack("<BxH", stream.read(4))
        stream.read(4 * words - 4)
        if opcode == GET_PROPERTY:  # two windows
            stream.write(struct.pack("<BBHI8xI12x8x", 1, 32, sequence, 2, 2))
        elif opcode in ANSWERED:
            side = 65535 if lie == "size" else 7680
            stream.write(struct.pack("<BxHI8xHH12x", 1, sequence, 0xFFFFFFFF * (lie == "length"), side, side))


if __name__ == "__main__":
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(f"\0/tmp/.X11-unix/X{sys.argv[1][1:]}")
        listener.listen()
        os.write(3, b"\n")
        serve(listener.accept()[0].makefile("rwb"), os.environ["LIE"])
