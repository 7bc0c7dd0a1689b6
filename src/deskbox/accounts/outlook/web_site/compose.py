"""Writing a mail, checking it, and seeing it go."""

import contextlib
from collections.abc import AsyncIterator
from pathlib import Path

from playwright.async_api import Error

from ....abilities.text import clip
from ....base.errors import DeskboxError
from ....base.rpc import Fields
from . import parsing
from .reading_pane import ReadingPane

INBOX = {"query": None, "unread": False}

_WRITTEN = Path(__file__).with_name("written.js").read_text()
_RECIPIENTS = Path(__file__).with_name("recipients.js").read_text()
_PREVIEW_COMPARED = 20


class Composer(ReadingPane):
    async def do_address(self, view: Fields, which: str, action: str) -> Fields:
        """Returns the envelope that Outlook fills in. Reply-To and mailing lists make it differ from the headers."""
        opened = await self.open(view, which)
        async with self.draft(action):
            envelope = await self.wait_until_stable(self._envelope)
            await self.discard()
        return envelope | {"subject": envelope["subject"] or opened["subject"]}

    async def do_deliver(self, view: Fields, draft: Fields) -> Fields:
        await self.clear_pane()
        await self.show(INBOX)
        await self.open_folder("sent_items")
        sent_before = await self.top()
        await (self.show(INBOX) if draft["action"] == "send" else self.open(view, draft["chat"]))
        async with self.draft(draft["action"]):
            text = await self._write(draft)
            send = await self.expect("send")
            await send.click(trial=True, timeout=self.step_ms)
            await self.wait_until_stable(self._envelope)
            await self._check(draft, text)
            self.about_to_send()
            await send.click(timeout=self.step_ms)
        await self._wait_until_closed()
        return {"id": await self._wait_until_sent(draft, sent_before)}

    @contextlib.asynccontextmanager
    async def draft(self, action: str) -> AsyncIterator[None]:
        if await self.shows("editor"):
            raise _not_sent("another draft is open in Outlook, and stays open. Ask the owner to close it")
        await self.click("signed_in" if action == "send" else action)
        try:
            await self.expect("editor")
            await self.expect("to")
            if action.startswith("reply"):
                await self.expect("recipient", self.find("to"))
            yield
        except (DeskboxError, Error):
            with contextlib.suppress(DeskboxError, Error):
                await self.discard()
            raise

    async def discard(self) -> None:
        await self.click("discard")
        await self.until_or_shown(self._is_closed, "discard_confirm")
        if not await self._is_closed():
            await (await self.expect("discard_confirm")).press("Enter")
        if not await self.until(self._is_closed):
            raise await self.missing("discard_confirm")

    async def _is_closed(self) -> bool:
        return not await self.shows("editor")

    async def _write(self, draft: Fields) -> str:
        """Fills in the draft, and returns the text that the editor should then hold, with any that Outlook quotes."""
        if not draft["action"].startswith("reply"):
            if draft["cc"] and not await self.shows("cc"):
                await self.click("show_cc")
            for field in ("to", "cc"):
                for address in draft[field]:
                    await self._add(field, address)
        editor, text, quoted = await self.expect("editor"), draft["text"], ""
        if draft["action"] == "send":
            await (await self.expect("subject")).fill(draft["subject"], timeout=self.step_ms)
            await editor.select_text(timeout=self.step_ms)
            await editor.press("Delete")
        else:
            quoted = await self.wait_until_stable(self._written)
            await editor.press("Control+Home")
        if text:
            if quoted and not quoted.startswith("\n"):
                text += "\n"
            await self.page.keyboard.insert_text(text)
        return str(text + quoted)

    async def _add(self, field: str, address: str) -> None:
        box = await self.expect(field)
        people = self.find("recipient", box)
        before = await people.count()

        async def is_taken() -> bool:
            return await people.count() > before

        await box.press("Control+End")  # a click could land on someone who is there already
        await self.page.keyboard.insert_text(address)
        await self.page.keyboard.press("Enter")
        if not await self.until(is_taken):
            raise _not_sent(f"Outlook did not take {address}") if before else await self.missing("recipient")

    async def _written(self) -> str:
        return str(await (await self.expect("editor")).evaluate(_WRITTEN))

    async def _envelope(self) -> Fields:
        subject = await (await self.expect("subject")).input_value() if await self.shows("subject") else None
        return {"subject": subject} | {field: await self._people(field) for field in ("to", "cc", "bcc")}

    async def _people(self, field: str) -> list[Fields]:
        """Returns the people in To, Cc or Bcc. An entry that is not plainly an address gets an empty one."""
        found = await self.find(field).evaluate_all(_RECIPIENTS, self.markers["recipient"])
        people = [
            next(filter(None, map(parsing.person, labels)), {"name": parsing.clean_text(labels[-1]), "address": ""})
            for labels in found["people"]
        ]
        if rest := parsing.clean_text(found["rest"]).strip(",; "):
            people.append({"name": rest, "address": ""})
        return people

    async def _check(self, draft: Fields, text: str) -> None:
        if _as_sent(await self._written()) != _as_sent(text):
            raise _not_sent("Outlook changed the text as it was typed. Ask the owner to turn off its corrections")
        envelope = await self._envelope()
        if envelope["subject"] not in (None, draft["subject"]):
            raise _not_sent(f"Outlook made the subject {clip(envelope['subject'], 300)!r}. Check it, and send again")
        for field in ("to", "cc", "bcc"):
            found = {each["address"].lower() or f"{each['name']} (no address)" for each in envelope[field]}
            if found != (wanted := {address.lower() for address in draft.get(field, [])}):
                has, meant = (clip(", ".join(sorted(each)), 600) or "nobody" for each in (found, wanted))
                raise _not_sent(f"Outlook put {has} in {field.title()}, instead of {meant}. Check the recipients")

    async def _wait_until_closed(self) -> None:
        await self.until_or_shown(self._is_closed, "send_error", "backdrop", seconds="sent")
        await self._require_no_error()
        if await self._is_closed():
            return
        if not await self.shows("backdrop"):
            raise DeskboxError("outcome_unknown", "Outlook kept the draft open after Send, and gave no reason.")
        await self.page.keyboard.press("Escape")
        await self.discard()
        raise _not_sent("Outlook asked a question first, as it does about a missing subject or attachment. Reword it")

    async def _require_no_error(self) -> None:
        if await self.shows("send_error"):
            text = clip(parsing.clean_text(await (await self.expect("send_error")).inner_text()), 300)
            if not await self._is_closed():
                with contextlib.suppress(DeskboxError, Error):
                    await self.discard()
            raise _not_sent(f"Outlook said {text!r}. Fix that, or try again later")

    async def _wait_until_sent(self, draft: Fields, sent_before: list[Fields]) -> str:
        """Waits for the mail to appear in Sent Items, and returns its id.

        A draft also closes when the mail is only queued, and a reply has a similar row in the previous list.
        """
        left = await self.rendered()
        known = {_fingerprint(row) for row in (*sent_before, *left)}
        never_sent = {row["id"] for row in left} - {row["id"] for row in sent_before} - {draft["chat"]}
        prefix = parsing.clean_text(draft["text"])[:_PREVIEW_COMPARED]

        async def newly_sent() -> str:
            await self._require_no_error()
            rendered = await self.rendered()
            if any(row["id"] in never_sent for row in rendered):
                return ""
            for row in (parsing.row(row) for row in rendered if _fingerprint(row) not in known):
                has_subject = parsing.is_same_subject(row["subject"], draft["subject"])
                if has_subject and (not row["preview"] or row["preview"].startswith(prefix)):
                    return str(row["id"])
            return ""

        await self.open_folder("sent_items")
        if not (conversation := await self.until(newly_sent, "sent")):
            raise DeskboxError("outcome_unknown", "Outlook closed the draft, but the mail is not in Sent Items yet.")
        return conversation


def _fingerprint(row: Fields) -> tuple[str, ...]:
    # A reply joins its conversation's row, where the count, the preview or the full time then differs.
    return row["id"], *(field["title"] or field["text"] for field in row["fields"])


def _as_sent(text: str) -> str:
    """Normalizes text for comparison. HTML keeps a run of spaces as no-break ones."""
    return text.replace("\xa0", " ").rstrip("\n")


def _not_sent(reason: str) -> DeskboxError:
    return DeskboxError("send_failed", f"Not sent: {reason}.")
