"""Bringing an image's blobs into a folder, in the OCI layout. skopeo does the fetching, and checks each digest."""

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
from ..transport import plain
from . import archives
from .archives import ARCHITECTURE
from .credentials import Credentials
from .errors import pull_failure
from .names import Name
from .progress import Progress, Report, watched

INSTALL_SKOPEO = "Run `sudo apt-get install skopeo` (on Fedora, `sudo dnf install skopeo`)."

_DIGEST = re.compile(r"sha256:[0-9a-f]{64}")
_MOST_LAYERS = 127
_ANSWER_TIMEOUT = 30
_STALL_TIMEOUT = 120
_POLICIES = ("/etc/containers/policy.json", "~/.config/containers/policy.json")


class SkopeoError(Exception):
    pass


@dataclasses.dataclass(frozen=True)
class Manifest:
    digest: str
    layers: list[tuple[str, int]]
    """The digest and size of each, from the bottom up."""
    config: str

    @classmethod
    def parse(cls, data: bytes) -> "Manifest":
        try:
            document = json.loads(data)
            layers = [(layer["digest"], int(layer["size"])) for layer in document["layers"]]
            manifest = cls(f"sha256:{hashlib.sha256(data).hexdigest()}", layers, document["config"]["digest"])
            if (
                all(_DIGEST.fullmatch(digest) for digest in (manifest.config, *dict(layers)))
                and len(layers) <= _MOST_LAYERS
            ):
                return manifest
        except (ValueError, LookupError, TypeError):
            pass
        raise SkopeoError(f"it is not an OCI or Docker image of at most {_MOST_LAYERS} layers")


