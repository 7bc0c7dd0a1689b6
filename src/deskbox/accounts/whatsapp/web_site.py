"""The site driver for WhatsApp Web. Its list shows no ids, so a chat's id is its name. Reloading disturbs the login."""

import re
from typing import ClassVar
from urllib.parse import urljoin, urlsplit

from ...abilities.browser.worker.tab import Tab
from ...abilities.text import clip
from ...base.errors import DeskboxError
from ...base.rpc import Fields
from ..web.chat_site import ChatSite
from ..web.site import TRIES

_CHAT_OF_MESSAGE = re.compile(r"(?:true|false)_([\d-]+@[cg]\.us)_")


class WhatsAppSite(ChatSite):
    sending_event = "keydown"
    _last_dialled: ClassVar[dict[str, str]] = {}

    def preference(self, tab: Tab) -> int:
        return not urlsplit(tab.page.url).path.startswith("/send")

    async def open_chat(self, chat_id: str, *, to_send: bool) -> Fields:
        for _ in range(TRIES):
            await self._close_lookalike(chat_id)
            if chat := await self._open_row(await (self._only_row(chat_id) if to_send else self.row(chat_id))):
                return chat
        raise await self.not_opened()

    async def open_number(self, number: str) -> Fields:
        """Reloads the page at a number's chat, unless its messages' ids prove that it is still open from last time."""

        async def opened() -> Fields | None:
            pane = await self.inspect("pane")
            return pane if pane["title"] else None

        own = {f"{number[1:]}@c.us"}
        await self.dismiss_dialogs()
        chat = await opened()
        if chat and self._last_dialled.get(number) == chat["title"] and _chats_of(chat) == own:
            return chat
        await self.load(urljoin(self.table["url"], f"/send?phone={number[1:]}"))
        await self.until_or_shown(opened, "invalid_number", seconds="load")
        if not (chat := await opened()):
            if not await self.shows("invalid_number"):
                raise await self.missing("title")
            await self.dismiss_dialogs()
            raise DeskboxError("chat_not_found", f"Chat {number!r} not found: it is not on WhatsApp. Check the number.")
        self.require_number(chat, number)
        if _chats_of(chat) - own:
            raise self.wrong_chat(chat)
        self._last_dialled.clear()
        self._last_dialled[number] = chat["title"]
        return chat

    async def press_send(self) -> None:
        await (await self.expect("compose")).focus(timeout=self.step_ms)
        self.about_to_send()
        await self.page.keyboard.press("Enter")

    async def _only_row(self, name: str) -> Fields:
        """Returns the only row of this name. Another may have appeared since the message was addressed."""
        rows, is_complete = await self.scan(lambda rows: False)
        found = [row for row in rows if row["id"] == name]
        if len(found) > 1 or not is_complete:
            message = f"{clip(name, 200)!r} may no longer be the only chat of that name. Give the phone number."
            raise DeskboxError("ambiguous_recipient", message)
        return found[0] if found else await self.row(name)

    async def _close_lookalike(self, name: str) -> None:
        """Closes an open chat that could pass for the next: an empty one, or an unlisted one of the same name."""

        async def is_distinct() -> bool:
            pane = await self.inspect("pane")
            return not pane["title"] or (pane["title"] != name and bool(pane["messages"]))

        if not await is_distinct():
            await self.dismiss_dialogs()
            await self.page.keyboard.press("Escape")
            if not await self.until(is_distinct, "settle"):
                await self.load()

    async def _open_row(self, row: Fields) -> Fields | None:
        former = await self.inspect("pane")

        async def has_changed() -> bool:
            return (await self.inspect("heading"))["title"] not in (former["title"], "")

        if not await self.click_row(row):
            return None
        if not await self.until(has_changed) and not former["title"]:
            raise await self.missing("title")
        if (await self.inspect("heading"))["title"] != row["name"]:
            return None
        if chat := await self.until(lambda: self.shown_instead_of(former, row["name"])):
            return chat
        raise self.wrong_chat(former)


def _chats_of(pane: Fields) -> set[str]:
    return {found[1] for each in pane["messages"] if (found := _CHAT_OF_MESSAGE.match(each["id"]))}
