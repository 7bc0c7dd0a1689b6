"""The machine's apt sources and settings, picked out so as to leave logins and tokens behind."""

import contextlib
import re
import subprocess
from pathlib import Path
from urllib.parse import urlsplit

from ....egress.mirrors import Mirrors

_APT = Path("/etc/apt")
_SETTINGS = re.compile(
    r"(Acquire::(Check-Valid-Until|Check-Date|Languages|GzipIndexes|Retries|IndexTargets::deb::[\w-]+::DefaultEnabled)"
    r"|APT::(Default-Release|Install-Recommends|Install-Suggests|Machine-ID|Get::\w+-Phased-Updates))(::)? \".*\";"
)
_OWN_SETTINGS = (
    'APT::Keep-Downloaded-Packages "false";',
    'Dir::Cache::srcpkgcache "";',
    'Dir::Bin::dpkg "/usr/local/bin/dpkg";',
)
_SOURCE_LINE = re.compile(r"^[ \t]*(deb(?:-src)?[ \t]+(?:\[[^\]\n]*\][ \t]*)?)(\S+)([^#\n]*)", re.MULTILINE)
_URIS = re.compile(r"^(URIs:[ \t]*)(.*)$", re.MULTILINE | re.IGNORECASE)
# Signed indexes cannot be served with a token masked, so a source whose URL could hold one is left out.
_PLAIN_URL = re.compile(
    r"https?://[\w.-]+(:\d+)?([/_.:-]+([a-z]{1,15}|[A-Za-z][a-z]*[A-Z][a-z]+|[A-Z]?[a-z0-9]{1,7}))*/?"
)
_NEEDS_LOGIN = "esm.ubuntu.com"


def sources(mirrors: Mirrors, folder: Path = _APT) -> dict[str, str]:
    """Returns a box's source files, and records their hosts in `mirrors`."""
    logins = " ".join([_NEEDS_LOGIN, *map(_read, (folder / "auth.conf", *folder.glob("auth.conf.d/*")))])

    def plain(url: str) -> str:
        if url.startswith("mirror+file:"):
            url = next(iter(re.findall(r"^http\S+", _read(Path(url.partition(":")[2])), re.MULTILINE)), "")
        if not _PLAIN_URL.fullmatch(url) or (parts := urlsplit(url)).netloc in logins:
            return ""
        with contextlib.suppress(ValueError):
            mirrors.addresses.add((parts.hostname or "", parts.port or (443 if parts.scheme == "https" else 80)))
            return url
        return ""

    def stanza(text: str) -> str:
        text = "\n".join(line for line in text.splitlines() if not line.startswith("#"))
        urls = (found := _URIS.search(text)) and " ".join(filter(None, map(plain, found[2].split())))
        return _URIS.sub(lambda match: f"{match[1]}{urls}", text) + "\n\n" if urls else ""

    found = {}
    for path in (folder / "sources.list", *sorted(folder.glob("sources.list.d/*"))):
        if path.suffix == ".sources":
            found[str(path)] = "".join(map(stanza, re.split(r"\n\s*\n", _read(path))))
        elif path.suffix == ".list":
            lines = ((start, plain(url), rest) for start, url, rest in _SOURCE_LINE.findall(_read(path)))
            found[str(path)] = "".join(f"{start}{url}{rest}\n" for start, url, rest in lines if url)
    return {path: text for path, text in found.items() if text}


def settings() -> dict[str, str]:
    dump = ""
    with contextlib.suppress(OSError):
        dump = subprocess.run(["/usr/bin/apt-config", "dump"], env={}, capture_output=True, errors="replace").stdout
    lines = [*filter(_SETTINGS.fullmatch, dump.splitlines()), *_OWN_SETTINGS]
    return {
        "/etc/apt/apt.conf.d/90deskbox": "".join(f"{line}\n" for line in lines),
        # Nobody is there to answer dpkg's questions, and the files that the machine has edited are not copied.
        "/etc/dpkg/dpkg.cfg.d/deskbox": "force-confdef\nforce-confold\nforce-confmiss\n",
    }


def _read(path: Path) -> str:
    try:
        return path.read_text("utf-8-sig", "replace")
    except OSError:
        return ""
