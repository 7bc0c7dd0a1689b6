"""The few things that differ between blocking and async code, in pairs. Generating sync/ drops the async prefixes."""

import asyncio
import contextlib
import inspect
import io
import time
from collections.abc import AsyncGenerator, AsyncIterable, Callable, Generator, Iterable
from pathlib import Path
from typing import IO, Any, Self, TypeVar

import anyio
import httpcore2

from ..base.home import socket_address

_CHUNK_BYTES = 1 << 20

_T = TypeVar("_T")

Content = str | bytes | IO[str] | IO[bytes] | Iterable[str | bytes]
AsyncContent = Content | AsyncIterable[str | bytes]

sleep, async_sleep = time.sleep, anyio.sleep


def offload(work: Callable[[], _T]) -> _T:
    return work()


async def async_offload(work: Callable[[], _T]) -> _T:
    """Runs blocking work in a thread."""
    return await anyio.to_thread.run_sync(work)


def notify(callback: Callable[[_T], object] | None, value: _T) -> None:
    if callback:
        callback(value)


async def async_notify(callback: Callable[[_T], object] | None, value: _T) -> None:
    """Calls the callback, if there is one. It may be a coroutine function."""
    if callback and inspect.isawaitable(result := callback(value)):
        await result


def shielded() -> contextlib.AbstractContextManager[object, None]:
    return contextlib.nullcontext()


def async_shielded() -> anyio.CancelScope:
    """Returns a scope in which clean-up can run in a task that is being cancelled."""
    return anyio.CancelScope(shield=True)


def current_loop() -> object:
    return None


def async_current_loop() -> object:
    return asyncio.get_running_loop()


def chunks(content: Content) -> Generator[bytes]:
    """Yields text, bytes, a file or an iterable as chunks of bytes, none of them empty."""
    if isinstance(content, str | bytes | bytearray | memoryview):
        content = io.BytesIO(content.encode() if isinstance(content, str) else content)
    if hasattr(content, "read"):
        while chunk := content.read(_CHUNK_BYTES):
            yield _as_bytes(chunk)
    else:
        yield from map(_as_bytes, filter(None, content))  # an empty chunk would end a request's body


def _as_bytes(chunk: str | bytes) -> bytes:
    return chunk.encode() if isinstance(chunk, str) else bytes(memoryview(chunk))


async def async_chunks(content: AsyncContent) -> AsyncGenerator[bytes]:
    if isinstance(content, AsyncIterable):
        async for chunk in content:
            if chunk:
                yield _as_bytes(chunk)
    elif isinstance(content, str | bytes):
        for chunk in chunks(content):
            yield chunk
    else:
        source = chunks(content)
        while chunk := await async_offload(lambda: next(source, b"")):
            yield chunk


class Backend(httpcore2.SyncBackend):
    """A network backend that can reach a Unix socket whose path is longer than the kernel's limit."""

    def connect_unix_socket(self, path: str, *args: Any, **options: Any) -> httpcore2.NetworkStream:
        with socket_address(Path(path)) as address:
            return super().connect_unix_socket(address, *args, **options)


class AsyncBackend(httpcore2.AnyIOBackend):
    async def connect_unix_socket(self, path: str, *args: Any, **options: Any) -> httpcore2.AsyncNetworkStream:
        with socket_address(Path(path)) as address:
            return await super().connect_unix_socket(address, *args, **options)


class Creatable:
    """A base for an object that is created on the server as soon as it is constructed."""

    def _after_init(self) -> None:
        self._create()

    def _create(self) -> Self:
        raise NotImplementedError


class AsyncCreatable:
    """A base for an object that is created on the server when it is awaited."""

    def _after_init(self) -> None:
        pass

    def __await__(self) -> Generator[Any, None, Self]:
        return self._create().__await__()

    async def _create(self) -> Self:
        raise NotImplementedError
