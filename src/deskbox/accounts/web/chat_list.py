"""A chat app's list, of which only a few rows are in the document, and which moves only for a real wheel."""

import asyncio
from collections.abc import Callable
from pathlib import Path
from urllib.parse import urlsplit

from ...abilities.text import clip
from ...base.errors import DeskboxError
from ...base.rpc import Fields
from .site import TRIES, Site

PAGE_SCRIPT = Path(__file__).with_name("chats.js").read_text()

_PIXEL_TOLERANCE = 3
_MAX_CHATS = 10_000


class _ShiftedError(Exception):
    """A chat moved in the list, perhaps from the part not yet seen to the part already passed."""


class ChatList(Site):
    async def do_chats(self, limit: int | None, unread_only: bool = False, until_id: str | None = None) -> Fields:
        def wanted(rows: list[Fields]) -> list[Fields]:
            return [row for row in rows if row["unread"] or not unread_only]

        def is_enough(rows: list[Fields]) -> bool:
            return len(wanted(rows)) >= limit if limit else any(row["id"] == until_id for row in rows)

        rows, is_complete = await self.scan(is_enough)
        return {"chats": wanted(rows)[:limit], "is_complete": is_complete}

    async def inspect(self, what: str) -> Fields:
        seen: Fields = await self.page.evaluate(PAGE_SCRIPT, [self.markers, what, None])
        return seen

    async def scan(self, is_enough: Callable[[list[Fields]], bool]) -> tuple[list[Fields], bool]:
        """Returns the rows from the top, and whether it got as far as was asked or to the end."""
        await self.dismiss_dialogs()
        deadline = asyncio.get_running_loop().time() + self.seconds["list"]
        rows: list[Fields] = []
        for _ in range(TRIES):
            rows = await self._first_rows()
            try:
                while rows and not is_enough(rows):
                    if asyncio.get_running_loop().time() > deadline or len(rows) > _MAX_CHATS:
                        return rows, False
                    if not (more := await self._rows_after(rows)):
                        return rows, _is_at_end(await self._view())
                    rows += more
            except _ShiftedError:
                continue
            return rows, True
        return rows, False

    async def row(self, chat_id: str) -> Fields:
        rows, is_complete = await self.scan(lambda rows: any(row["id"] == chat_id for row in rows))
        if found := next((row for row in rows if row["id"] == chat_id), None):
            return found
        if not is_complete:
            raise await self.missing("list")
        raise DeskboxError("chat_not_found", f"Chat {clip(chat_id, 200)!r} not found. List the chats again.")

    async def click_row(self, row: Fields) -> bool:
        """Clicks a row, or returns False if it has moved away. It can move under the click: check which chat opens."""
        places: list[tuple[float, float] | None] = []

        async def place() -> tuple[float, float] | None:
            view = await self._view()
            for each in view["rows"]:
                down = each["top"] + each["height"] / 2 - view["at"]
                if each["id"] == row["id"] and 0 < down < view["view"]:
                    return view["middle"][0], view["top"] + down
            return None

        async def resting_place() -> tuple[float, float] | None:
            places.append(await place())
            return places[-1] if places[-2:-1] == places[-1:] else None

        await self.dismiss_dialogs()
        if not await place():
            await self._wheel_to(row["top"] - (await self._view())["view"] / 2)
        # By its place, as the row's element is replaced, or given to another chat, whenever the list is drawn.
        if found := await self.until(resting_place):
            await self.page.mouse.click(*found)
        return bool(found)

    async def dismiss_dialogs(self) -> None:
        """Closes any dialog, using only Escape: a dialog's buttons could agree to anything."""
        if not await self.escape_from("dialog") and await self.shows("dialog"):
            message = f"A dialog covers {self.title}. Ask the owner to close it, in `deskbox login --accounts`."
            raise DeskboxError("account_unavailable", message)

    async def _view(self) -> Fields:
        if not (view := await self.until(lambda: self.inspect("list"))):
            raise await self.missing("list")
        for row in view["rows"]:
            row["id"] = last_part(row["link"]) if "chat_link" in self.markers else row["name"]
        return view

    async def _wheel_to(self, top: float) -> None:
        view = await self._view()
        await self.page.mouse.move(*view["middle"])
        await self.page.mouse.wheel(0, top - view["at"])

    async def _first_rows(self) -> list[Fields]:
        async def at_top() -> Fields | None:
            view = await self._view()
            if not view["rows"]:
                return view if view["is_empty"] and not view["is_loading"] else None
            if view["at"] >= 1:
                await self._wheel_to(-view["view"])
                return None
            first = view["rows"][0]
            return view if first["top"] < view["view"] / 2 and _are_drawn(view["rows"]) else None

        if view := await self.until(at_top):
            return list(view["rows"])
        await self._require_drawn(rows := (await self._view())["rows"])
        raise await self.missing("list" if rows else "chat")

    async def _rows_after(self, seen: list[Fields]) -> list[Fields]:
        """Scrolls and returns the next rows. Each view must overlap the last, and agree with it."""
        edge = seen[-1]["top"]

        async def more() -> list[Fields]:
            rows = (await self._view())["rows"]
            old = [row for row in rows if row["top"] < edge + _PIXEL_TOLERANCE]
            if len(old) == len(rows) or not _are_drawn(rows):
                return []
            if not old or [row["id"] for row in old] != [row["id"] for row in seen[-len(old) :]]:
                raise _ShiftedError
            return list(rows[len(old) :])

        async def more_or_end() -> bool:
            return bool(await more()) or _is_at_end(await self._view())

        await self._wheel_to(edge - 2 * seen[-1]["height"])
        # The end of what is loaded looks like the end of the list, until the app fetches more.
        if await self.until(more_or_end) and not await self.until(more, "settle"):
            await self.until(more_or_end)
        await self._require_drawn((await self._view())["rows"])
        return await more()

    async def _require_drawn(self, rows: list[Fields]) -> None:
        """Raises unless every row can be read, since an unreadable one might have anyone's name."""

        async def are_drawn() -> bool:
            return _are_drawn((await self._view())["rows"])

        if not _are_drawn(rows) and not await self.until(are_drawn):
            raise await self.missing("chat_link" if all(row["name"] for row in rows) else "chat_name")


def last_part(url: str) -> str:
    return urlsplit(url).path.rstrip("/").rpartition("/")[2]


def _are_drawn(rows: list[Fields]) -> bool:
    return all(row["id"] and row["name"] for row in rows)


def _is_at_end(view: Fields) -> bool:
    if view["is_loading"] or not view["rows"] or view["at"] + view["view"] < view["length"] - _PIXEL_TOLERANCE:
        return False
    last = view["rows"][-1]
    space_below = view["length"] - last["top"] - last["height"]
    return bool(view["length"] <= view["view"] or space_below < view["view"] / 2)
