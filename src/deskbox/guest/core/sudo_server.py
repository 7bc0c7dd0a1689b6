"""The guest's half of sudo: it runs sudo again, as root, for the box's own user."""

from __future__ import annotations

import _socket
import os
import struct

from ..shared import protocol
from ..shared.locations import SOCKETS, SUDO, SUDO_SOCKET
from . import children, loop, ptys, users

STATUS = struct.Struct("!i")
_STREAMS = struct.Struct("3i")
_GRACE = 0.5


def listen(user: users.User) -> None:
    """Serves sudo to `user`. The socket's owner and mode keep other users out."""
    os.makedirs(SOCKETS, 0o755, exist_ok=True)
    listener = loop.listen_at(SUDO_SOCKET)
    os.chown(SUDO_SOCKET, user.uid, user.gid)
    loop.on_connection(listener, lambda fd: loop.Task(_serve(_socket.socket(fileno=fd))))


def send_request(request: bytes, streams: list[int]) -> _socket.socket:
    """Sends sudo's request. Each byte then sent on the socket signals the command, and the reply is its STATUS."""
    guest = _socket.socket(_socket.AF_UNIX)
    guest.connect(SUDO_SOCKET)
    rights = _socket.SOL_SOCKET, _socket.SCM_RIGHTS, _STREAMS.pack(*streams)
    guest.sendmsg([protocol.COUNT.pack(len(request))], [rights])
    guest.sendall(request)
    return guest


async def _serve(caller: _socket.socket) -> None:
    caller.setblocking(False)
    try:
        tree = await _start(caller)
        while numbers := await loop.read(caller.fileno(), 16):
            for number in numbers:
                if tree.exit_code is None:
                    with users.ActingAs(users.ROOT):
                        os.killpg(tree.pid, number)
        if tree.exit_code is None:  # sudo was killed, which must end its command too
            await tree.end(_GRACE)
    except (OSError, ValueError, struct.error, protocol.ProtocolError):
        pass
    finally:
        loop.close(caller.detach())


async def _start(caller: _socket.socket) -> children.ProcessTree:
    await loop.readable(caller.fileno())
    rights_size = _socket.CMSG_SPACE(_STREAMS.size)
    size, rights, _, _ = caller.recvmsg(protocol.COUNT.size, rights_size, _socket.MSG_CMSG_CLOEXEC)
    streams = [fd for _, _, data in rights for (fd,) in struct.iter_unpack("i", data)]

    relayed_by = 0

    def exited(status: int) -> None:
        if relayed := ptys.behind_sudo.pop(relayed_by, None):
            os.close(relayed[0])
        try:
            caller.send(STATUS.pack(status))
        except OSError:
            pass

    try:
        left, message = min(protocol.COUNT.unpack(size)[0], protocol.MAX_PAYLOAD), b""
        while len(message) < left and (data := await loop.read(caller.fileno(), left - len(message))):
            message += data
        request = protocol.unpack_message(message)[0]
        argv, env, cwd = [SUDO, *request["argv"]], request["env"], request["cwd"]
        with users.ActingAs(users.ROOT):
            if not request["terminal"]:
                return children.spawn(argv, env, cwd, streams, exited, join=request["tag"])
            tree = children.spawn_on_terminal(argv, env, cwd, streams[0], [], exited, join=request["tag"])
        if request["group"] not in ptys.behind_sudo:
            relayed_by = request["group"]
            ptys.behind_sudo[relayed_by] = streams.pop(), tree.pid
        return tree
    finally:
        for fd in streams:
            os.close(fd)
