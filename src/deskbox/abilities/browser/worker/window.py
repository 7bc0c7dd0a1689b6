"""The browser as a whole: its tabs, its downloads, and the events that the caller has not yet been told of."""

import asyncio
import contextlib
import itertools
import uuid
from collections import deque
from pathlib import Path
from typing import Any

from playwright.async_api import Browser, Error, Page, WebError

from ....base.errors import DeskboxError
from ....base.rpc import Fields
from ....base.tasks import Changes
from ...text import clip
from .pdf import PdfDocument
from .tab import Tab

_MAX_DOWNLOADS = 200


class Window:
    def __init__(self, browser: Browser, download_folder: str, devices: dict[str, Fields]) -> None:
        self.devices = devices
        self.person_has_control = False
        self.changes = Changes()
        self.tabs: dict[str, Tab] = {}
        self.downloads: dict[str, Fields] = {}
        self.pages_seen = self.pages_begun = 0
        self._unwritten: dict[str, bytes] = {}
        """The content of the downloads that the server has to write, as the browser did not."""
        self._browser = browser
        self._context = browser.contexts[0]
        self._download_folder = download_folder
        self._numbers = itertools.count(1)
        self._order: list[Tab] = []
        """The current tab is last."""
        self._notices: deque[str] = deque(maxlen=20)

    async def open(self, masked: bool) -> None:
        for page in self._context.pages:
            # Nothing is known of what was typed in it before now.
            self._adopt(page).network.is_private = page.url != "about:blank"
        self._context.on("page", self._opened)
        self._context.on("weberror", self._on_error)
        if masked:
            await self._context.add_init_script(Path(__file__).with_name("masking.js").read_text())
        self._session = await self._browser.new_browser_cdp_session()
        self._session.on("Browser.downloadWillBegin", self._on_download_begin)
        self._session.on("Browser.downloadProgress", self._on_download_progress)
        self._session.on("Target.targetCreated", self._on_target_created)
        await self._session.send("Target.setDiscoverTargets", {"discover": True, "filter": [{"type": "page"}]})
        await self.claim_downloads()

    async def claim_downloads(self) -> None:
        """Sends downloads to our folder. Another CDP client redirects them, so this is repeated after one."""
        behaviour = {"behavior": "allowAndName", "downloadPath": self._download_folder, "eventsEnabled": True}
        await self._session.send("Browser.setDownloadBehavior", behaviour)

    @property
    def current(self) -> Tab | None:
        return self._order[-1] if self._order else None

    async def tab(self, handle: str | None) -> Tab:
        if handle and handle not in self.tabs:
            message = f"There is no tab {clip(handle, 40)}; it may have closed."
            raise DeskboxError("tab_not_found", f"{message} The tabs are: {', '.join(self.tabs) or 'none'}.")
        tab = self.tabs[handle] if handle else self.current or await self.new_tab()
        if not tab.ready.done():
            await asyncio.shield(tab.ready)
        return tab

    async def new_tab(self) -> Tab:
        page = await self._context.new_page()
        tab = next(tab for tab in self.tabs.values() if tab.page is page)
        with contextlib.suppress(ValueError):
            self._notices.remove(_tab_opened_notice(tab))
        await tab.ready
        return tab

    async def select(self, tab: Tab) -> None:
        """Brings a tab to the front. A background tab draws nothing, so a wait for it to draw would hang."""
        if tab is not self.current:
            self._order = [*(other for other in self._order if other is not tab), tab]
            self.changes.notify()
            await tab.page.bring_to_front()

    async def select_target(self, target_id: str) -> None:
        for tab in list(self.tabs.values()):
            with contextlib.suppress(Error):
                await tab.ready
                if (await tab.session.send("Target.getTargetInfo"))["targetInfo"]["targetId"] == target_id:
                    await self.select(tab)

    async def describe_tabs(self) -> list[Fields]:
        tabs = list(self.tabs.values())[:200]
        described = await asyncio.gather(*(tab.describe() for tab in tabs))
        return [fields | {"current": tab is self.current} for tab, fields in zip(tabs, described, strict=True)]

    def set_person_has_control(self, has_control: bool) -> None:
        self.person_has_control = has_control
        for tab in self.tabs.values():
            tab.set_person_has_control(has_control)

    def add_notice(self, notice: str) -> None:
        self._notices.append(notice)

    def take_notices(self) -> list[str]:
        notices = list(self._notices)
        self._notices.clear()
        return notices

    @property
    def is_downloading(self) -> bool:
        return any(download["state"] in ("downloading", "arrived") for download in self.downloads.values())

    async def next_finished_download(self) -> tuple[Fields, bytes]:
        """Waits for a finished download that the server has yet to rename. Returns it, and any content to write."""

        def arrived() -> Fields | None:
            return next((download for download in self.downloads.values() if download["state"] == "arrived"), None)

        await self.changes.until(arrived)
        download = arrived() or {}
        return download, self._unwritten.pop(download["id"], b"")

    async def save_pdf(self, pdf: PdfDocument) -> None:
        """Makes a download of a PDF that the browser only shows."""
        guid, pdf.is_saved = str(uuid.uuid4()), True
        self._on_download_begin({"guid": guid, "suggestedFilename": pdf.name, "url": pdf.url})
        try:
            content = await pdf.content()
        except DeskboxError:  # reading the page says why
            self.end_download(guid, None)
        else:
            self._unwritten[guid] = content
            self._on_download_progress({"guid": guid, "receivedBytes": len(content), "state": "completed"})

    def end_download(self, guid: str, path: str | None) -> None:
        if download := self.downloads.get(guid):
            download |= {"state": "saved" if path else "failed", "path": path}
            size, name = download["bytes"], download["name"]
            self.add_notice(f"Downloaded {path} ({size} bytes)." if path else f"The download of {name} failed.")
            self.changes.notify()

    def _adopt(self, page: Page) -> Tab:
        tab = Tab(f"t{next(self._numbers)}", page, self.changes)
        tab.set_person_has_control(self.person_has_control)
        self.tabs[tab.id] = tab
        self._order.append(tab)
        self.pages_seen += 1
        page.on("close", lambda _: self._closed(tab))
        self.changes.notify()
        return tab

    def _on_target_created(self, event: dict[str, Any]) -> None:
        """Counts new pages, since a tab is not told of the windows that its cross-site frames open."""
        self.pages_begun += not event["targetInfo"].get("subtype")  # a prerendered page is no tab

    def _on_error(self, error: WebError) -> None:
        for tab in self.tabs.values():
            if tab.page is error.page:
                tab.console.add_error(error)

    def _opened(self, page: Page) -> None:
        self.add_notice(_tab_opened_notice(self._adopt(page)))

    def _closed(self, tab: Tab) -> None:
        del self.tabs[tab.id]
        self._order.remove(tab)
        self.add_notice(f"Tab {tab.id} closed.")
        self.changes.notify()

    def _on_download_begin(self, event: dict[str, Any]) -> None:
        guid, name, url = event["guid"], clip(event["suggestedFilename"], 1000), clip(event["url"], 500)
        self.downloads[guid] = {"id": guid, "name": name, "url": url, "state": "downloading", "bytes": 0}
        if len(self.downloads) > _MAX_DOWNLOADS:
            del self.downloads[next(iter(self.downloads))]
        self.changes.notify()

    def _on_download_progress(self, event: dict[str, Any]) -> None:
        if (download := self.downloads.get(event["guid"])) and download["state"] == "downloading":
            download["bytes"] = int(event["receivedBytes"])
            if event["state"] == "completed":
                download["state"] = "arrived"
                self.changes.notify()
            elif event["state"] == "canceled":
                self.end_download(event["guid"], None)


def _tab_opened_notice(tab: Tab) -> str:
    return f"Tab {tab.id} opened, and became the current one."
