"""A device's files and apps. Bytes stream through its shell, so no path on the host is ever involved."""

import asyncio
import contextlib
import posixpath
import re
import secrets
from collections.abc import AsyncGenerator, AsyncIterable, AsyncIterator

from ...abilities.shell.output import decode
from ...base.errors import DeskboxError
from .device import Device, failure

SCRATCH = "/data/local/tmp"

_INSTALL_TIMEOUT = 300
_CLEANUP_TIMEOUT = 5
_PACKAGE = re.compile(r"[A-Za-z]\w*(\.\w+)+", re.ASCII)


async def push(device: Device, path: str, content: AsyncIterable[bytes]) -> int:
    """Writes a file on the device atomically, and returns its size."""
    _require_absolute(path)
    if path.endswith("/") or (await device.attempt("test", "-d", path)).exit_code == 0:
        raise DeskboxError("is_directory", f"{path} is a directory on the device. Add the file's name.")
    await device.run("mkdir", "-p", directory := posixpath.dirname(path))
    async with scratch_file(device, directory) as temporary:
        size = await _write(device, temporary, content)
        await device.run("mv", "-f", temporary, path)
    return size


async def pull(device: Device, path: str, limit: int) -> AsyncGenerator[bytes]:
    _require_absolute(path)
    found = await device.attempt("stat", "-L", "-c", "%F", path)
    if found.exit_code:
        code = "permission_denied" if "denied" in found.error_text else "not_found"
        raise DeskboxError(code, f"On the device: {found.error_text}. Check the path.")
    if not found.stdout.head.startswith(b"regular"):
        code = "is_directory" if found.stdout.head.startswith(b"directory") else "invalid_request"
        raise DeskboxError(code, f"{path} is not a plain file. Name one, or pack it with tar in the device's shell.")
    async with contextlib.aclosing(device.read(path)) as chunks:
        async for chunk in chunks:
            if (limit := limit - len(chunk)) < 0:
                raise DeskboxError("too_large", f"{path} is too large. Raise DESKBOX_MAX_UPLOAD_MB.")
            yield chunk


async def install(device: Device, apk: AsyncIterable[bytes]) -> int:
    """Installs an APK and returns its size. It replaces an older version, keeping its data."""
    async with scratch_file(device, SCRATCH, ".apk") as path:
        size = await _write(device, path, apk)
        result = await device.attempt("pm", "install", "-r", "-t", path, seconds=_INSTALL_TIMEOUT)
    if b"Success" not in result.stdout.head.splitlines():
        raise failure("Installing", result)
    return size


async def packages(device: Device) -> list[str]:
    listing = decode(await device.run("pm", "list", "packages", limit=1 << 20))
    return sorted(re.findall(r"^package:(\S+)$", listing, re.MULTILINE))


def is_package(name: str) -> bool:
    return bool(_PACKAGE.fullmatch(name))


@contextlib.asynccontextmanager
async def scratch_file(device: Device, directory: str, suffix: str = "") -> AsyncIterator[str]:
    async def clean_up() -> None:
        with contextlib.suppress(DeskboxError):
            await device.run("rm", "-f", path, seconds=_CLEANUP_TIMEOUT)

    path = posixpath.join(directory, f"deskbox-{secrets.token_hex(6)}{suffix}")
    try:
        yield path
    finally:
        await asyncio.shield(clean_up())


async def _write(device: Device, path: str, content: AsyncIterable[bytes]) -> int:
    size = 0

    async def counted() -> AsyncGenerator[bytes]:
        nonlocal size
        async for chunk in content:
            size += len(chunk)
            yield chunk

    async with contextlib.aclosing(counted()) as chunks:
        await device.write(path, chunks)
    if (await device.run("stat", "-c", "%s", path)).strip() != b"%d" % size:
        raise DeskboxError("android_failed", "Only part of the file reached the device. Check its free space.")
    return size


def _require_absolute(path: str) -> None:
    if not path.startswith("/"):
        raise DeskboxError("invalid_request", "A path on the device starts with /, such as /sdcard/Download/a.pdf.")
