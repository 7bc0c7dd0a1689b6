"""A web site served from a box, and a real browser to open its previews."""

import contextlib
import shlex
import shutil
from pathlib import Path

import httpx2
from playwright.async_api import async_playwright
from websockets.sync.client import connect

from .beds import DEADLINE, need_programs
from .server import QUIET_CHROMIUM, ok


def serve_site(box, address="127.0.0.1", port=0):
    """Starts the site in the box and returns its port."""
    box.upload("website.py", Path(__file__).with_name("website.py").read_bytes())
    process = box.start(f"exec python3 website.py {address} {port}")
    return int(ok(box.get(f"/processes/{process['id']}/output"))["stdout"]["data"])


def link(box, port, **options):
    return ok(box.post("/ports", port=port, **options))["url"]


def get(url, **options):
    return httpx2.get(url, trust_env=False, verify=False, timeout=DEADLINE, **options)


@contextlib.asynccontextmanager
async def chromium(*flags):
    """A browser in which every name under box.test is loopback too."""
    need_programs("chromium")
    quiet = [flag.replace("=MAP", "=MAP *box.test 127.0.0.1, MAP") for flag in shlex.split(" ".join(QUIET_CHROMIUM))]
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=shutil.which("chromium"), args=[*quiet, *flags])
        context = await browser.new_context(ignore_https_errors=True)
        context.set_default_timeout(DEADLINE * 1000)
        yield context
        await browser.close()


def websocket(url, **options):
    return connect("ws" + url.removeprefix("http") + "socket", proxy=None, max_size=None, **options)
