"""Opening a conversation, and being sure that the reading pane shows that one."""

import contextlib
from typing import ClassVar

from playwright.async_api import Error

from ....abilities.text import clip
from ....base.errors import DeskboxError
from ....base.rpc import Fields
from . import parsing
from .mail_list import MailList

_MAX_ROWS_SCANNED = 1000
_PARTS = "(all, body) => all.slice(0, 400).map((it) => [it.matches(body) ? 'body' : it.tagName, it.innerText])"
_WITH_ID = "(rows, [marker, id]) => rows.findIndex((row) => row.getAttribute(marker.slice(1, -1)) === id)"


class ReadingPane(MailList):
    """Drives the reading pane. In its methods, `which` is a conversation's id, or its index in the view."""

    _is_pane_due: ClassVar[bool] = False
    """An earlier click was not seen to take effect, so the pane may yet change by itself."""

    async def do_find(self, view: Fields, which: str | int) -> Fields:
        await self.show(view)
        index, row = await self._find(which)
        return {"index": index, "row": parsing.row(row)}

    async def do_read(self, view: Fields, which: str | int) -> Fields:
        return await self.open(view, which)

    async def clear_pane(self) -> None:
        """Reloads the page if the pane is in use. An open draft may be a person's, and this keeps it in Drafts."""
        if ReadingPane._is_pane_due or await self.shows("editor", "send_error"):
            await self.load()
            ReadingPane._is_pane_due = False

    async def open(self, view: Fields, which: str | int) -> Fields:
        for _ in range(2):
            await self.clear_pane()
            await self.show(view)
            index, row = await self._find(which)
            which = row["id"]
            ReadingPane._is_pane_due = True
            if pane := await self._select(row):
                ReadingPane._is_pane_due = False
                return {"index": index, "row": parsing.row(row), **pane}
        for marker in ("selected", "header", "body"):
            if not await self.shows(marker):
                raise await self.missing(marker)
        raise DeskboxError("account_unavailable", "Outlook did not show that conversation. Try again.")

    async def is_selected(self, conversation: str) -> bool:
        return [row["id"] for row in await self.rendered() if row["selected"]] == [conversation]

    async def _find(self, which: str | int) -> tuple[int, Fields]:
        index = 0
        async for row in self.rows():
            if which in (index, row["id"]):
                return index, row
            if (index := index + 1) >= _MAX_ROWS_SCANNED:
                break
        wanted = f"at index {which}" if isinstance(which, int) else f"with the id {clip(which, 200)!r}"
        raise DeskboxError("chat_not_found", f"No email {wanted} among the {index} listed. List or search again.")

    async def _select(self, row: Fields) -> Fields | None:
        """Selects a row and waits for its mail. The previous one lingers, and may have the same sender and subject."""
        before = None if row["selected"] else await self._pane()
        old_bodies = await self.find("body").element_handles() if before else []

        async def is_new(pane: Fields) -> bool:
            bodies = [[message["text"] for message in each["messages"]] for each in (pane, before or pane)]
            if not old_bodies or bodies[0] != bodies[1]:
                return True
            return not await old_bodies[0].evaluate("(body) => body.isConnected")

        async def is_shown() -> bool:
            pane = await self._pane()
            has_subject = pane["subject"] and parsing.is_same_subject(pane["subject"], parsing.row(row)["subject"])
            return bool(has_subject and pane["messages"]) and await is_new(pane) and await self.is_selected(row["id"])

        if not await self.is_selected(row["id"]):
            await self._click_row(row["id"])
        if not await self.until(is_shown):
            return None
        pane = await self.wait_until_stable(self._pane)
        return pane if pane["messages"] and await self.is_selected(row["id"]) else None

    async def _click_row(self, conversation: str) -> None:
        """Clicks a conversation's row. The list may be drawn anew between finding the row and clicking it."""
        rows, marker = self.find("row"), self.markers["row_id"]
        for _ in range(3):
            if (place := await rows.evaluate_all(_WITH_ID, [marker, conversation])) < 0:
                return
            with contextlib.suppress(Error):
                element = await rows.nth(place).element_handle(timeout=self.step_ms)
                if await element.get_attribute(marker[1:-1]) == conversation:
                    await element.click(timeout=self.step_ms)
                    return

    async def _pane(self) -> Fields:
        parts = self.find("header").or_(self.find("body")).filter(visible=True)
        return parsing.conversation(await parts.evaluate_all(_PARTS, self.markers["body"]))
