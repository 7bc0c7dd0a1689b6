"""WhatsApp Web, whose list shows only names: a chat's id is its name."""

import re
from pathlib import Path

from ...base.errors import DeskboxError
from ..models import Chat
from ..recipients import phone_number, pick, plain
from ..web.chat_channel import Bubble, WebChats

_ABOUT = re.compile(r"\[([^\]]*)\] ?(.*?):\s*", re.DOTALL)


class WhatsAppWeb(WebChats):
    name = "whatsapp-web"
    account = "whatsapp"
    title = "WhatsApp"
    site = f"{__package__}.web_site:WhatsAppSite"
    selectors_file = Path(__file__).with_name("selectors.toml")

    async def find(self, wanted: str, *, to_send: bool) -> Chat:
        number = phone_number(wanted, self.settings.phone_region)
        chats, is_complete = await self.listed()
        if number:
            titled = [each for each in chats if each.address == number]
            return titled[0] if len(titled) == 1 else Chat(id=number, address=number)
        self.require_complete(wanted, chats, is_complete, to_send=to_send)
        found = pick(wanted, list({each.id: each for each in chats}.values()), to_send=to_send)
        if len(namesakes := [each for each in chats if plain(each.name) == plain(found.name)]) > 1:
            times = ", ".join(repr(each.time[:40]) for each in namesakes[:10])
            message = f"{len(namesakes)} chats are called {found.name[:200]!r} (last active {times})."
            raise DeskboxError("ambiguous_recipient", f"{message} Give the phone number, or rename one.")
        return found

    def sender_and_time(self, chat: Chat, bubble: Bubble) -> tuple[str, str]:
        about = _ABOUT.fullmatch(bubble.about)
        time, sender = about.groups() if about else ("", "You" if bubble.is_outgoing else "Them")
        return sender, " ".join(time.split())
