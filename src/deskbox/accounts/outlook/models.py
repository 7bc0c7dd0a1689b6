"""What the site driver reports of Outlook's page."""

from pydantic import ConfigDict, Field

from ...box.requests import Reply
from ..models import Chat


class Row(Reply):
    id: str
    unread: bool
    sender: str
    address: str
    subject: str
    preview: str
    time: str
    full_time: str

    @property
    def chat(self) -> Chat:
        facts = self.model_dump(include={"id", "subject", "preview", "unread"})
        return Chat(**facts, name=self.sender, address=self.address or None, time=self.full_time or self.time)


class Rows(Reply):
    rows: list[Row]


class FoundMail(Reply):
    index: int
    row: Row


class Mail(Reply):
    model_config = ConfigDict(str_max_length=1 << 20)

    sender: str = ""
    to: str = ""
    cc: str = ""
    date: str = ""
    text: str


class OpenedMail(FoundMail):
    subject: str
    messages: list[Mail] = Field(min_length=1)
    """Oldest first."""


class Folder(Reply):
    name: str
    level: int


class Folders(Reply):
    folders: list[Folder]


class MovedMail(FoundMail):
    folder: str | None = None
    available: list[str] = []


class Person(Reply):
    name: str
    address: str
    """Empty where the page shows none."""


class Envelope(Reply):
    subject: str
    to: list[Person]
    cc: list[Person]
    bcc: list[Person]
