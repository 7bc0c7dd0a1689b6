"""The user's git identity, package mirrors and certificates, picked out setting by setting to leave secrets behind."""

import configparser
import contextlib
import dataclasses
import json
import re
import subprocess
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from ....egress.mirrors import Mirrors
from ....guest.shared.text import decode

_MIRROR_VARIABLES = (
    *("PIP_INDEX_URL", "PIP_EXTRA_INDEX_URL", "UV_INDEX_URL", "UV_EXTRA_INDEX_URL", "UV_DEFAULT_INDEX", "UV_INDEX"),
    *("NPM_CONFIG_REGISTRY", "npm_config_registry", "COREPACK_NPM_REGISTRY", "YARN_NPM_REGISTRY_SERVER"),
    *("GOPROXY", "GOSUMDB", "RUSTUP_DIST_SERVER", "HF_ENDPOINT"),
)
_PLAIN_VARIABLES = ("PIP_TRUSTED_HOST", "GONOSUMDB", "GOPRIVATE", "TZ")
_CERTIFICATE_VARIABLES = (
    *("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "PIP_CERT"),
    *("NODE_EXTRA_CA_CERTS", "GIT_SSL_CAINFO", "CARGO_HTTP_CAINFO"),
)
_GLOBAL_NPMRC = (Path("/usr/etc/npmrc"), Path("/usr/local/etc/npmrc"))
_LIST_SEPARATOR = re.compile(r"([,|])(?=\w+://|(?:direct|off)(?:[,|]|$))")
# An `@host` in the path is the end of a login that has a slash in it.
_URL = re.compile(r"(?P<label>(?:[\w.-]+=)?(?:sparse\+|registry\+)?)(?P<url>(?i:https?)://(?![^/]*/.*@[\w-]+[.:])\S+)")
# A separator, a name or a host, the public key of Go's checksum database, or a repository that takes an ssh key.
_PLAIN_ENTRY = re.compile(r"[,|]|[\w.-]+(:[0-9]+)?|[\w.-]+\+[0-9a-f]{8}\+[\w+/=]+|ssh://([\w.-]+@)?[\w.:-]+/[\w./~-]+")
VARIABLES = (*_MIRROR_VARIABLES, *_PLAIN_VARIABLES, *_CERTIFICATE_VARIABLES)
"""The environment variables that are carried over into boxes."""
_CERTIFICATE = re.compile(r"-----BEGIN CERTIFICATE-----.*?-----END CERTIFICATE-----\n?", re.DOTALL)


@dataclasses.dataclass
class Preferences:
    files: dict[str, str] = dataclasses.field(default_factory=dict)
    env: dict[str, str] = dataclasses.field(default_factory=dict)
    mirrors: Mirrors = dataclasses.field(default_factory=Mirrors)

    def mirror(self, value: str) -> str:
        """Records the mirrors in a setting, and returns it as a box gets it. Whatever is not understood is left out."""
        lists = ("".join(map(self._entry, _LIST_SEPARATOR.split(word))).strip(",|") for word in value.split())
        return " ".join(filter(None, lists))

    def _entry(self, entry: str) -> str:
        if _PLAIN_ENTRY.fullmatch(entry):
            return entry
        if found := _URL.fullmatch(entry):
            with contextlib.suppress(ValueError):
                return found["label"] + self.mirrors.add(urlsplit(found["url"]))
        return ""

    def certificates(self, name: str, source: str) -> str:
        """Copies the certificates of the file `source`, but no key that it may hold. Returns their path in a box."""
        bundle = "".join(_CERTIFICATE.findall(_read(Path(source))))
        if not bundle:
            return ""
        known = (path for path, text in self.files.items() if text == bundle)
        path = next(known, f"/etc/ssl/carried-over/{name.lower()}.pem")
        self.files[path] = bundle
        return path


def find(environ: Mapping[str, str], home: Path) -> Preferences:
    found = Preferences()
    config = Path(environ.get("XDG_CONFIG_HOME") or home / ".config")
    go_settings = dict(line.partition("=")[::2] for line in _read(config / "go/env").splitlines())
    variables = go_settings | dict(environ)
    found.env |= {name: found.mirror(variables.get(name, "")) for name in _MIRROR_VARIABLES}
    found.env |= {name: variables.get(name, "") for name in _PLAIN_VARIABLES}
    found.env |= {name: found.certificates(name, environ[name]) for name in _CERTIFICATE_VARIABLES if name in environ}
    found.env = {name: value for name, value in found.env.items() if value}
    pip_files = [Path("/etc/xdg/pip/pip.conf"), Path("/etc/pip.conf"), home / ".pip/pip.conf", config / "pip/pip.conf"]
    cargo_home = Path(environ.get("CARGO_HOME") or home / ".cargo")
    found.files |= {
        "/etc/gitconfig": _git(environ),
        "/etc/pip.conf": _pip(found, [*pip_files, Path(environ.get("PIP_CONFIG_FILE", ""))]),
        "/root/.npmrc": _npm(found, [*_GLOBAL_NPMRC, Path(environ.get("NPM_CONFIG_USERCONFIG") or home / ".npmrc")]),
        "/etc/uv/uv.toml": _uv(found, _toml(config / "uv/uv.toml") or _toml(Path("/etc/uv/uv.toml"))),
        "/root/.cargo/config.toml": _cargo(found, _toml(cargo_home / "config.toml")),
    }
    found.files = {path: text for path, text in found.files.items() if text}
    return found


def _git(environ: Mapping[str, str]) -> str:
    lines = []
    for key in ("name", "email"):
        with contextlib.suppress(OSError):
            argv = ["git", "config", "--get", f"user.{key}"]
            value = subprocess.run(argv, cwd="/", env=environ, capture_output=True, check=False).stdout
            if value.strip():
                lines.append(f"\t{key} = {_quoted(value.decode(errors='replace').strip())}\n")
    return "".join(["[user]\n", *lines]) if lines else ""


def _pip(found: Preferences, paths: list[Path]) -> str:
    options: dict[str, str] = {}
    for path in paths:
        parser = configparser.RawConfigParser(strict=False)
        with contextlib.suppress(configparser.Error):
            parser.read_string(_read(path))
        for section in filter(parser.has_section, ("global", "install")):
            options |= {key.replace("_", "-"): value for key, value in parser.items(section)}
    values = {key: found.mirror(options.get(key, "")) for key in ("index-url", "extra-index-url", "trusted-host")}
    values["cert"] = found.certificates("pip", options.get("cert", ""))
    lines = [f"{key} = {value}\n" for key, value in values.items() if value]
    return "".join(["[global]\n", *lines]) if lines else ""


def _npm(found: Preferences, paths: list[Path]) -> str:
    lines = []
    for line in "\n".join(map(_read, paths)).splitlines():  # of two lines with one key, npm takes the later
        key, _, value = (part.strip() for part in line.partition("="))
        if re.fullmatch(r"(@[\w.-]+:)?registry", key) and (url := found.mirror(value.strip("\"'"))):
            lines.append(f"{key}={url}\n")
        elif key == "cafile" and (bundle := found.certificates("npm", value)):
            lines.append(f"{key}={bundle}\n")
    return "".join(lines)


def _uv(found: Preferences, table: dict[str, Any]) -> str:
    text = _table(found, "", table, ("index-url",))
    indexes = (_table(found, "[[index]]", index, ("name", "url", "default")) for index in table.get("index", []))
    return text + "".join(indexes)


def _cargo(found: Preferences, table: dict[str, Any]) -> str:
    return "".join(
        _table(found, f"[{section}.{_quoted(name)}]", entry, ("replace-with", "registry", "index"))
        for section in ("source", "registries")
        for name, entry in table.get(section, {}).items()
    )


def _table(found: Preferences, heading: str, table: dict[str, Any], keys: tuple[str, ...]) -> str:
    present = {key: table[key] for key in keys if table.get(key)}
    values = {key: found.mirror(value) if isinstance(value, str) else value for key, value in present.items()}
    lines = [f"{key} = {_quoted(value)}\n" for key, value in values.items() if value]
    return "".join([f"{heading}\n", *lines]) if lines else ""


def _quoted(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


def _toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(_read(path))
    except tomllib.TOMLDecodeError:
        return {}


def _read(path: Path) -> str:
    try:
        data = path.expanduser().read_bytes()
    except (OSError, RuntimeError):
        return ""
    return decode(data, "replace")
