"""Fetching an image's blobs into a folder, in the OCI layout. skopeo does the transfer, and checks each digest."""

import asyncio
import base64
import contextlib
import dataclasses
import hashlib
import json
import os
import re
import shutil
import time
from collections.abc import Collection
from pathlib import Path
from typing import IO, Any, cast

from ..base.errors import DeskboxError
from ..base.home import write_private
from ..transport import sanitize
from . import archives
from .archives import ARCHITECTURE
from .names import Name
from .progress import Progress, Report, with_progress
from .registry import Credentials, pull_failure

_INSTALL_SKOPEO = "Run `sudo apt-get install skopeo` (on Fedora, `sudo dnf install skopeo`)."

_DIGEST = re.compile(r"sha256:[0-9a-f]{64}")
_MAX_LAYERS = 127
_RESPONSE_TIMEOUT = 30
_STALL_TIMEOUT = 120
_POLICIES = ("/etc/containers/policy.json", "~/.config/containers/policy.json")


class SkopeoError(Exception):
    """skopeo failed, or what it returned is not an image."""


@dataclasses.dataclass(frozen=True)
class Manifest:
    digest: str
    layers: list[tuple[str, int]]
    """The digest and size of each layer, from the bottom up."""
    config: str

    @classmethod
    def parse(cls, data: bytes) -> "Manifest":
        try:
            document = json.loads(data)
            layers = [(layer["digest"], int(layer["size"])) for layer in document["layers"]]
            manifest = cls(f"sha256:{hashlib.sha256(data).hexdigest()}", layers, document["config"]["digest"])
            if all(map(_DIGEST.fullmatch, (manifest.config, *dict(layers)))) and len(layers) <= _MAX_LAYERS:
                return manifest
        except (ValueError, LookupError, TypeError):
            pass
        raise SkopeoError(f"it is not an OCI or Docker image of at most {_MAX_LAYERS} layers")


