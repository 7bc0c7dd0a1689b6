"""A PDF that a tab shows. Chromium's viewer gives neither its text nor its bytes, so it is fetched and parsed."""

import asyncio
import base64
import contextlib
import json
import posixpath
import sys
from pathlib import Path
from subprocess import DEVNULL, PIPE
from urllib.parse import unquote, urlsplit

from playwright.async_api import CDPSession, Error

from ....base.errors import DeskboxError
from ....base.rpc import Fields
from .futures import start
from .limits import MAX_FILE_SIZE

_FETCH = Path(__file__).with_suffix(".js").read_text()
_FETCH_TIMEOUT = 120
_MAX_CHARS = 4_000_000
_MAX_LINE_SIZE = 2 << 20
_PARSER = (sys.executable, "-P", "-m", f"{__package__}.pdf_text")


class PdfDocument:
    def __init__(self, session: CDPSession, frame: Fields, method: str) -> None:
        self.url: str = frame["url"]
        self.is_saved = False
        self.caveat: str | None = "More pages are being read. Read again for them."
        """Why `text` is not the whole text."""
        self._session, self._frame_id, self._method = session, frame["id"], method
        self._fetching: asyncio.Future[bytes] | None = None
        self._parsing: asyncio.Future[None] | None = None
        self._pages: list[str] = []

    @property
    def name(self) -> str:
        url = urlsplit(self.url)
        name = "" if url.scheme in ("data", "blob") else unquote(posixpath.basename(url.path))
        return name if name.lower().endswith(".pdf") else f"{name or 'document'}.pdf"

    async def content(self) -> bytes:
        self._fetching = self._fetching or start(self._fetch())
        return await asyncio.shield(self._fetching)

    async def text(self, timeout: float) -> str:
        """Returns the text of the pages that can be read within `timeout`. The rest are read for the next call."""
        self._parsing = self._parsing or start(self._parse())
        await asyncio.wait([self._parsing], timeout=timeout)
        return "\n".join(self._pages)

    def close(self) -> None:
        if self._parsing:
            self._parsing.cancel()

    async def _fetch(self) -> bytes:
        problem = "its site did not send it a second time"
        if self._method != "GET":
            problem = "it is the answer to a form, which would have to be sent again"
        else:
            with contextlib.suppress(Error, LookupError, ValueError, TimeoutError):
                if (url := await asyncio.wait_for(self._fetch_data_url(), _FETCH_TIMEOUT)) is None:
                    problem = f"it is over {MAX_FILE_SIZE >> 20} MiB"
                elif b"%PDF-" in (content := base64.b64decode(url.partition(",")[2]))[:1024]:
                    return content
        raise DeskboxError("browser_failed", f"This PDF cannot be read or saved: {problem}. A screenshot shows it.")

    async def _fetch_data_url(self) -> str | None:
        send, url = self._session.send, urlsplit(self.url)
        # The Content-Security-Policy that came with the PDF does not hold in an isolated world.
        world = (await send("Page.createIsolatedWorld", {"frameId": self._frame_id}))["executionContextId"]
        script = "Object.assign(document.createElement('input'), {type: 'file'})"
        created = await send("Runtime.evaluate", {"expression": script, "contextId": world})
        field = {"objectId": created["result"]["objectId"]}
        if url.scheme == "file":
            await send("DOM.setFileInputFiles", field | {"files": [unquote(url.path)]})
        call = {"functionDeclaration": _FETCH, "arguments": [{"value": MAX_FILE_SIZE}], "awaitPromise": True}
        data_url: str | None = (await send("Runtime.callFunctionOn", field | call))["result"]["value"]
        return data_url

    async def _parse(self) -> None:
        try:
            problem = await self._run_parser(await self.content())
        except DeskboxError as error:
            self.caveat = error.message
        else:
            what = "The rest of this PDF" if self._pages else "This PDF's text"
            self.caveat = problem and f"{what} cannot be read: {problem}."

    async def _run_parser(self, content: bytes) -> str | None:
        """Adds the pages' text, and returns the reason if that ends early."""
        parser = await asyncio.create_subprocess_exec(
            *_PARSER, stdin=PIPE, stdout=PIPE, stderr=DEVNULL, limit=_MAX_LINE_SIZE
        )
        assert parser.stdin
        assert parser.stdout
        try:
            parser.stdin.write(content)
            parser.stdin.close()
            size = 0
            async for line in parser.stdout:
                if not line.endswith(b"\n"):  # it was killed
                    break
                page = json.loads(line)
                if "problem" in page:
                    return str(page["problem"])
                self._pages.append(f"[PDF page {len(self._pages) + 1} of {page['pages']}]\n{page['text']}")
                if (size := size + len(self._pages[-1])) > _MAX_CHARS and len(self._pages) < page["pages"]:
                    return f"it has over {_MAX_CHARS:,} characters"
            if await parser.wait():
                return "it takes too much time or memory"
            return None if self._pages else "it has no pages"
        finally:
            with contextlib.suppress(ProcessLookupError):
                parser.kill()
