"""Reading and sending, in an app that has a list of chats beside one open chat."""

import contextlib
import re
import unicodedata

from playwright.async_api import Error

from ...abilities.text import clip
from ...base.errors import DeskboxError
from ...base.rpc import Fields
from .chat_list import PAGE_SCRIPT, ChatList

_FORMATTING = re.compile(r"^(?:\d+\.|[->]) |[\s*_~`\ufe0f]", re.MULTILINE)
_MIN_SCROLLS = 10
_MESSAGES_PER_SCROLL = 25
_MIN_DIGITS = 5
_WAITS_TO_SEND = 4
"""The guard ends by itself if the call is cut short, but only after all that `press_send` may wait for."""


class ChatSite(ChatList):
    """The base of a chat app's site driver.

    A chat is named by its `chat_id`, or else by a `number` as +4420…. Opening one gives its heading.
    """

    sending_event: str

    async def open_chat(self, chat_id: str, *, to_send: bool) -> Fields:
        raise NotImplementedError

    async def open_number(self, number: str) -> Fields:
        raise NotImplementedError

    async def press_send(self) -> None:
        """Makes one `sending_event`."""
        raise NotImplementedError

    async def do_read(self, chat_id: str, number: str | None, limit: int, incoming_only: bool, go_back: bool) -> Fields:
        def wanted(pane: Fields) -> list[Fields]:
            return [each for each in pane["messages"] if not (incoming_only and each["is_outgoing"])]

        chat = await (self.open_number(number) if number else self.open_chat(chat_id, to_send=False))
        pane = await self._history(chat)
        for _ in range(max(_MIN_SCROLLS, limit // _MESSAGES_PER_SCROLL) if go_back else 0):
            if len(wanted(pane)) >= limit or not (longer := await self._older(chat, pane)):
                break
            pane = longer
        if pane["messages"] and not any(each["is_known"] for each in pane["messages"]):
            raise await self.missing("message_text")
        return {"title": chat["title"], "messages": wanted(pane)[-limit:]}

    async def do_deliver(self, chat_id: str, name: str, number: str | None, text: str) -> Fields:
        chat = await (self.open_number(number) if number else self.open_chat(chat_id, to_send=True))
        if not number and chat["title"] != name:
            raise self.wrong_chat(chat)
        await self._history(chat, may_be_blank=True)
        await self.dismiss_dialogs()
        await self.expect("compose")
        leftover = (await self._pane(chat))["composed"] or ""
        try:
            sent = await self._send(chat, re.sub(r"\r\n?", "\n", text))
        except (DeskboxError, Error):
            await self._restore_draft(chat, leftover)
            raise
        await self._restore_draft(chat, leftover)
        return {"id": sent["id"]}

    async def check_markers(self) -> None:
        """Checks the markers. It opens no unread chat, as that would mark it read."""
        rows, _ = await self.scan(lambda rows: True)
        await self.record_markers("list")
        if rows:
            await self.record_markers(
                *(name for name in self.markers if name.startswith("chat") and name != "chat_unread")
            )
        if read := next((row for row in rows if not row["unread"]), None):
            chat = await self.open_chat(read["id"], to_send=False)
            await self.record_markers("title", "history", "compose")
            if (await self._history(chat))["messages"]:
                await self.record_markers("message", "message_id", "message_text")
        for marker in self.markers:
            if await self.find(marker).count():
                await self.record_markers(marker)

    async def shown_instead_of(self, former: Fields, name: str) -> Fields | None:
        """Returns the heading, if the chat called `name` is open. It changes sooner than the messages under it do."""
        pane = await self.inspect("pane")
        is_stale = {each["id"] for each in former["messages"]} & {each["id"] for each in pane["messages"]} - {""}
        return pane if pane["title"] == name and not is_stale else None

    async def not_opened(self) -> DeskboxError:
        chat = await self.inspect("heading")
        return self.wrong_chat(chat) if chat["title"] else await self.missing("title")

    def wrong_chat(self, chat: Fields) -> DeskboxError:
        message = f"{self.title} shows the chat {clip(chat['title'], 200)!r}, not the one asked for. Try again."
        return DeskboxError("account_unavailable", message)

    def require_number(self, chat: Fields, number: str) -> None:
        """Raises if the open chat's title is another number. It may be a contact's name, or in national form."""
        title = chat["title"]
        digits = "".join(str(unicodedata.decimal(mark)) for mark in title if mark.isdecimal())
        if any(map(str.isalpha, title)) or len(digits) < _MIN_DIGITS:
            return
        if not (number == f"+{digits}" if "+" in title else number.endswith(digits.lstrip("0"))):
            raise self.wrong_chat(chat)

    async def _pane(self, chat: Fields) -> Fields:
        pane = await self.inspect("pane")
        if (pane["title"], pane["path"]) != (chat["title"], chat["path"]):
            raise await self.not_opened()
        return pane

    async def _history(self, chat: Fields, *, may_be_blank: bool = False) -> Fields:
        async def loaded() -> Fields | None:
            pane = await self._pane(chat)
            return pane if pane["messages"] or (pane["is_empty"] and not pane["is_loading"]) else None

        if pane := await self.until(loaded):
            return pane
        if (await self._pane(chat))["is_loading"] and (pane := await self.until(loaded, "history")):
            return pane
        pane = await self._pane(chat)
        if pane["is_loading"]:
            message = f"{self.title} is still fetching this chat. Check that the phone is online, and try again."
            raise DeskboxError("account_unavailable", message)
        if may_be_blank and pane["is_blank"]:
            return pane
        raise await self.missing("message")

    async def _older(self, chat: Fields, pane: Fields) -> Fields | None:
        async def longer() -> Fields | None:
            now = await self._pane(chat)
            return now if len(now["messages"]) > len(pane["messages"]) else None

        if not pane["messages"]:
            return None
        history = await self.expect("history")
        await history.evaluate("(history) => { history.scrollTop = 0; }")
        await history.hover(timeout=self.step_ms)
        await self.page.mouse.wheel(0, -1000)
        found = await self.until(longer, "round" if pane["scrolls"] else "settle")
        return await self.until(longer) if not found and (await self._pane(chat))["is_loading"] else found

    async def _compose(self, text: str) -> None:
        box, keyboard = await self.expect("compose"), self.page.keyboard
        if await box.evaluate("(box) => !box.isContentEditable"):
            await box.fill(text, timeout=self.step_ms)
            return
        await box.select_text(timeout=self.step_ms)
        await keyboard.press("Delete")
        for at, line in enumerate(text.split("\n")):
            if at:
                await keyboard.press("Shift+Enter")
            if line:
                await keyboard.insert_text(line)

    async def _restore_draft(self, chat: Fields, leftover: str) -> None:
        """Restores the person's own unsent text, and removes ours."""
        with contextlib.suppress(DeskboxError, Error):
            if (await self._pane(chat))["composed"] not in (leftover, None):
                await self._compose(leftover)

    async def _send(self, chat: Fields, text: str) -> Fields:
        async def composed() -> Fields | None:
            pane = await self._pane(chat)
            return pane if pane["composed"] == text else None

        await self._compose(text)
        if not (before := await self.until(composed, "settle")):
            message = f"Not sent: {self.title} altered the text as it was typed. Shorten it, or word it otherwise."
            raise DeskboxError("send_failed", message)
        expected = {name: before[name] for name in ("path", "title", "composed")}
        expected |= {"event": self.sending_event, "seconds": _WAITS_TO_SEND * self.seconds["step"]}
        watch = await self.page.evaluate_handle(PAGE_SCRIPT, [self.markers, "guard", expected])
        try:
            await self.press_send()
        finally:  # left in place, it would block the person's own keys
            was_blocked = await watch.evaluate("(watch) => (watch.ending.abort(), watch.blocked)")
        if was_blocked:
            raise DeskboxError("send_failed", "Not sent: the chat or its text changed at the last moment. Try again.")
        return await self._confirmed(chat, before["messages"], text)

    async def _confirmed(self, chat: Fields, before: list[Fields], text: str) -> Fields:
        async def decided() -> Fields | None:
            pane = await self.inspect("pane")  # its path may change, as a new chat gets its id with its first message
            if pane["title"] != chat["title"]:
                raise await self.not_opened()
            ours = _new_message(before, pane["messages"], text)
            return ours if ours and ours["state"] in ("sent", "failed") else None

        if not (ours := await self.until(decided, "send")):
            raise DeskboxError("outcome_unknown", f"{self.title} did not show the message as sent in time.")
        if ours["state"] == "failed":
            raise DeskboxError("send_failed", f"Not sent: {self.title} marked the message as failed. Check the phone.")
        return ours


def _new_message(before: list[Fields], now: list[Fields], text: str) -> Fields | None:
    """Returns the message just sent, if it is shown.

    Matches are counted from the last known message, since an earlier one with the same text can change its id or load
    late.
    """
    places = {each["id"]: at for at, each in enumerate(now) if each["id"]}
    for at in reversed(range(len(before))):
        if before[at]["id"] in places:
            before, now = before[at + 1 :], now[places[before[at]["id"]] + 1 :]
            break
    had, has = ([each for each in side if each["is_outgoing"] and _shows(each["text"], text)] for side in (before, now))
    return has[-1] if len(has) > len(had) else None


def _shows(shown: str, text: str) -> bool:
    """Returns whether the app would show `text` so: it turns *marks* and lists into formatting, and folds long text."""
    seen, written = (_FORMATTING.sub("", each) for each in (shown, text))
    is_folded = len(seen) > 1 and seen.endswith("…") and written.startswith(seen[:-1])
    return bool(shown) and (seen == written or is_folded)
