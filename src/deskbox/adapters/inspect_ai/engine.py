"""Building a Dockerfile with the docker command, and giving the image to the server."""

import logging
import re
import tempfile
from pathlib import Path

from inspect_ai.util import subprocess

from ...base.errors import DeskboxError
from ...client.aio.client import AsyncClient
from .service import BUILD_SECONDS, Build, Service, failed_build

_TIMEOUT = 30

log = logging.getLogger("deskbox.inspect")


async def is_there() -> bool:
    try:
        return (await subprocess(["docker", "version"], timeout=_TIMEOUT, concurrency=False)).success
    except OSError:
        return False


async def build(wanted: Build) -> Service:
    if re.search(rb"(?im)^\s*ENTRYPOINT\s", wanted.dockerfile.read_bytes()):
        log.warning(
            f"A box does not run the ENTRYPOINT of {wanted.dockerfile}. Give it in a compose file if it matters."
        )
    with tempfile.TemporaryDirectory(prefix="deskbox-build-") as scratch:
        id_file, archive = Path(scratch, "id"), Path(scratch, "image.tar")
        args = [f"--build-arg={name}={value}" for name, value in wanted.args]
        await _docker(
            wanted, "build", f"--iidfile={id_file}", f"--file={wanted.dockerfile}", *args, str(wanted.context)
        )
        image_id = id_file.read_text().strip()
        name = f"localhost/deskbox-inspect:{image_id.rpartition(':')[2][:32]}"
        async with AsyncClient() as client:
            if not any(name in image.names for image in await client.images.list()):
                # As an archive, since the server may have another engine, or none.
                await _docker(wanted, "save", f"--output={archive}", image_id)
                await client.images.load(archive, name)
    return Service(image=name)


async def _docker(wanted: Build, *args: str) -> None:
    try:
        done = await subprocess(["docker", *args], timeout=BUILD_SECONDS, concurrency=False)
    except TimeoutError:
        raise DeskboxError("timeout", f"docker {args[0]} of {wanted.dockerfile} took over {BUILD_SECONDS} s.") from None
    if not done.success:
        raise failed_build(f"docker {args[0]} of {wanted.dockerfile} failed.", done.stdout + done.stderr)
