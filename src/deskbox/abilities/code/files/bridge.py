"""Runs in the box, on the box's own Python: it starts a kernel, and stands between that and the server.

The frames on its socket are described in ../kernel.py. It is a process of its own, so that it is heard
whatever the kernel does.
"""

from __future__ import annotations

import abc
import contextlib
import json
import os
import select
import signal
import socket
import sys
from typing import Any, NoReturn

_READ_SIZE = 1 << 16
# A child in the background may write for ever, and no pipe holds more than this.
_MAX_PIPE_SIZE = 1 << 20


class Bridge(abc.ABC):
    """The base of a language's bridge. A subclass calls `finish` at the end of each cell."""

    def __init__(self, folder: str) -> None:
        self.folder = folder
        self.is_busy = False
        self._server: socket.socket | None = None
        self._cell_owner: socket.socket | None = None
        """The connection that asked for the running cell."""
        self._unread = bytearray()
        self._pipes: dict[int, str] = {}

    @abc.abstractmethod
    def exec_kernel(self) -> NoReturn: ...

    @abc.abstractmethod
    def attach(self) -> int:
        """Waits until the kernel is ready, and returns the descriptor on which its events arrive."""

    @abc.abstractmethod
    def begin(self, code: str, env: dict[str, str]) -> None: ...

    @abc.abstractmethod
    def poll_kernel(self) -> None: ...

    def interrupt(self) -> None:
        with contextlib.suppress(OSError):
            os.killpg(self._kernel, signal.SIGINT)

    def emit(self, kind: str, fields: Any) -> None:
        self._forward_output()
        self._send(kind, json.dumps(fields, ensure_ascii=False).encode(errors="replace"))

    def finish(self, count: int | None) -> None:
        self.emit("end", count)
        self.is_busy = False
        self._cell_owner = None

    def serve(self, variables: list[str]) -> NoReturn:
        hello = json.dumps({name: os.environ.get(name, "") for name in variables}).encode()
        ended = self._fork()
        events = self.attach()
        self._forward_output()
        listener = socket.socket(socket.AF_UNIX)
        listener.bind(f"{self.folder}/socket")
        listener.listen()
        print("\nready", flush=True)
        while True:
            self.poll_kernel()
            self._handle_requests()
            # A new server's requests wait until the cell that the last one left has ended.
            servers = [self._server] if self._server and not (self.is_busy and self._cell_owner is None) else []
            watched: list[Any] = [ended, events, listener, *servers, *self._pipes]
            readable = select.select(watched, [], [])[0]
            if ended in readable:
                os.read(ended, _READ_SIZE)
                self.exit_if_kernel_died()
            if any(fd in readable for fd in self._pipes):
                self._forward_output()
            if listener in readable:
                self._disconnect()
                self._server = listener.accept()[0]
                self._write(self._server, "hello", hello)
            elif self._server in readable:
                self._receive()

    def exit_if_kernel_died(self) -> None:
        """Exits if the kernel has exited, with the same status or signal, so that the guest can report it."""
        pid, status = os.waitpid(self._kernel, os.WNOHANG)
        if pid:
            self._forward_output()
            if os.WIFSIGNALED(status):
                with contextlib.suppress(OSError):
                    signal.signal(os.WTERMSIG(status), signal.SIG_DFL)
                os.kill(os.getpid(), os.WTERMSIG(status))
            os._exit(os.WEXITSTATUS(status))

    def _fork(self) -> int:
        """Returns a descriptor that becomes readable when the kernel may have ended."""
        pipes = [os.pipe(), os.pipe()]
        self._kernel = os.fork()
        if self._kernel == 0:
            os.setpgid(0, 0)  # an interrupt also reaches what a cell has started
            for number, (reader, writer) in enumerate(pipes, 1):
                os.dup2(writer, number)
                os.close(reader)
                os.close(writer)
            self.exec_kernel()
        for (reader, writer), name in ((pipes[0], "stdout"), (pipes[1], "stderr")):
            os.close(writer)
            os.set_blocking(reader, False)
            self._pipes[reader] = name
        ended, waker = os.pipe()
        os.set_blocking(waker, False)
        signal.set_wakeup_fd(waker)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        return ended

    def _receive(self) -> None:
        data = b""
        with contextlib.suppress(OSError):
            data = self._server.recv(_READ_SIZE) if self._server else b""
        self._unread += data
        if not data:
            self._disconnect()

    def _handle_requests(self) -> None:
        while b"\n" in self._unread:
            line, _, self._unread = self._unread.partition(b"\n")
            request = json.loads(line)
            if "code" in request:
                self.is_busy = True
                self._cell_owner = self._server
                self.begin(request["code"], request["env"])
            elif self.is_busy:
                self.interrupt()

    def _disconnect(self) -> None:
        if self._cell_owner:
            self.interrupt()
        if self._server:
            self._server.close()
        self._server = None
        self._cell_owner = None
        self._unread = bytearray()

    def _forward_output(self) -> None:
        for fd, name in list(self._pipes.items()):
            with contextlib.suppress(BlockingIOError):
                for _ in range(_MAX_PIPE_SIZE // _READ_SIZE):
                    if not (data := os.read(fd, _READ_SIZE)):
                        del self._pipes[fd]
                        break
                    self._send(name, data)

    def _send(self, kind: str, payload: bytes) -> None:
        if self._cell_owner:
            self._write(self._cell_owner, kind, payload)
        elif kind in ("stdout", "stderr"):  # between cells, it goes to the process's log
            sys.stdout.buffer.write(payload)
            sys.stdout.flush()

    def _write(self, connection: socket.socket, kind: str, payload: bytes) -> None:
        try:
            connection.sendall(f"{kind} {len(payload)}\n".encode() + payload)
        except OSError:
            self._disconnect()


def exit_unavailable(advice: str) -> NoReturn:
    """Exits with EX_UNAVAILABLE after printing how to install what is missing."""
    print(advice, flush=True)
    sys.exit(os.EX_UNAVAILABLE)
