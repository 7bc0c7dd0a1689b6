"""Building a Dockerfile with the docker command, and importing the image into the server."""

import logging
import re
import tempfile
from pathlib import Path

from inspect_ai.util import subprocess

from ...base.errors import DeskboxError
from ...client.aio.client import AsyncClient
from .service import BUILD_TIMEOUT, Build, Service, build_error

_PROBE_TIMEOUT = 30

log = logging.getLogger("deskbox.inspect")


async def is_available() -> bool:
    try:
        return (await subprocess(["docker", "version"], timeout=_PROBE_TIMEOUT, concurrency=False)).success
    except OSError:
        return False


async def build(spec: Build) -> Service:
    if re.search(rb"(?im)^\s*ENTRYPOINT\s", spec.dockerfile.read_bytes()):
        log.warning(f"A box does not run the ENTRYPOINT of {spec.dockerfile}. Give it in a compose file if it matters.")
    with tempfile.TemporaryDirectory(prefix="deskbox-build-") as scratch:
        id_file, archive = Path(scratch, "id"), Path(scratch, "image.tar")
        args = [f"--build-arg={name}={value}" for name, value in spec.args]
        await _docker(spec, "build", f"--iidfile={id_file}", f"--file={spec.dockerfile}", *args, str(spec.context))
        image_id = id_file.read_text().strip()
        name = f"localhost/deskbox-inspect:{image_id.rpartition(':')[2][:32]}"
        async with AsyncClient() as client:
            if not any(name in image.names for image in await client.images.list()):
                # As an archive, since the server may have another engine, or none.
                await _docker(spec, "save", f"--output={archive}", image_id)
                await client.images.load(archive, name)
    return Service(image=name)


async def _docker(spec: Build, *args: str) -> None:
    try:
        result = await subprocess(["docker", *args], timeout=BUILD_TIMEOUT, concurrency=False)
    except TimeoutError:
        raise DeskboxError("timeout", f"docker {args[0]} of {spec.dockerfile} took over {BUILD_TIMEOUT} s.") from None
    if not result.success:
        raise build_error(f"docker {args[0]} of {spec.dockerfile} failed.", result.stdout + result.stderr)
