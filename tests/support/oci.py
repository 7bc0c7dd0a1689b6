"""Images written from scratch, and a real registry to put them in."""

import base64
import gzip
import hashlib
import io
import json
import re
import socket
import subprocess
import tarfile

from deskbox.images.layout import ARCHITECTURE

from . import roots
from .beds import eventually, need_programs

_TYPES = "application/vnd.oci.image"


def layer(*entries):
    """Builds a layer. An entry is a name, or a name, content and `roots.add` options. A final / makes a directory."""
    with io.BytesIO() as content:
        with tarfile.open(fileobj=content, mode="w") as archive:
            for entry in entries:
                name, *rest = (entry,) if isinstance(entry, str) else entry
                data, options = rest[0] if rest else b"", rest[1] if rest[1:] else {}
                folder = {"kind": tarfile.DIRTYPE, "mode": 0o755} if name.endswith("/") else {}
                roots.add(archive, name, data, **folder | options)
        return content.getvalue()


def link(name, target, kind=tarfile.SYMTYPE):
    return name, b"", {"kind": kind, "linkname": target}


def digest(data):
    return f"sha256:{hashlib.sha256(data).hexdigest()}"


def packed(data):
    return gzip.compress(data, 1, mtime=0)


class Archive:
    """An OCI archive. Each image lies on a root from `roots`."""

    def __init__(self, path):
        self.path, self._blobs = path, {}

    def image(self, *layers, root=roots.busybox, architecture=ARCHITECTURE, compress=("gzip", packed), **config):
        layers = [root().read_bytes(), *layers]
        kind, pack = (f"layer.v1.tar+{compress[0]}", compress[1]) if compress else ("layer.v1.tar", bytes)
        system = {"os": "linux", "architecture": architecture}
        files = {"type": "layers", "diff_ids": list(map(digest, layers))}
        manifest = {
            "schemaVersion": 2,
            "mediaType": f"{_TYPES}.manifest.v1+json",
            "config": self._blob("config.v1+json", system | {"config": config, "rootfs": files}),
            "layers": [self._blob(kind, pack(data)) for data in layers],
        }
        return self._blob("manifest.v1+json", manifest) | {"platform": system}

    def choice(self, *images):
        return self._blob(
            "index.v1+json", {"schemaVersion": 2, "mediaType": f"{_TYPES}.index.v1+json", "manifests": images}
        )

    def write(self, descriptor, name=None):
        named = descriptor | ({"annotations": {"org.opencontainers.image.ref.name": name}} if name else {})
        files = {f"blobs/{key.replace(':', '/')}": data for key, data in self._blobs.items()}
        files["index.json"] = json.dumps({"schemaVersion": 2, "manifests": [named]}).encode()
        self.path.write_bytes(layer(("oci-layout", b'{"imageLayoutVersion": "1.0.0"}'), *files.items()))
        return self.path

    def _blob(self, kind, content):
        data = content if isinstance(content, bytes) else json.dumps(content).encode()
        self._blobs[digest(data)] = data
        return {"mediaType": f"{_TYPES}.{kind}", "digest": digest(data), "size": len(data)}


def archive(path, *layers, name=None, **options):
    made = Archive(path)
    return made.write(made.image(*layers, **options), name)


class Registry:
    """A Distribution registry on loopback. `prefix` is a command to run it and its pushes under."""

    def __init__(self, folder, password=None, prefix=()):
        need_programs("docker-registry", "skopeo", "htpasswd")
        folder.mkdir(exist_ok=True)
        self.folder, self._password, self._prefix = folder, password, prefix
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.address = f"127.0.0.1:{free.getsockname()[1]}"

    def __enter__(self):
        config = {"version": "0.1", "storage": {"filesystem": {"rootdirectory": str(self.folder / "data")}}}
        if self._password:
            users = self.folder / "users"
            subprocess.run(["htpasswd", "-Bbc", users, "ana", self._password], check=True, capture_output=True)
            config["auth"] = {"htpasswd": {"realm": "tests", "path": str(users)}}
        (self.folder / "config.yml").write_text(json.dumps(config | {"http": {"addr": self.address}}))
        with (self.folder / "log").open("wb") as log:
            argv = [*self._prefix, "docker-registry", "serve", self.folder / "config.yml"]
            self._process = subprocess.Popen(argv, stdout=log, stderr=log)
        eventually(lambda: "listening on" in self._log)
        return self

    def __exit__(self, *_):
        self._process.kill()
        self._process.wait()

    @property
    def _log(self):
        return (self.folder / "log").read_text()

    def push(self, name, *layers, **options):
        return self.push_archive(name, archive(self.folder / "image.tar", *layers, **options))

    def push_archive(self, name, path):
        """Pushes an archive and returns the image's full name."""
        flags = ["--all", "--preserve-digests", "--dest-tls-verify=false"]
        flags += [f"--dest-creds=ana:{self._password}"] if self._password else []
        argv = [*self._prefix, "skopeo", "copy", *flags, f"oci-archive:{path}", f"docker://{self.address}/{name}"]
        done = subprocess.run(argv, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return f"{self.address}/{name}"

    def downloads(self, data):
        """How often the layer with this content has been fetched."""
        return len(re.findall(rf'"GET /v2/\S+/blobs/{digest(packed(data))} HTTP/1.1" 200', self._log))

    def stored(self, data):
        name = digest(packed(data)).removeprefix("sha256:")
        return self.folder / "data/docker/registry/v2/blobs/sha256" / name[:2] / name / "data"

    def log_in(self, config_folder):
        secret = base64.b64encode(f"ana:{self._password}".encode()).decode()
        config_folder.mkdir(exist_ok=True)
        (config_folder / "config.json").write_text(json.dumps({"auths": {self.address: {"auth": secret}}}))
