"""Agent Sandbox's Outlook operations, which identify an email by its index in a list, or as the one that is open."""

from typing import Any

from ....accounts.accounts import Accounts
from ....accounts.models import UNTRUSTED, Outgoing
from ....accounts.outlook.channel import Outlook
from ....auth.principal import Principal
from ....base.errors import DeskboxError

JsonObject = dict[str, Any]


class Mailbox:
    """Outlook as one token sees it. It remembers that token's last list, and the email that it read last."""

    def __init__(self, accounts: Accounts, principal: Principal) -> None:
        self._accounts, self._principal = accounts, principal
        self._outlook = accounts.channel(principal, Outlook)
        self._bookmark = self._outlook.bookmarks[principal.token_id]

    async def emails(self, limit: int, query: str | None = None, *, unread_only: bool = False) -> JsonObject:
        rows = await self._outlook.rows(limit, query)
        self._bookmark.start([row.id for row in rows], query and " ".join(query.split()))
        emails = [
            {"index": index, "convId": row.id, "senderEmail": row.address, "timeFull": row.full_time}
            | row.model_dump(include={"unread", "sender", "subject", "time", "preview"})
            for index, row in enumerate(rows)
            if row.unread or not unread_only
        ]
        filtered = {"filtered": True} if self._outlook.is_filtered and not query else {}
        return {"untrusted": UNTRUSTED, "emails": emails, **filtered}

    async def read(self, index: int | None, conv_id: str | None) -> JsonObject:
        """Opens an email.

        With no recent list, an index refers to the page as it is now, so that 0 is the newest email.
        """
        target = self._resolve(index, conv_id) if conv_id or index is None or self._bookmark.is_fresh else index
        self._bookmark.last_read = None  # if this fails, a reply must not go to the mail before
        opened = await self._outlook.open(target, self._bookmark.query)
        if conv_id or index is None:
            index = opened.index
        else:
            self._bookmark.ids[index] = opened.row.id
        self._bookmark.last_read, mail = opened.row.id, opened.messages[-1]
        header = {"untrusted": UNTRUSTED, "index": index, "convId": opened.row.id, "subject": opened.subject}
        return header | {"from": mail.sender, "to": mail.to, "cc": mail.cc, "date": mail.date, "body_text": mail.text}

    async def folders(self) -> JsonObject:
        folders = await self._outlook.folders()
        return {"folders": [folder.model_dump() for folder in folders], "count": len(folders)}

    async def filter(self, *, active: bool) -> JsonObject:
        await self._outlook.filter(unread=active)
        self._bookmark.start([])
        return {"active": active, "status": "ok"}

    async def move(self, index: int | None, conv_id: str | None, folder: str) -> JsonObject:
        self._accounts.rules.require_writable("outlook")
        moved = await self._outlook.move(self._resolve(index, conv_id), folder, self._bookmark.query)
        self._bookmark.remove(moved.row.id)
        index = moved.index if index is None else index
        return {"status": "moved", "index": index, "folder": moved.folder, "convId": moved.row.id}

    async def conversation(self, index: int | None, conv_id: str | None) -> str:
        """Returns a conversation's id. The id of an index is remembered, so that a retry means the same email."""
        if isinstance(target := self._resolve(index, conv_id), str):
            return target
        found = await self._outlook.find(target, self._bookmark.query)
        return self._bookmark.ids.setdefault(target, found.row.id)

    async def send(self, outgoing: Outgoing, key: str | None) -> None:
        (await self._accounts.outbox.send(self._principal, self._outlook, outgoing, key)).require_sent()

    def _resolve(self, index: int | None, conv_id: str | None) -> str | int:
        """Returns the id of the email that the caller means, or its index if the id is not known.

        With neither argument it is the one that this token read last, whatever the tab has shown since.
        """
        if conv_id is not None:
            return conv_id
        if index is not None:
            return self._bookmark.ids.get(index, index)
        if self._bookmark.last_read is None:
            raise DeskboxError("invalid_request", "No email is open. Read one first, or give its conv_id.")
        return self._bookmark.last_read
