"""The site driver for Outlook on the web."""

from playwright.async_api import Locator

from .compose import INBOX, Composer
from .move import Mover


class OutlookSite(Composer, Mover):
    async def expect(self, marker: str, within: Locator | None = None, seconds: str = "step") -> Locator:
        """Waits for a marker, and records it if a survey is running."""
        found = await super().expect(marker, within, seconds)
        if self.call["verb"] == "survey":
            await self.record_markers(marker, within=within)
        return found

    async def check_markers(self) -> None:
        """Checks the markers. It opens only a mail that has been read, and discards its drafts unwritten."""
        await self.clear_pane()
        await self.record_markers("search", "folder", "inbox", "sent_items")
        await self.show(INBOX | {"unread": True})
        await self.show(INBOX | {"query": "the"})
        await self.show(INBOX)
        rows = await self.top()
        await self.record_markers(*(("row", "row_id", "row_field") if rows else ("list_empty",)))
        if any(row["unread"] for row in rows):
            await self.record_markers("row_unread")
        async with self.draft("send"):
            if not await self.shows("cc"):
                await self.click("show_cc")
            await self.expect("cc")
            await self.record_markers("subject", "send")
            await self.discard()
        if read := [row["id"] for row in rows if not row["unread"]]:
            await self.open(INBOX, read[0])
            await self.record_markers("selected", "header", "body", "reply_all", "forward")
            await self.open_move_dialog()
            await self.record_markers("backdrop", "move_search", "move_confirm")
            await self.close_dialogs()
            async with self.draft("reply"):
                await self.discard()
