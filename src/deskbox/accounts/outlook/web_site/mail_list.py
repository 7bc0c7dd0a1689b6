"""The list of mail: bringing it to a view, and going through it."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable
from pathlib import Path
from typing import TypeVar

from playwright.async_api import Locator

from ....base.errors import DeskboxError
from ....base.rpc import Fields
from ...web.site import Site
from . import parsing

_Result = TypeVar("_Result")

_ROWS = Path(__file__).with_name("rows.js").read_text()
_NEXT_FRAME = "() => new Promise((drawn) => requestAnimationFrame(() => requestAnimationFrame(drawn)))"
_FAR = 1_000_000


class MailList(Site):
    """Drives the list of mail.

    A view is a `query`, or else the inbox, which `unread` filters. Each call names its own, so none is left over.
    """

    _was_busy = False

    async def do_list(self, view: Fields, limit: int) -> Fields:
        await self.show(view, search_again=True)
        rows = []
        async for row in self.rows():
            rows.append(parsing.row(row))
            if len(rows) >= limit:
                break
        return {"rows": rows[:limit]}

    async def do_folders(self) -> Fields:
        await self.close_dialogs()
        await self.expect("folder")
        folders = await self.wait_until_stable(lambda: self.folders("folder"))
        return {"folders": [folder for folder in folders if folder["name"]]}

    async def folders(self, marker: str) -> list[Fields]:
        found = await self.find(marker).evaluate_all("(all) => all.map((it) => [it.innerText, +it.ariaLevel || 1])")
        return [{"name": parsing.folder_name(text), "level": level} for text, level in found[:2000]]

    async def show(self, view: Fields, *, search_again: bool = False) -> None:
        await self.close_dialogs()
        query = view["query"]
        if await self.shows("search_results") or await self._typed_query():
            if query and not search_again and query == await self._typed_query() and await self.shows("search_results"):
                return
            await self.load()
        if await self._selected("folder").count() and not await self._selected("inbox").count():
            await self.open_folder("inbox")
        await self._filter(unread=view["unread"] and not query)
        if query:
            async with self._new_rows():
                box = await self.expect("search")
                await box.fill(query, timeout=self.step_ms)
                await box.press("Enter")
                await self.expect("search_results")

    async def open_folder(self, marker: str) -> None:
        async with self._new_rows():
            await self.click(marker)
            if not await self.until(self._selected(marker).count):
                raise await self.missing("selected")

    async def rows(self) -> AsyncIterator[Fields]:
        """Yields the rows from the top, each while it is drawn. New mail shifts the rest, so they are tracked by id."""
        rendered = await self.top()
        seen: set[str] = set()
        while rendered:
            for row in rendered:
                if row["id"] not in seen:
                    seen.add(row["id"])
                    yield row
            rendered = await self._scroll(rendered, max(100, (rendered[-1]["y"] - rendered[0]["y"]) * 0.7))

    async def top(self) -> list[Fields]:
        rendered = await self._loaded()
        while rendered and (higher := await self._scroll(rendered, -_FAR)):
            rendered = higher
        return rendered

    async def rendered(self) -> list[Fields]:
        rows: list[Fields] = []

        async def is_complete() -> bool:
            # The list can be drawn anew between finding its rows and reading them.
            rows[:] = await self.find("row").filter(visible=True).evaluate_all(_ROWS, self.markers)
            return not any(row["is_stale"] for row in rows)

        await self._require_settling(is_complete)
        for marker, part in (("row_id", "id"), ("row_field", "fields")):
            if rows and not any(row[part] for row in rows):
                raise await self.missing(marker)
        # Rows that are used again are out of order, and those still loading are blank.
        return sorted((row for row in rows if row["id"] and row["fields"]), key=lambda row: row["y"])

    async def close_dialogs(self) -> None:
        if not await self.escape_from("backdrop", "menu"):
            await self.load()

    async def wait_until_stable(self, read: Callable[[], Awaitable[_Result]]) -> _Result:
        """Returns what `read` gives once that has stopped changing. The page does not say when it has finished."""
        seen = [await read()]

        async def has_stayed() -> bool:
            await asyncio.sleep(self.seconds["settle"])
            seen.append(await read())
            return seen.pop(0) == seen[0]

        await self._require_settling(has_stayed)
        return seen[0]

    async def _loaded(self) -> list[Fields]:
        found: list[Fields] = []

        async def is_loaded() -> bool:
            if await self.shows("list_busy"):
                self._was_busy = True
                return False
            found[:] = await self.rendered()
            return bool(found) or await self.shows("list_empty")

        if await self.until(is_loaded):
            return found
        if await self.shows("list_busy"):
            raise DeskboxError("account_unavailable", "Outlook is still loading its list of mail. Try again.")
        raise await self.missing("row")

    async def _ids(self) -> list[str]:
        return [row["id"] for row in await self._loaded()]

    async def _scroll(self, rendered: list[Fields], pixels: float) -> list[Fields]:
        """Scrolls by a real wheel event, as nothing else works. Returns the rows drawn then, or none at the end."""
        in_view = [row for row in rendered if row["is_in_view"]]
        if not in_view:
            raise DeskboxError("account_unavailable", "Something covers Outlook's list of mail. Look at its tab.")
        middle = in_view[len(in_view) // 2]
        await self.page.mouse.move(middle["x"], middle["y"])
        await self.page.mouse.wheel(0, pixels)
        await self.page.evaluate(_NEXT_FRAME)

        async def others() -> list[Fields]:
            now = await self._loaded()
            return now if [row["id"] for row in now] != [row["id"] for row in rendered] else []

        return await self.until(others, "settle")

    @contextlib.asynccontextmanager
    async def _new_rows(self) -> AsyncIterator[None]:
        """Waits after the block for the list to reload. Old rows stay for a while, and new ones may be the same."""
        before, self._was_busy = await self._ids(), False

        async def have_come() -> bool:
            return await self._ids() != before or self._was_busy

        yield
        await self.until(have_come)

    async def _filter(self, *, unread: bool) -> None:
        if await self.shows("filter_on") == unread:
            return
        async with self._new_rows():
            if unread:
                await self.click("filter")
                await self.click("filter_unread")
                await self.expect("filter_on")
                return
            await self.click("filter_on")
            await self.until_or_shown(lambda: self.hides("filter_on"), "filter_clear")
            if await self.shows("filter_on"):
                await self.click("filter_clear")
            if not await self.until(lambda: self.hides("filter_on")):
                raise await self.missing("filter_clear")

    async def _typed_query(self) -> str:
        return "".join(await self.find("search").evaluate_all("(all) => all.slice(0, 1).map((it) => it.value ?? '')"))

    def _selected(self, marker: str) -> Locator:
        return self.find(marker).and_(self.find("selected"))

    async def _require_settling(self, has_settled: Callable[[], Awaitable[bool]]) -> None:
        if not await self.until(has_settled):
            raise DeskboxError("account_unavailable", "Outlook's page keeps changing. Try again.")
