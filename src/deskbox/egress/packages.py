"""The `packages` preset: the indexes that this machine's package managers use, and their download hosts."""

import asyncio
import contextlib
import json
import logging
import os
import re
import shutil
import ssl
import sys
from collections.abc import Callable
from urllib.parse import urljoin, urlsplit

import httpx2

from ..base.errors import DeskboxError
from .policy import Rule, host_and_port

_TOOL_TIMEOUT = 30
_PROBE_TIMEOUT = 8
_MAX_PAGE_BYTES = 2 << 20
_MAX_INDEXES = 32
_MAX_REDIRECTS = 4
_URL = re.compile(r"""https?://(?:(?!\\n)[^\s'"<>(),])+""")

Links = Callable[[str], list[str]]
"""Finds the links to downloads in a page."""

log = logging.getLogger("deskbox")


async def rules() -> tuple[str, ...]:
    """Returns the preset's allow rules. A missing tool adds none, and an unreachable index adds only its own host."""
    pip, npm, apt, conda = await asyncio.gather(_pip(), _npm(), _apt(), _conda())
    pages: list[tuple[str, Links | None]] = [
        *((f"{index.rstrip('/')}/pip/", _wheel_links) for index in pip),
        *((f"{registry.rstrip('/')}/npm/latest", _tarball_links) for registry in npm),
        *((url, None) for url in (*_one_for_each_host(apt), *conda)),
    ]
    urls = [url for url, _ in pages]
    try:
        async with httpx2.AsyncClient(verify=await asyncio.to_thread(ssl.create_default_context)) as client:
            await asyncio.gather(*(_probe(client, url, links, urls) for url, links in pages[:_MAX_INDEXES]))
    except (OSError, ValueError, ImportError):
        log.warning("The `packages` preset has no download hosts, as this machine's proxy settings cannot be used.")
    return tuple(sorted({rule for url in urls if (rule := _rule(url))}))


async def _pip() -> list[str]:
    pip = [program] if (program := shutil.which("pip3") or shutil.which("pip")) else [sys.executable, "-P", "-m", "pip"]
    settings = (await _tool_output(*pip, "config", "list")).splitlines()
    indexes = [line for line in settings if re.match(r"[^=]*\.(index-url|extra-index-url|find-links)=", line)]
    if not any(".index-url=" in line for line in indexes):
        usage = await _tool_output(*pip, "download", "--help")
        indexes += re.findall(r"--index-url.*?\(default:?\s+(\S+)\)", usage, re.DOTALL)[:1]
    return _URL.findall(" ".join([*indexes, *(os.environ.get(name, "") for name in ("UV_DEFAULT_INDEX", "UV_INDEX"))]))


async def _npm() -> list[str]:
    settings = _json_object(await _tool_output("npm", "config", "list", "--json"))
    return _URL.findall(" ".join(str(url) for key, url in settings.items() if key.rpartition(":")[2] == "registry"))


async def _apt() -> list[str]:
    return _URL.findall(await _tool_output("apt-get", "--print-uris", "update"))


async def _conda() -> list[str]:
    program = next(filter(shutil.which, ("conda", "mamba", "micromamba")), "conda")
    channels = _json_object(await _tool_output(program, "info", "--json")).get("channels")
    return [f"{url.rstrip('/')}/repodata.json" for url in _URL.findall(str(channels))]


async def _tool_output(*argv: str) -> str:
    devnull, env = asyncio.subprocess.DEVNULL, {**os.environ, "COLUMNS": "1000", "NO_UPDATE_NOTIFIER": "1"}
    try:  # from /, since a project's own settings may be a box's work
        tool = await asyncio.create_subprocess_exec(
            *argv, cwd="/", env=env, stdin=devnull, stdout=asyncio.subprocess.PIPE, stderr=devnull
        )
    except OSError:
        return ""
    try:
        return (await asyncio.wait_for(tool.communicate(), _TOOL_TIMEOUT))[0].decode(errors="replace")
    except TimeoutError:
        log.warning("%s did not list its indexes in time, so the `packages` preset lacks them.", argv[0])
        return ""
    finally:
        with contextlib.suppress(ProcessLookupError):
            tool.kill()


async def _probe(client: httpx2.AsyncClient, url: str, links: Links | None, seen: list[str]) -> None:
    """Adds to `seen` each URL on the way from an index to one of its downloads."""
    with contextlib.suppress(httpx2.HTTPError, httpx2.InvalidURL, TimeoutError, ValueError):
        async with asyncio.timeout(_PROBE_TIMEOUT):
            for _ in range(_MAX_REDIRECTS):
                async with client.stream("GET" if links else "HEAD", url) as reply:
                    if reply.has_redirect_location:
                        location = reply.headers["location"]
                    elif links and reply.is_success and (found := links(await _text(reply))):
                        location, links = found[-1], None
                    else:
                        return
                url = urljoin(url, location)
                if _rule(url) is None:
                    return
                seen.append(url)


async def _text(reply: httpx2.Response) -> str:
    page = b""
    async for piece in reply.aiter_bytes():
        if len(page := page + piece) > _MAX_PAGE_BYTES:
            break
    return page.decode(errors="replace")


def _wheel_links(page: str) -> list[str]:
    return re.findall(r"""href=["']([^"'#]+\.(?:whl|tar\.gz))[#?"']""", page)


def _tarball_links(page: str) -> list[str]:
    return [url.replace("\\/", "/") for url in re.findall(r'"tarball"\s*:\s*"([^"]+)"', page)]


def _json_object(text: str) -> dict[str, object]:
    with contextlib.suppress(ValueError):
        if isinstance(found := json.loads(text), dict):
            return found
    return {}


def _one_for_each_host(urls: list[str]) -> list[str]:
    return list({_rule(url): url for url in reversed(urls)}.values())


def _rule(url: str) -> str | None:
    try:
        parts = urlsplit(url)
        rule = Rule.parse(host_and_port(parts.hostname or "", parts.port or {"http": 80, "https": 443}[parts.scheme]))
    except (DeskboxError, KeyError, ValueError):
        return None
    return None if rule.is_link_local or "*" in str(rule) else str(rule)