class Layout:
    """The working folder for fetching one image. The caller creates and removes `folder`."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._access_flags: list[str] = []
        self._anonymous = False
        (folder / "image/blobs/sha256").mkdir(parents=True)

    def blob(self, digest: str) -> Path:
        return self._folder / "image/blobs" / digest.replace(":", "/")

    def config(self, manifest: Manifest) -> dict[str, Any]:
        """Returns the image's configuration. Refuses an image for another platform."""
        try:
            config = json.loads(self.blob(manifest.config).read_bytes())
            target = f"{config.get('os') or 'linux'}/{config.get('architecture') or ARCHITECTURE}"
        except (ValueError, AttributeError):
            raise DeskboxError("invalid_request", "The image's configuration is damaged. Build it again.") from None
        if target != f"linux/{ARCHITECTURE}":
            message = f"The image is for {sanitize(target)}, and this machine is linux/{ARCHITECTURE}. Choose another."
            raise DeskboxError("unsupported", message)
        return cast(dict[str, Any], config)

    async def fetch_manifest(self, name: Name, credentials: Credentials | None, *, anonymous: bool) -> Manifest:
        """Fetches the manifest for the host's platform, and nothing else."""
        self._access_flags = ["tls-verify=false"] if name.is_on_loopback else []  # as Docker does
        self._anonymous, auths = anonymous, {}
        if credentials:
            secret = base64.b64encode(f"{credentials.username}:{credentials.password}".encode()).decode()
            auths[name.registry] = {"auth": secret, "identitytoken": credentials.identity_token}
        # With no file named, skopeo looks in Podman's. Its --no-creds alone would not hold for a mirror.
        if credentials or anonymous:
            write_private(self._folder / "auth.json", json.dumps({"auths": auths}), durable=False)
            self._access_flags += ["authfile=auth.json", *(["no-creds"] if anonymous else [])]
        try:
            async with asyncio.timeout(_RESPONSE_TIMEOUT):
                data = await self._inspect(name.full_name)
                if digest := _digest_for_host(data):
                    data = await self._inspect(f"{name.repository}@{digest}")
            return Manifest.parse(data)
        except (SkopeoError, TimeoutError) as error:
            raise pull_failure(name, str(error) or f"no answer in {_RESPONSE_TIMEOUT} s", anonymous=anonymous) from None

    async def download(self, name: Name, manifest: Manifest, needed: Collection[str], report: Report) -> Manifest:
        """Fetches the configuration, and the layers whose digests are in `needed`."""
        for digest, size in manifest.layers:
            if digest not in needed:  # skopeo fetches no blob that is there, and an empty one takes no space
                with self.blob(digest).open("wb") as placeholder, contextlib.suppress(OSError, OverflowError):
                    placeholder.truncate(size)
        total = sum(size for digest, size in dict(manifest.layers).items() if digest in needed)
        last_done, last_progress_at = 0, time.monotonic()

        def measure() -> Progress:
            nonlocal last_done, last_progress_at
            done = min(total, self._bytes_on_disk())
            if done != last_done:
                last_done, last_progress_at = done, time.monotonic()
            elif time.monotonic() - last_progress_at > _STALL_TIMEOUT:
                raise SkopeoError(f"nothing arrived for {_STALL_TIMEOUT} s")
            return Progress(f"downloading {name}", done, total)

        source = f"docker://{name.repository}@{manifest.digest}"
        try:
            copying = self._copy(source, "--retry-times=2", *(f"--src-{flag}" for flag in self._access_flags))
            return await with_progress(copying, measure, report)
        except SkopeoError as error:
            raise pull_failure(name, str(error), anonymous=self._anonymous) from None

    async def import_archive(self, archive: Path, contents: archives.ArchiveContents, index: int) -> Manifest:
        """Copies the image number `index` from an archive."""
        if contents.kind == "root":
            return await asyncio.to_thread(self._import_rootfs, archive)
        try:
            if contents.kind == "docker":
                await asyncio.to_thread(archives.decompress, archive, self._folder / "archive")
                return await self._copy(f"docker-archive:archive:@{index}")
            await asyncio.to_thread(self._extract_oci, archive, contents.descriptors[index])
            return await self._copy("oci:given")
        except SkopeoError as error:
            raise DeskboxError("invalid_request", f"Cannot read the archive: {sanitize(str(error))}.") from None

    def _import_rootfs(self, archive: Path) -> Manifest:
        with archive.open("rb") as file:
            layer = f"sha256:{hashlib.file_digest(file, 'sha256').hexdigest()}"
        self.blob(layer).symlink_to(archive)
        config = f"sha256:{hashlib.sha256(b'{}').hexdigest()}"
        self.blob(config).write_text("{}")
        layers = [{"digest": layer, "size": archive.stat().st_size}]
        return Manifest.parse(json.dumps({"config": {"digest": config}, "layers": layers}).encode())

    def _extract_oci(self, archive: Path, descriptor: object) -> None:
        """Extracts an OCI archive's blobs, only to paths that we choose, with an index of just one image."""
        blobs = self._folder / "given/blobs/sha256"
        blobs.mkdir(parents=True)
        with archive.open("rb") as file, archives.open_tar(file) as tar:
            for member in tar:
                if member.isreg() and (match := re.fullmatch(r"(?:\./)?blobs/sha256/([0-9a-f]{64})", member.name)):
                    with (blobs / match[1]).open("wb") as blob:
                        shutil.copyfileobj(cast(IO[bytes], tar.extractfile(member)), blob)
        (self._folder / "given/oci-layout").write_text('{"imageLayoutVersion": "1.0.0"}')
        (self._folder / "given/index.json").write_text(json.dumps({"schemaVersion": 2, "manifests": [descriptor]}))

    def _bytes_on_disk(self) -> int:
        done = 0
        for folder in (self._folder / "image", self._folder / "image/blobs/sha256"):
            for entry in os.scandir(folder):
                with contextlib.suppress(FileNotFoundError):
                    done += entry.stat().st_blocks * 512 if entry.is_file() else 0
        return done

    async def _inspect(self, reference: str) -> bytes:
        flags = [f"--{flag}" for flag in self._access_flags]
        return await self._skopeo("inspect", "--raw", *flags, f"docker://{reference}")

    async def _copy(self, source: str, *flags: str) -> Manifest:
        keep_layers = "--dest-oci-accept-uncompressed-layers"
        await self._skopeo("copy", "--quiet", "--remove-signatures", keep_layers, *flags, source, "oci:image:image")
        (descriptor,) = json.loads((self._folder / "image/index.json").read_text())["manifests"]
        return Manifest.parse(self.blob(descriptor["digest"]).read_bytes())

    async def _skopeo(self, *args: str) -> bytes:
        if not shutil.which("skopeo"):
            raise DeskboxError("runtime_unavailable", f"Images need the program skopeo. {_INSTALL_SKOPEO}")
        has_policy = any(os.path.exists(os.path.expanduser(path)) for path in _POLICIES)
        # When the file that it is given has no login for a mirror, skopeo 1.9 goes on to Docker's.
        env = os.environ | ({"DOCKER_CONFIG": str(self._folder)} if self._anonymous else {})
        process = await asyncio.create_subprocess_exec(
            *("skopeo", f"--tmpdir={self._folder}", *([] if has_policy else ["--insecure-policy"]), *args),
            cwd=self._folder,
            env=env,
            stdin=asyncio.subprocess.DEVNULL,
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.PIPE,
        )
        try:
            output, errors = await process.communicate()
        finally:
            if process.returncode is None:
                process.kill()
                await process.wait()
        if process.returncode:
            last_line = errors.decode(errors="replace").strip().rpartition("\n")[2]
            raise SkopeoError(last_line.partition(' msg="')[2].removesuffix('"').replace('\\"', '"') or last_line)
        return output


def _digest_for_host(data: bytes) -> str | None:
    """Returns the digest for the host's platform if `data` is a multi-platform index, or else None."""
    try:
        manifests = json.loads(data).get("manifests")
        if manifests is None:
            return None
        for manifest in manifests:
            target = manifest.get("platform") or {"os": "linux", "architecture": ARCHITECTURE}
            # Variants above the baseline, such as amd64's v3, may not run here.
            is_baseline = target.get("variant") in (None, "", "v1", "v8")
            if (target["os"], target["architecture"]) == ("linux", ARCHITECTURE) and is_baseline:
                return str(manifest["digest"]) if _DIGEST.fullmatch(manifest["digest"]) else None
    except (ValueError, LookupError, TypeError, AttributeError):
        return None
    raise SkopeoError("no matching manifest")
