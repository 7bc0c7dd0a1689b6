"""Moving a conversation. An overlay swallows clicks in the dialog, so this goes by the keyboard."""

from playwright.async_api import Locator

from ....abilities.text import clip
from ....base.errors import DeskboxError
from ....base.rpc import Fields
from . import parsing
from .reading_pane import ReadingPane

_HAS_FOCUS = "(it) => it === document.activeElement"
_EXTRA_KEY_PRESSES = 4


class Mover(ReadingPane):
    async def do_move(self, view: Fields, which: str | int, folder: str) -> Fields:
        """Moves a conversation. If there is no such folder, it moves nothing and returns the available ones."""
        opened = await self.open(view, which)
        conversation, found = opened["row"]["id"], {"index": opened["index"], "row": opened["row"]}
        available = await self.open_move_dialog()
        await (await self.expect("move_search")).fill(folder, timeout=self.step_ms)
        offered = await self.wait_until_stable(lambda: self._names("move_folder"))
        wanted = parsing.clean_text(folder).casefold()
        places = [place for place, name in enumerate(offered) if name.casefold() == wanted]
        places = places or [place for place, name in enumerate(offered) if name.casefold().startswith(wanted)]
        if len(places) != 1:
            await self.close_dialogs()
            if not places:
                return found | {"available": available}
            names = clip(", ".join(repr(offered[place]) for place in places), 1000)
            raise DeskboxError("invalid_request", f"{folder!r} could mean several folders: {names}. Name just one.")
        name = offered[places[0]]
        await self._choose(places[0], name)
        if not await self.is_selected(conversation):
            raise _failed("another conversation became selected")
        await self.page.keyboard.press("Enter")
        # Search results list a mail wherever it is.
        await self._wait_until_moved(None if view["query"] or name in await self._names("inbox") else conversation)
        return found | {"folder": name}

    async def open_move_dialog(self) -> list[str]:
        await self.click("move_to")
        await self.click("move_elsewhere")
        await self.expect("move_folder")
        return await self._names("move_folder")

    async def _names(self, marker: str) -> list[str]:
        return [folder["name"] for folder in await self.folders(marker)]

    async def _choose(self, place: int, name: str) -> None:
        """Selects a folder by keyboard. The number of presses differs between accounts, so this watches the focus."""
        item, confirm = self.find("move_folder").nth(place), await self.expect("move_confirm")
        await self.page.keyboard.press("Tab")
        await self._press_until(item, "ArrowDown", place + _EXTRA_KEY_PRESSES)
        if parsing.folder_name(await item.inner_text(timeout=self.step_ms)) != name:
            raise _failed("the dialog's folders changed")
        if not await self.until(confirm.is_enabled):
            raise _failed("the dialog did not take the folder")
        await self._press_until(confirm, "Tab", _EXTRA_KEY_PRESSES)

    async def _press_until(self, target: Locator, key: str, limit: int) -> None:
        for _ in range(limit):
            await self.page.keyboard.press(key)
            if await target.evaluate(_HAS_FOCUS, timeout=self.step_ms):
                return
        raise _failed("the dialog did not answer the keyboard")

    async def _wait_until_moved(self, conversation: str | None) -> None:
        async def is_gone() -> bool:
            return await self.hides("move_search") and all(row["id"] != conversation for row in await self.rendered())

        if not await self.until(is_gone):
            raise DeskboxError("browser_failed", "Outlook was not seen to move it. List the mail before you try again.")


def _failed(reason: str) -> DeskboxError:
    return DeskboxError("browser_failed", f"Nothing was moved: {reason}. Try again.")