class Layout:
    """`folder` is the caller's to make and remove."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._access: list[str] = []
        self._anonymous = False
        (folder / "image/blobs/sha256").mkdir(parents=True)

    def blob(self, digest: str) -> Path:
        return self._folder / "image/blobs" / digest.replace(":", "/")

    def config(self, manifest: Manifest) -> dict[str, Any]:
        try:
            config = json.loads(self.blob(manifest.config).read_bytes())
            system = f"{config.get('os') or 'linux'}/{config.get('architecture') or ARCHITECTURE}"
        except (ValueError, AttributeError):
            raise DeskboxError("invalid_request", "The image's configuration is damaged. Build it again.") from None
        if system != f"linux/{ARCHITECTURE}":
            message = f"The image is for {plain(system)}, and this machine is linux/{ARCHITECTURE}. Choose another."
            raise DeskboxError("unsupported", message)
        return cast(dict[str, Any], config)

    async def look_up(self, name: Name, credentials: Credentials | None, *, anonymous: bool) -> Manifest:
        """The manifest for this machine. Nothing else is fetched."""
        self._access = ["tls-verify=false"] if name.is_on_loopback else []  # as Docker has it
        self._anonymous, auths = anonymous, {}
        if credentials:
            secret = base64.b64encode(f"{credentials.username}:{credentials.password}".encode()).decode()
            auths[name.registry] = {"auth": secret, "identitytoken": credentials.identity_token}
        # With no file named, skopeo looks in Podman's. Its --no-creds alone would not hold for a mirror.
        if credentials or anonymous:
            write_private(self._folder / "auth.json", json.dumps({"auths": auths}), durable=False)
            self._access += ["authfile=auth.json", *(["no-creds"] if anonymous else [])]
        try:
            async with asyncio.timeout(_ANSWER_TIMEOUT):
                data = await self._inspect(name.in_full)
                if digest := _for_this_machine(data):
                    data = await self._inspect(f"{name.repository}@{digest}")
            return Manifest.parse(data)
        except (SkopeoError, TimeoutError) as error:
            raise pull_failure(name, str(error) or f"no answer in {_ANSWER_TIMEOUT} s", anonymous=anonymous) from None

    async def download(self, name: Name, manifest: Manifest, wanted: Collection[str], report: Report) -> Manifest:
        """The configuration, and the layers in `wanted`."""
        for digest, size in manifest.layers:
            if digest not in wanted:  # skopeo fetches no blob that is there, and an empty one takes no space
                with self.blob(digest).open("wb") as stand_in, contextlib.suppress(OSError, OverflowError):
                    stand_in.truncate(size)
        total = sum(size for digest, size in dict(manifest.layers).items() if digest in wanted)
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
            copying = self._copy(source, "--retry-times=2", *(f"--src-{flag}" for flag in self._access))
            return await watched(copying, measure, report)
        except SkopeoError as error:
            raise pull_failure(name, str(error), anonymous=self._anonymous) from None

    async def take(self, archive: Path, contents: archives.Contents, index: int) -> Manifest:
        """One image of an archive."""
        if contents.kind == "root":
            return await asyncio.to_thread(self._take_root, archive)
        try:
            if contents.kind == "docker":
                await asyncio.to_thread(archives.decompress, archive, self._folder / "archive")
                return await self._copy(f"docker-archive:archive:@{index}")
            await asyncio.to_thread(self._spread_out, archive, contents.descriptors[index])
            return await self._copy("oci:given")
        except SkopeoError as error:
            raise DeskboxError("invalid_request", f"Cannot read the archive: {plain(str(error))}.") from None

    def _take_root(self, archive: Path) -> Manifest:
        with archive.open("rb") as file:
            layer = f"sha256:{hashlib.file_digest(file, 'sha256').hexdigest()}"
        self.blob(layer).symlink_to(archive)
        config = f"sha256:{hashlib.sha256(b'{}').hexdigest()}"
        self.blob(config).write_text("{}")
        layers = [{"digest": layer, "size": archive.stat().st_size}]
        return Manifest.parse(json.dumps({"config": {"digest": config}, "layers": layers}).encode())

    def _spread_out(self, archive: Path, descriptor: object) -> None:
        """Only to paths that we make up, and with an index of the one image that is wanted."""
        blobs = self._folder / "given/blobs/sha256"
        blobs.mkdir(parents=True)
        with archive.open("rb") as file, archives.open_tar(file) as tar:
            for member in tar:
                if member.isreg() and (found := re.fullmatch(r"(?:\./)?blobs/sha256/([0-9a-f]{64})", member.name)):
                    with (blobs / found[1]).open("wb") as blob:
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
        return await self._skopeo("inspect", "--raw", *(f"--{flag}" for flag in self._access), f"docker://{reference}")

    async def _copy(self, source: str, *flags: str) -> Manifest:
        keep_layers = "--dest-oci-accept-uncompressed-layers"
        await self._skopeo("copy", "--quiet", "--remove-signatures", keep_layers, *flags, source, "oci:image:image")
        (descriptor,) = json.loads((self._folder / "image/index.json").read_text())["manifests"]
        return Manifest.parse(self.blob(descriptor["digest"]).read_bytes())

    async def _skopeo(self, *args: str) -> bytes:
        if not shutil.which("skopeo"):
            raise DeskboxError("runtime_unavailable", f"Images need the program skopeo. {INSTALL_SKOPEO}")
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
            output, complaint = await process.communicate()
        finally:
            if process.returncode is None:
                process.kill()
                await process.wait()
        if process.returncode:
            said = complaint.decode(errors="replace").strip().rpartition("\n")[2]
            raise SkopeoError(said.partition(' msg="')[2].removesuffix('"').replace('\\"', '"') or said)
        return output


def _for_this_machine(data: bytes) -> str | None:
    """The digest to follow, if `data` lists an image for each platform."""
    try:
        choices = json.loads(data).get("manifests")
        if choices is None:
            return None
        for choice in choices:
            system = choice.get("platform") or {"os": "linux", "architecture": ARCHITECTURE}
            # Variants above the baseline, such as amd64's v3, may not run here.
            is_baseline = system.get("variant") in (None, "", "v1", "v8")
            if (system["os"], system["architecture"]) == ("linux", ARCHITECTURE) and is_baseline:
                return str(choice["digest"]) if _DIGEST.fullmatch(choice["digest"]) else None
    except (ValueError, LookupError, TypeError, AttributeError):
        return None
    raise SkopeoError("no matching manifest")
