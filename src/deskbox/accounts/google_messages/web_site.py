"""The site driver for Google Messages. A conversation's id is in its link, and the page may be reloaded freely."""

from typing import ClassVar

from playwright.async_api import Page

from ...base.errors import DeskboxError
from ...base.rpc import Fields
from ..web.chat_list import last_part
from ..web.chat_site import ChatSite


class GoogleMessagesSite(ChatSite):
    sending_event = "click"
    _last_opened: ClassVar[dict[str, Page]] = {}

    async def open_chat(self, chat_id: str, *, to_send: bool) -> Fields:
        # The address changes before the pane does, so only a fresh page tells two chats of one name apart.
        row, former = await self.row(chat_id), await self.inspect("pane")
        was_open = self._last_opened.get(chat_id) is self.page and last_part(former["path"]) == chat_id
        self._last_opened.clear()

        async def is_addressed() -> bool:
            return last_part(self.page.url) == chat_id

        async def opened() -> Fields | None:
            chat = await self.shown_instead_of(former, row["name"])
            return chat if chat and last_part(chat["path"]) == chat_id else None

        could_pass = former["title"] == row["name"] or (former["title"] and not former["messages"])
        if was_open:
            former["messages"] = []
        elif could_pass or not (await self.click_row(row) and await self.until(is_addressed, "settle")):
            former["messages"] = []
            await self.load(f"{self.table['url'].rstrip('/')}/{chat_id}")
        if not (chat := await self.until(opened)):
            raise await self.not_opened()
        self._last_opened[chat_id] = self.page
        return chat

    async def open_number(self, number: str) -> Fields:
        """Opens a chat by number on a fresh page, where no other chat can still be loading."""

        async def opened() -> Fields | None:
            chat = await self.inspect("heading")
            return chat if chat["title"] and chat["composed"] is not None else None

        self._last_opened.clear()
        await self.load()
        await self.dismiss_dialogs()
        await self.click("start_chat")
        field = await self.expect("recipient")
        former = await self.inspect("heading")
        if former["title"] and former["composed"] is not None:
            raise self.wrong_chat(former)
        await field.fill(number, timeout=self.step_ms)
        await field.press("Enter", timeout=self.step_ms)
        await self.until_or_shown(opened, "invalid_number")
        if await self.shows("invalid_number"):
            raise DeskboxError("chat_not_found", f"{self.title} cannot start a chat with {number}. Check the number.")
        if not (chat := await opened()):
            raise await self.missing("compose" if await self.shows("title") else "title")
        self.require_number(chat, number)
        return chat

    async def press_send(self) -> None:
        button = await self.expect("send")
        await button.hover(timeout=self.step_ms)  # if something covers it, it is still sure that nothing went
        self.about_to_send()
        await button.click(timeout=self.step_ms)

    async def check_markers(self) -> None:
        await self.record_markers("start_chat")
        await super().check_markers()
