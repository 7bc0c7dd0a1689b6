"""Fetches the dashboard's third-party code from the npm registry, when Deskbox is built or this file is run.

The packages are plain tarballs with pinned digests, so this needs no npm. An sdist carries them.
"""

import base64
import hashlib
import http.client
import io
import os
import re
import shutil
import ssl
import sys
import tarfile
import urllib.request
from pathlib import Path
from typing import Any, NamedTuple

import certifi

VENDOR = "src/deskbox/api/dashboard/assets/vendor"
_ROOT = Path(__file__).parent
_DEFAULT_REGISTRY = "https://npm.test/"
_TIMEOUT = 30


class Package(NamedTuple):
    """An npm package, pinned by version and digest."""

    spec: str
    sha512: str
    prefixes: tuple[str, ...]
    """The prefixes of the paths to keep. Source maps are never kept."""


PACKAGES = {
    "xterm": Package(
        "@xterm/xterm@6.0.0",
        "TQwDdQGtwwDt+2cgKDLn0IRaSxYu1tSUjgKarSDkUM0ZNiSRXFpjxEsvc/Zgc5kq5omJ+V0a8/kIM2WD3sMOYg==",
        ("LICENSE", "css/xterm.css", "lib/xterm.mjs"),
    ),
    "xterm-fit": Package(
        "@xterm/addon-fit@0.11.0",
        "jYcgT6xtVYhnhgxh3QgYDnnNMYTcf8ElbxxFzX0IZo+vabQqSPAjC3c1wJrKB5E19VwQei89QCiZZP86DCPF7g==",
        ("LICENSE", "lib/addon-fit.mjs"),
    ),
    "novnc": Package(
        "@novnc/novnc@1.7.0",
        "ucEJOx4T2avIRCleodk7YobZj5O2Ga2AeLfQ69A/yjG9HHba2+PDgwSkN3FttrmG+70ZGx21sElNFouK13RzyA==",
        ("AUTHORS", "LICENSE", "docs/LICENSE", "core/", "vendor/"),
    ),
}


def get_build_hook() -> type:
    """Hatchling calls this. It is imported here because an installed environment, which runs this file, lacks it."""
    from hatchling.builders.hooks.plugin.interface import BuildHookInterface

    class WebAssets(BuildHookInterface):
        def initialize(self, version: str, build_data: dict[str, Any]) -> None:
            fetch_all(Path(self.root, VENDOR))
            build_data["artifacts"].append(f"/{VENDOR}")

    return WebAssets


def fetch_all(vendor: Path) -> None:
    """Only warns if the registry cannot be reached, since all but two of the dashboard's views work without these."""
    for name, package in PACKAGES.items():
        try:
            fetch(package, vendor / name)
        except (OSError, http.client.HTTPException) as error:
            advice = "The dashboard lacks its terminal and desktop until `make start` or `make install` can."
            print(f"Could not fetch {package.spec} from the npm registry ({error}). {advice}", file=sys.stderr)
            return  # the others would wait as long, to fail as well


def fetch(package: Package, folder: Path) -> None:
    """Downloads the package into `folder`, unless the folder's stamp names it, and files that are all there."""
    stamp, title = folder / "SOURCE", f"{package.spec} sha512-{package.sha512} {' '.join(package.prefixes)}"
    found, *paths = stamp.read_text().split("\n") if stamp.exists() else [""]
    if found == title and all((folder / path).is_file() for path in paths):
        return
    archive = _download(package.spec, _npm_settings())
    if base64.b64encode(hashlib.sha512(archive).digest()).decode() != package.sha512:
        raise ValueError(f"What the npm registry sent as {package.spec} does not have the sha512 in hatch_build.py.")
    shutil.rmtree(folder, ignore_errors=True)
    stamp.write_text("\n".join([title, *_unpack(archive, package.prefixes, folder)]))


def _npm_settings() -> dict[str, str]:
    """Returns npm's settings, from its environment variables and its global, user and project files."""
    from_env = {
        name[len("npm_config_") :].lower().replace("_", "-"): value
        for name, value in os.environ.items()
        if name.lower().startswith("npm_config_") and value
    }
    files = [Path(from_env.get("userconfig", "~/.npmrc")).expanduser(), _ROOT / ".npmrc"]
    if node := shutil.which("node"):
        files.insert(0, Path(from_env.get("globalconfig") or Path(node).parents[1] / "etc/npmrc"))
    settings = {}
    for file in filter(os.path.isfile, files):
        for name, value in re.findall(r"^\s*([^\s#;=]+)[ \t]*=(.*)$", file.read_text(), re.MULTILINE):
            settings[name] = os.path.expandvars(value.strip().strip("\"'"))
    return settings | from_env


def _download(spec: str, settings: dict[str, str]) -> bytes:
    name, _, version = spec.rpartition("@")
    scope, _, short_name = name.partition("/")
    registry = settings.get(f"{scope}:registry") or settings.get("registry") or _DEFAULT_REGISTRY
    request = urllib.request.Request(f"{registry.rstrip('/')}/{name}/-/{short_name}-{version}.tgz")
    if authorization := _authorization(request.full_url, settings):
        request.add_unredirected_header("Authorization", authorization)
    context = ssl.create_default_context()
    # Python from python.org trusts no authority at all on a Mac.
    for authorities in filter(None, (certifi.where(), settings.get("cafile"), os.environ.get("NODE_EXTRA_CA_CERTS"))):
        context.load_verify_locations(authorities)
    proxy = settings.get("https-proxy") or settings.get("proxy")
    proxies = urllib.request.ProxyHandler(dict.fromkeys(("http", "https"), proxy) if proxy else None)
    opener = urllib.request.build_opener(proxies, urllib.request.HTTPSHandler(context=context))
    with opener.open(request, timeout=_TIMEOUT) as response:
        return response.read()


def _authorization(url: str, settings: dict[str, str]) -> str | None:
    """Returns the login for the longest prefix of the URL that has one, such as `//host/path/:_authToken`."""
    prefix = url.partition(":")[2]
    while (prefix := prefix.rpartition("/")[0]).strip("/"):
        if token := settings.get(f"{prefix}/:_authToken"):
            return f"Bearer {token}"
        if login := settings.get(f"{prefix}/:_auth"):
            return f"Basic {login}"
        if password := settings.get(f"{prefix}/:_password"):
            user = settings.get(f"{prefix}/:username", "")
            return f"Basic {base64.b64encode(f'{user}:'.encode() + base64.b64decode(password)).decode()}"
    return None


def _unpack(archive: bytes, prefixes: tuple[str, ...], folder: Path) -> list[str]:
    paths = []
    with tarfile.open(fileobj=io.BytesIO(archive)) as members:
        for member in members:
            path = member.name.removeprefix("package/")
            if path.startswith(prefixes) and not path.endswith(".map") and (content := members.extractfile(member)):
                (folder / path).parent.mkdir(parents=True, exist_ok=True)
                (folder / path).write_bytes(content.read())
                paths.append(path)
    return paths


if __name__ == "__main__":
    fetch_all(_ROOT / VENDOR)
