"""Agent Sandbox's Outlook calls, which name a mail by its index, or as the one that is open."""

from typing import Any

from ....accounts.accounts import Accounts
from ....accounts.models import UNTRUSTED, Outgoing
from ....accounts.outlook.channel import Outlook
from ....auth.principal import Principal
from ....base.errors import DeskboxError

Answer = dict[str, Any]


class Mailbox:
    def __init__(self, accounts: Accounts, principal: Principal) -> None:
        self._accounts, self._principal = accounts, principal
        self._outlook = accounts.channel(principal, Outlook)
        self._seen = self._outlook.bookmarks[principal.token_id]

    async def emails(self, limit: int, query: str | None = None, *, unread_only: bool = False) -> Answer:
        rows = await self._outlook.rows(limit, query)
        self._seen.start([row.id for row in rows], query and " ".join(query.split()))
        emails = [
            {"index": index, "convId": row.id, "senderEmail": row.address, "timeFull": row.full_time}
            | row.model_dump(include={"unread", "sender", "subject", "time", "preview"})
            for index, row in enumerate(rows)
            if row.unread or not unread_only
        ]
        filtered = {"filtered": True} if self._outlook.is_filtered and not query else {}
        return {"untrusted": UNTRUSTED, "emails": emails, **filtered}

    async def read(self, index: int | None, conv_id: str | None) -> Answer:
        """With no recent list it takes the page as it is, so that index 0 is the newest mail."""
        which = self._meant(index, conv_id) if conv_id or index is None or self._seen.is_fresh else index
        self._seen.last_read = None  # if this fails, a reply must not go to the mail before
        opened = await self._outlook.open(which, self._seen.query)
        if conv_id or index is None:
            index = opened.index
        else:
            self._seen.ids[index] = opened.row.id
        self._seen.last_read, mail = opened.row.id, opened.messages[-1]
        about = {"untrusted": UNTRUSTED, "index": index, "convId": opened.row.id, "subject": opened.subject}
        return about | {"from": mail.sender, "to": mail.to, "cc": mail.cc, "date": mail.date, "body_text": mail.text}

    async def folders(self) -> Answer:
        folders = await self._outlook.folders()
        return {"folders": [folder.model_dump() for folder in folders], "count": len(folders)}

    async def filter(self, *, active: bool) -> Answer:
        await self._outlook.filter(unread=active)
        self._seen.start([])
        return {"active": active, "status": "ok"}

    async def move(self, index: int | None, conv_id: str | None, folder: str) -> Answer:
        self._accounts.rules.require_writable("outlook")
        moved = await self._outlook.move(self._meant(index, conv_id), folder, self._seen.query)
        self._seen.remove(moved.row.id)
        index = moved.index if index is None else index
        return {"status": "moved", "index": index, "folder": moved.folder, "convId": moved.row.id}

    async def conversation(self, index: int | None, conv_id: str | None) -> str:
        """An index is kept, so that a retry means the same mail."""
        if isinstance(meant := self._meant(index, conv_id), str):
            return meant
        found = await self._outlook.find(meant, self._seen.query)
        return self._seen.ids.setdefault(meant, found.row.id)

    async def send(self, outgoing: Outgoing, key: str | None) -> None:
        (await self._accounts.outbox.send(self._principal, self._outlook, outgoing, key)).require_sent()

    def _meant(self, index: int | None, conv_id: str | None) -> str | int:
        """The open mail is the one that this token read, whatever the tab has shown since."""
        if conv_id is not None:
            return conv_id
        if index is not None:
            return self._seen.ids.get(index, index)
        if self._seen.last_read is None:
            raise DeskboxError("invalid_request", "No email is open. Read one first, or give its conv_id.")
        return self._seen.last_read
